package reconcile

import (
	"context"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Pauses tells of a pause on the Node or on a StorageClass.
type Pauses interface {
	// Known answers from the watches. They may be behind, or not be allowed.
	Known(class string) decide.Pause
	// Read asks the API server, and takes a failure for a pause. Unless fresh is
	// set, the answer may be a second old.
	Read(ctx context.Context, class string, fresh bool) decide.Pause
}

// pauseBy asks about the PV's StorageClass, and about the class that manages the
// volume. The two differ after a class was renamed, and a pause on either applies.
func (s *step) pauseBy(ask func(class string) decide.Pause) decide.Pause {
	pause := ask(s.className())
	managing := s.seen.Class
	if managing != nil && managing.Name != s.className() {
		other := ask(managing.Name)
		holders, unpaused := other.Holders.With(pause.Holders), append(other.Unpaused, pause.Unpaused...)
		if !pause.Set() {
			pause = other
		}
		pause.Holders, pause.Unpaused = holders, unpaused
	}
	// The mistake may be in a brake that was to be added. Going by the view makes the
	// pause last until the mended configuration is the one that this step uses.
	if !pause.Set() && s.view.Config.Outdated {
		pause.Why, pause.Watched = "the agent's new configuration has a mistake (see the Node's event ConfigInvalid)", true
	}
	return pause
}

// pauseUnaccounted holds where a pause has gone, and only a read tells whether someone ended it.
func (s *step) pauseUnaccounted() bool {
	o := &s.seen
	return o.PV != nil && !o.Pause.Set() && o.Record.PV.PausedBy.With(marks.LineageOf(o.PV).PausedBy) != marks.PauseHolders{}
}

func (s *step) readPause(ctx context.Context, fresh bool) decide.Pause {
	return s.pauseBy(func(class string) decide.Pause { return s.Pauses.Read(ctx, class, fresh) })
}

// confirmUnpaused reads the pause from the API server before any step that a pause
// would stop. The watches are not enough, because the pause and the release come by
// different ones, in either order.
func (s *step) confirmUnpaused(ctx context.Context, d decide.Decision) (decide.Decision, error) {
	if !s.live() || !d.Pausable && !s.pauseUnaccounted() {
		return d, nil
	}
	s.seen.Pause = s.readPause(ctx, d.Action == decide.Intend)
	if s.pauseUnaccounted() {
		return s.decideOn(s.seen), nil
	}
	if !s.seen.Pause.Set() {
		return d, nil
	}
	// A Job that an earlier agent started has to be stopped too.
	err := s.settleJob(ctx)
	return s.decideOn(s.seen), err
}

// standsStill holds for a paused wipe, whose disk is probed as usual. It does not hold
// for an NVMe Format or Sanitize, which goes on in the drive during a pause.
func (s *step) standsStill() bool {
	method := s.seen.Class.Wipe.Method
	inDrive := method == cleaner.MethodNVMeSanitize || method == cleaner.MethodNVMeFormat
	return s.seen.PV != nil && s.seen.PV.Annotations[marks.AnnPaused] != "" && !inDrive
}
