package schedule

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// ConfirmationLifetime is how long a wipe or a copy goes on after a live read last showed its
// order. Past it, a rescue could be going unseen.
const ConfirmationLifetime = 20 * time.Second

// Wipe is an order to wipe one volume.
type Wipe struct {
	PV     string
	Intent marks.Intent
	Volume discovery.Identity
	// Confirmed is when the live read that showed the intent began.
	Confirmed time.Time
	Run       func(context.Context, Meter) error
	// Blinded is called when the wipe is stopped because its PV could not be read in time.
	Blinded func()
}

type wipe struct {
	job
	pv     string
	intent marks.Intent
}

func (w *wipe) concerns(pv types.UID, volume discovery.Identity) bool {
	return pv == "" || w.intent.PVUID == pv || w.volume.Overlaps(volume)
}

// kindOf counts a burn-in as a first check. It may take days, and must not keep released
// volumes from their turn.
func kindOf(intent marks.Intent) kind {
	if intent.Cause == marks.CauseBurnIn {
		return reading
	}
	return wiping
}

// ConfirmWipe lets the wipe at the path go on for another ConfirmationLifetime, and
// reports whether one is running.
func (s *Scheduler) ConfirmWipe(path marks.Path, order Wipe) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.wipes[path]
	if w == nil || !w.running {
		return false
	}
	if w.intent.ID == order.Intent.ID {
		s.lease(&w.job, order.Confirmed, order.Blinded)
	}
	return true
}

// StartWipe starts the wipe, unless it has to wait for its turn.
func (s *Scheduler) StartWipe(path marks.Path, order Wipe) {
	s.mu.Lock()
	if s.queued(path, order.Volume, kindOf(order.Intent)) != "" {
		s.mu.Unlock()
		return
	}
	w := &wipe{job: job{kind: kindOf(order.Intent), volume: order.Volume}, pv: order.PV, intent: order.Intent}
	if last, found := s.wipes[path]; found && last.intent.ID == w.intent.ID {
		w.failures, w.failure = last.failures, last.failure
	}
	s.wipes[path] = w
	s.occupy(path, &w.job)
	launch := s.prepare(path, &w.job, order.Run)
	s.lease(&w.job, order.Confirmed, order.Blinded)
	s.mu.Unlock()
	launch()
}

// WipeOf describes the wipe at the path as far as it concerns a PV, which has
// this intent or none, or its volume.
func (s *Scheduler) WipeOf(path marks.Path, pv types.UID, intent *marks.Intent, volume discovery.Identity) WipeJob {
	s.mu.Lock()
	defer s.mu.Unlock()
	var seen WipeJob
	if w, found := s.wipes[path]; found && w.concerns(pv, volume) {
		seen.Running = w.running
		if intent != nil && intent.ID == w.intent.ID {
			seen.Failure, seen.Progress = w.failure, w.rate.progress()
		}
	}
	if intent != nil && !seen.Running {
		seen.Queued = s.queued(path, volume, kindOf(*intent))
	}
	return seen
}

// StopWipe stops the PV's wipe, unless it is for the intent that stands and is
// wanted now. The failures of an intent are remembered for as long as it stands.
func (s *Scheduler) StopWipe(path marks.Path, pv types.UID, stands *marks.Intent, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch w, found := s.wipes[path]; {
	case !found || w.intent.PVUID != pv:
	case stands == nil || stands.ID != w.intent.ID:
		s.discard(path, w)
	case !wanted:
		w.cancel()
	}
}

// StopOrphanedWipe stops a wipe whose PV is not among these.
func (s *Scheduler) StopOrphanedWipe(path marks.Path, pvs []types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w, found := s.wipes[path]; found && !slices.Contains(pvs, w.intent.PVUID) {
		s.discard(path, w)
	}
}

func (s *Scheduler) discard(path marks.Path, w *wipe) {
	w.cancel()
	if !w.running {
		w.disarm()
		delete(s.wipes, path)
	}
}

// Wipes describes the wipes that are running, or have failed and wait.
func (s *Scheduler) Wipes() []WipeReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	var wipes []WipeReport
	for _, w := range s.wipes {
		if w.running || w.failures > 0 {
			wipes = append(wipes, WipeReport{PV: w.pv, Running: w.running, Failures: w.failures, Done: w.rate.last.Done, Total: w.rate.last.Total, Moved: w.rate.moved})
		}
	}
	return wipes
}
