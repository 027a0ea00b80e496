package health

import (
	"context"
	"time"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// scheduler decides when each target gets a round of probes, and carries what
// the round saw into the registry.
type scheduler struct {
	reg     *registry
	prober  *prober
	archive *archive
	smart   *smartPoller
	patrol  *patrol
	// reconfigured tells of a new interval.
	reconfigured chan struct{}
}

// keepSweeping probes all targets in one burst for each interval, which wakes
// an idle process far less than a timer for each would.
func (s *scheduler) keepSweeping(ctx context.Context) {
	ticker := time.NewTicker(s.reg.config().Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.reconfigured:
			ticker.Reset(s.reg.config().Interval)
		case <-ticker.C:
		}
		comparePaces(s.reg)
		s.reg.mu.Lock()
		// Disks go first, so that one in standby is known before a layer on it is read.
		var disks, layers []*target
		for _, t := range s.reg.targets {
			if t.isDisk() {
				disks = append(disks, t)
			} else {
				layers = append(layers, t)
			}
		}
		s.reg.mu.Unlock()
		s.dispatch(ctx, append(disks, layers...), sweepPatience)
		s.patrol.start(ctx)
	}
}

// welcome probes new targets without waiting for the next sweep.
func (s *scheduler) welcome(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.reg.arrived:
		}
		s.reg.mu.Lock()
		targets := s.reg.newcomers
		s.reg.newcomers = nil
		s.reg.mu.Unlock()
		s.dispatch(ctx, targets, welcomePatience)
	}
}

// How long a round may hold up the next target's.
const (
	sweepPatience   = 5 * time.Millisecond
	welcomePatience = time.Millisecond
)

// dispatch starts rounds one after another, so that a thousand quick ones
// share a thread, and leaves a slow one behind.
func (s *scheduler) dispatch(ctx context.Context, targets []*target, patience time.Duration) {
	for _, t := range targets {
		if ctx.Err() != nil {
			return
		}
		if !s.reserve(t) {
			continue
		}
		kernel.Start(func() struct{} {
			s.round(ctx, t)
			return struct{}{}
		}).Within(patience)
	}
}
