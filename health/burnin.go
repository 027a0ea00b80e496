package health

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// ReasonBurnIn is the fault of a new disk that failed its burn-in.
const ReasonBurnIn ReasonCode = "BurnIn"

// MediaCounts has the counts of media errors of a volume's drives, each under a name for people.
type MediaCounts map[string]int64

// GrownSince describes a count that is higher than it was, or gives "".
func (c MediaCounts) GrownSince(before MediaCounts) string {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if was, known := before[name]; known && c[name] > was {
			return fmt.Sprintf("the count %s grew from %d to %d", name, was, c[name])
		}
	}
	return ""
}

// MediaCounts asks the volume's drives now. It leaves out those that give no report in time.
func (m *Monitor) MediaCounts(ctx context.Context, key string) MediaCounts {
	const poll = 20 * time.Millisecond
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, 3*m.reg.config().Timeout)
	defer cancel()
	for !m.reg.askedSince(key, began) && ctx.Err() == nil {
		time.Sleep(poll)
	}
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	counts := MediaCounts{}
	for _, t := range m.reg.disksOf(key) {
		for _, member := range t.record.smart.Members {
			if member.Report == nil || t.record.goodSMART.Before(began) {
				continue
			}
			for _, counter := range mediaCounters(member.Report) {
				if value, known := member.Report.Counters[counter]; known {
					counts[fmt.Sprintf("%s of %s%s", counter, t.record.id.Key(), member.Scope)] = value
				}
			}
		}
	}
	return counts
}

// mediaCounters leaves out those that the makers of flash use for other things.
func mediaCounters(r *fact.Report) []fact.Counter {
	if r.Rotational {
		return []fact.Counter{fact.Reallocated, fact.Uncorrectable, fact.Pending, fact.OfflineUncorrectable}
	}
	return []fact.Counter{fact.Reallocated, fact.Uncorrectable}
}

func (reg *registry) disksOf(key string) []*target {
	v := reg.volumes[key]
	if v == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.targets), func(t *target) bool { return !t.isDisk() })
}

// askedSince takes the lock, and has each drive asked that has not been since then.
func (reg *registry) askedSince(key string, since time.Time) bool {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	all := true
	for _, t := range reg.disksOf(key) {
		switch r := t.record; {
		case r.smart.Unsupported():
		case r.asking:
			all = false
		case r.asked.Before(since):
			all, r.asked = false, time.Time{}
			reg.hasten(t)
		}
	}
	return all
}

// FailBurnIn makes a volume Failed until an admin accepts it. It returns once that is saved.
func (m *Monitor) FailBurnIn(key, why string) error {
	m.archive.saving.Lock()
	defer m.archive.saving.Unlock()
	m.reg.mu.Lock()
	v := m.reg.volumes[key]
	if v == nil || len(v.targets) == 0 || !v.targets[0].record.loaded {
		m.reg.mu.Unlock()
		return fmt.Errorf("it failed its burn-in (%s), and cannot be reached now", why)
	}
	// The top of the stack takes the fault, as nothing tells which disk below it is to blame.
	top, now := v.targets[0], time.Now()
	r, reason := top.record, Reason{Code: ReasonBurnIn, State: Failed, Text: "it failed its burn-in: " + why}
	r.history.Faults = append(slices.DeleteFunc(slices.Clone(r.history.Faults), func(f Fault) bool { return f.Code == ReasonBurnIn }),
		Fault{Reason: reason, Evidence: Hard, Scope: top.facts.Scope, Since: policy.Stamp(now), Seen: now})
	m.reg.spread(r)
	id, history := r.id, r.history.clone()
	m.reg.mu.Unlock()
	if m.archive.store == nil {
		return nil
	}
	return m.archive.store.SaveHistory(id, history)
}
