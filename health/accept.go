package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// Accept takes a volume's disks as they are now: their counters become the
// baseline, and their past faults are dropped. A cause that still holds stays.
// If the result cannot be saved, the verdict stays as it was.
func (m *Monitor) Accept(key string) error { return m.archive.accept(key) }

func (a *archive) accept(key string) error {
	a.saving.Lock()
	defer a.saving.Unlock()
	drafts, err := a.draftAcceptance(key)
	if err != nil {
		return err
	}
	for _, p := range drafts {
		if a.store == nil {
			break
		}
		if err := a.store.SaveHistory(p.id, p.history.clone()); err != nil {
			return fmt.Errorf("cannot save the new baseline of %s: %w", p.id.Key(), err)
		}
	}

	a.reg.mu.Lock()
	defer a.reg.mu.Unlock()
	now := time.Now()
	for _, p := range drafts {
		r := p.record
		r.saved, r.asked = p.history, time.Time{}
		r.history = acceptAll(p.targets, r.history, a.reg.cfg, now)
		for _, t := range p.targets {
			t.acceptedAt, t.read = now, time.Time{}
			a.reg.hasten(t)
		}
		a.reg.spread(r)
	}
	return nil
}

type draft struct {
	record  *record
	id      discovery.DiskID
	targets []*target
	history History
}

func (a *archive) draftAcceptance(key string) ([]draft, error) {
	a.reg.mu.Lock()
	defer a.reg.mu.Unlock()
	v := a.reg.volumes[key]
	switch {
	case v == nil || v.lost:
		return nil, fmt.Errorf("cannot accept the health of %s while it cannot be reached", key)
	case !v.verdict.Probed:
		return nil, fmt.Errorf("cannot accept the health of %s before its first probe has answered", key)
	}
	var drafts []draft
	for _, r := range v.records {
		targets := slices.DeleteFunc(slices.Clone(v.targets), func(t *target) bool { return t.record != r })
		if len(targets) > 0 {
			drafts = append(drafts, draft{r, r.id, targets, acceptAll(targets, r.history, a.reg.cfg, time.Now())})
		}
	}
	return drafts, nil
}

func acceptAll(targets []*target, h History, cfg Config, now time.Time) History {
	for _, t := range targets {
		h = h.with(policy.Accept(t.facts, h.past(), cfg.limits(), now))
	}
	return h
}
