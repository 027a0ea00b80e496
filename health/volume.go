package health

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// volume is one tracked key.
type volume struct {
	key  string
	seen discovery.Volume
	use  Use
	lost bool
	// targets is what is probed for it. records keeps the disks that it has or
	// had in the metrics.
	targets []*target
	records []*record
	verdict Verdict
}

// Track starts or goes on probing a volume. It does no IO.
func (m *Monitor) Track(key string, seen discovery.Volume, use Use) {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	if use == Idle && len(seen.Holders) > 0 {
		use = Held
	}
	v := m.reg.volume(key)
	sameVolume, oldTargets := v.seen.Identity.Matches(seen.Identity), v.targets
	targets := m.reg.targetsOf(seen)
	unchanged := !v.lost && v.verdict.State != "" && slices.Equal(targets, oldTargets)
	if unchanged && use == v.use {
		v.seen = seen
		return
	}
	now := time.Now()
	for _, t := range oldTargets {
		t.leave(v, now)
	}
	v.seen, v.use, v.lost, v.targets = seen, use, false, targets
	var records []*record
	for _, t := range targets {
		t.join(v, now)
		if !slices.Contains(records, t.record) {
			records = append(records, t.record)
		}
	}
	// A member that has dropped out of an array stays in the metrics until
	// another takes its place.
	for _, r := range v.records {
		if sameVolume && len(records) < len(v.records) && !slices.Contains(records, r) {
			records = append(records, r)
		}
	}
	m.reg.hold(v, records)
	m.reg.retire(oldTargets)
	if i := slices.IndexFunc(targets, (*target).isTenants); i >= 0 {
		m.reg.settleTenancy(targets[i])
	}
	m.reg.conclude(v)
}

// Lost stops probing a volume that cannot be reached. It is Missing until the next Track.
// The disks of id stay in the metrics, even if they went before this process started.
func (m *Monitor) Lost(key string, id discovery.Identity) {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	v := m.reg.volume(key)
	if len(v.records) == 0 {
		var records []*record
		for _, disk := range id.Hardware() {
			// If another disk on the node now has the same key, as a cloud's new local SSD does,
			// the record stays with that disk.
			if r := m.reg.records[disk.Key()]; r == nil || len(r.targets) == 0 || r.id.Matches(disk) {
				records = append(records, m.reg.recordOf(disk, true))
			}
		}
		m.reg.hold(v, records)
	}
	m.reg.release(v)
	v.lost = true
	m.reg.conclude(v)
}

// Forget drops a volume, and the metrics of the disks that only it was on.
func (m *Monitor) Forget(key string) {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	if v := m.reg.volumes[key]; v != nil {
		m.reg.release(v)
		m.reg.hold(v, nil)
		delete(m.reg.volumes, key)
		delete(m.reg.untold, key)
	}
}

// Verdict answers from memory. A key that is not tracked is Unknown.
func (m *Monitor) Verdict(key string) Verdict {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	v := m.reg.volumes[key]
	if v == nil {
		return Verdict{State: Unknown}
	}
	verdict := v.verdict
	verdict.Reasons = slices.Clone(verdict.Reasons)
	return verdict
}

func (v *volume) judge() Verdict {
	if v.lost {
		verdict := policy.VerdictOf([]Fault{{Reason: Reason{Code: policy.ReasonGone, State: Missing, Text: "the volume cannot be reached"}}})
		verdict.NoSMART = v.verdict.NoSMART
		return verdict
	}
	s := make(stack, len(v.targets))
	var faults []Fault
	probed, noSMART := true, true
	for _, t := range v.targets {
		probed = probed && t.view.probed
		noSMART = noSMART && (!t.isDisk() || t.view.noSMART)
		if !t.isFilesystem() {
			s[t.device.Name] = t.view
		} else if v.use == Claimed || !t.isTenants() {
			faults = append(faults, t.view.faults...)
		}
	}
	verdict := policy.VerdictOf(append(s.faults(v.seen), faults...))
	verdict.Probed, verdict.NoSMART = probed, noSMART
	if !probed && verdict.State == Healthy {
		verdict.State = Unknown
	}
	return verdict
}
