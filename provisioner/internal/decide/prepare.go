package decide

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the rows that turn clean disks into a layout, and that take a layout
// apart again. In between, its volumes are handled like any others.

func (s *situation) prepared() bool { return !s.Prepared.IsZero() }

// unprepared holds for a plain disk in a class that says prepare, and for an
// unencrypted volume in one that says encrypt. Data that an admin hands back to its
// claim is left as it is.
func unprepared(s *situation) bool {
	less := s.Raw.Wanted || s.Prepared.LacksEncryption()
	return less && s.Record.Usage.Bindable() && !s.Record.Usage.Is(usage.Accepted)
}

// heldUnprepared holds for a clean volume whose PV stays tainted whatever a sample finds.
func heldUnprepared(s *situation) bool { return s.PV != nil && unprepared(s) }

func readyToPrepare(s *situation) bool {
	proven := s.Record.Usage.Clean() && !s.Record.BurnIn.Owed && s.Content.Error == ""
	return s.Raw.Wanted && proven && slices.Equal(s.outwardTaints(), marks.Taints{marks.Unprepared})
}

// readForPreparing holds for the PV that showed a new disk's first read, once that has found it clean.
func readForPreparing(s *situation) bool {
	unwanted := s.binding == marks.Unbound && s.intent == nil && s.reservation() == ""
	return unwanted && s.Record.Usage.NeverOffered() && readyToPrepare(s)
}

func removeUnused(s *situation) Decision { return s.remove(s.warrant(NeverUsed), Event{}) }

// awaitsOtherDisks holds for a clean disk that cannot be prepared yet. It may wait for
// weeks, so it is not sampled or searched for meanwhile.
func awaitsOtherDisks(s *situation) bool {
	return readyToPrepare(s) && s.stored.Stored() && s.Raw.WaitsLong()
}

// noteForgottenKey is for an encrypted volume that the ledger has no record of. The
// agent notes each one that it makes, so this one may have had a tenant.
func noteForgottenKey(s *situation) {
	if s.encrypted() && s.PV == nil && s.Record.Usage.NeverOffered() {
		s.note(usage.WasClaimed)
	}
}

func prepare(s *situation) Decision {
	d := idle(s).because(BeingPrepared)
	d.Action, d.Pausable, d.Ready, d.Checking = Prepare, true, true, true
	if s.Raw.Awaits != "" {
		d = d.because(NotPreparedYet)
		d.Action, d.Pausable, d.Checking = Keep, false, s.Raw.Settling
		d.Again = slowTick // not every change in another disk's health or record wakes this one
	}
	if s.Raw.Settling {
		d.Again = time.Second
	}
	return d
}

func toBeRebuilt(s *situation) bool { return s.Prepared.ToBeRebuilt() }

func layoutSpent(s *situation) bool { return s.Prepared.Spent(s.Now, s.AbsenceGrace) }

func layoutUnfinished(s *situation) bool { return s.Prepared.Unfinished() }

// onLayout has the guards of a wipe: a ledger that takes the result, a search for
// other people's PVs, and the pause.
func onLayout(action Action) func(*situation) Decision {
	return func(s *situation) Decision {
		d := idle(s)
		switch {
		case s.LedgerFault != "":
			return awaitLedger(s)
		case s.Prepared.Status.Busy:
		case s.unsearched():
			return search(s)
		default:
			d.Action, d.Pausable, d.Leftover = action, true, s.Prepared.Leftover()
		}
		d.Again = pollTick
		return d
	}
}

func awaitResume(s *situation) Decision {
	d := idle(s).because(PreparingPaused)
	d.Marks.Paused = s.Pause.Why
	if !s.Pause.Watched {
		d.Again = pollTick
	}
	return d
}

func awaitRebuild(s *situation) Decision {
	return idle(s).because(NoPVUntilRebuilt)
}

// watchLayout polls a layout that is not settled, and a PV that is in the way. No event
// tells when these change.
func watchLayout(s *situation, d *Decision) {
	if s.Prepared.Unsettled() {
		d.within(pollTick)
	}
	if s.Prepared.Rival != "" {
		d.within(ForeignTick)
	}
	if s.Prepared.HeldUpByRival(s.Now, s.AbsenceGrace) {
		d.Rival = s.Prepared.Rival
	}
}

func (s *situation) closed() bool {
	return s.Prepared.Whole() && (s.Volume.PathState == Nothing || s.keyMissing())
}
