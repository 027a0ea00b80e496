package health

import (
	"cmp"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// meter adds up the traffic of a disk, over all its paths.
type meter struct {
	// total is all since the disk was first probed. probe and depth are the read
	// probe's latest latency, and the latest period's mean number of requests in flight.
	total fact.Traffic
	probe time.Duration
	depth float64

	// period is the traffic from from to until, which has not been compared yet.
	period      fact.Traffic
	from, until time.Time
	// excused is set if something other than the disk may have slowed that traffic.
	excused bool
}

func (m *meter) add(traffic fact.Traffic, now time.Time) {
	m.total, m.period = m.total.Plus(traffic), m.period.Plus(traffic)
	m.from, m.until = cmp.Or(m.from, now), now
}

// endPeriod gives the load since the last call, and false if that tells nothing.
func (m *meter) endPeriod() (policy.Load, bool) {
	length := m.until.Sub(m.from)
	if length <= 0 {
		return policy.Load{}, false
	}
	load, ok := policy.LoadOf(m.period, length, m.probe)
	ok = ok && !m.excused
	m.depth = float64(m.period.Reads.Time+m.period.Writes.Time) / float64(length)
	m.period, m.from, m.excused = fact.Traffic{}, m.until, false
	return load, ok
}

// measure takes in a round's traffic. It must come before the target's facts change.
func (t *target) measure(p plan, seen sighting, now time.Time) {
	m, read := &t.record.meter, seen.read && seen.readErr == nil
	m.add(seen.traffic, now)
	if read {
		m.probe = seen.took
	}
	// The read after a standby waits for the platters.
	mayHaveSlept := t.facts.Standby || !read && !seen.status.Passive
	loadedByUs := p.wiping || t.patrolling
	m.excused = m.excused || loadedByUs || mayHaveSlept
}

// comparePaces compares each disk's latest period with those of similar disks.
func comparePaces(reg *registry) {
	var records []*record
	var samples []policy.Sample
	reg.locked(func() {
		for _, r := range reg.records {
			if r.physical && r.loaded && len(r.targets) > 0 {
				records, samples = append(records, r), append(samples, r.sample())
			}
		}
	})
	comparisons := policy.Compare(samples)
	reg.mu.Lock()
	defer reg.mu.Unlock()
	for i, r := range records {
		was := r.pace.Slow()
		r.pace = r.pace.After(comparisons[i], reg.cfg.Thresholds.SlowFor)
		if r.pace.Slow() != was {
			reg.settleDisk(r)
		}
	}
}

func (r *record) sample() policy.Sample {
	d := r.targets[0].device
	s := policy.Sample{Like: policy.Likeness{Model: r.id.Model, Transport: string(d.Transport), Rotational: d.Rotational}}
	if r.id.Model == "" {
		s.Like.Size = d.Size
	}
	if r.id.Namespace != 0 {
		s.Drive = r.id.Serial
	}
	load, ok := r.meter.endPeriod()
	s.Load, s.Excused = load, !ok
	return s
}
