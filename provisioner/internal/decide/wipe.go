package decide

import "github.com/diskwarden/diskwarden/provisioner/internal/marks"

// This file has the rows of a wipe that is due, under way or done.

// wipeUnsearched holds before each wipe that is not a plain release's.
func wipeUnsearched(s *situation) bool {
	switch {
	case s.Search.Done || s.intent != nil:
		return false
	case approvesErasure(s), releasedUnderOverlay(s):
		return true
	case existingDataToWipe(s), leftoverToWipe(s), isCondemned(s), burnInDue(s):
		return true
	default:
		return false
	}
}

// wipeRunning is false while an approve-retire is pending, so that a later row can
// order the stricter wipe that retirement needs.
func wipeRunning(s *situation) bool {
	return s.Wipe.Running && s.intent != nil && !approves(s, marks.ApproveRetire)
}

func wipeDue(s *situation) bool {
	return s.intent != nil && !s.Record.Wipe.Done() && s.obstacle() == ""
}

// wipeFinished is false while an approve-retire is pending, as wipeRunning is.
func wipeFinished(s *situation) bool {
	proven := s.intent != nil && s.Record.Wipe.Done()
	return proven && !s.Wipe.Running && !approves(s, marks.ApproveRetire)
}

func wipedToStay(s *situation) bool {
	if !wipeFinished(s) || !s.unbound() {
		return false
	}
	toldToLeave := s.intent.Retire || s.deleted()
	needsNewPV := s.Raw.Wanted || keyOf(s).destroyed() || owedNewDoor(s)
	return !toldToLeave && !needsNewPV
}

func carryOn(s *situation) Decision {
	d := hold(s).with(wipeReason(s))
	d.Action, d.Again, d.Marks.Progress = Wipe, wipeTick, s.Wipe.Progress
	return d
}

func wipe(s *situation) Decision {
	d := hold(s).with(wipeReason(s))
	switch {
	case s.Now.Before(s.Wipe.RetryAt):
		d.Again = s.Wipe.RetryAt.Sub(s.Now)
		d.Event = Event{Warning: true, Reason: VolumeFailedDelete}
	case s.Wipe.Queued != "":
		d.Queued, d.Again = true, slowTick
	default:
		d.Action, d.Again, d.Strength = Wipe, wipeTick, strengthOf(s)
		d.Uncapped = isBurnIn(s.intent) && isUncapped(s)
	}
	// A wipe that waits for its turn or its next try stays confirmed, since the wipe of
	// another volume under the same overlay depends on that.
	if d.Action == Keep && onlyOverlaid(s) {
		d.Action = StandBy
		d.within(pollTick)
	}
	return d
}

// keepWiped ends the wipe of a PV that stays. The ledger keeps the proof until
// the PV has dropped the intent, so a crash between the two writes repeats this.
func keepWiped(s *situation) Decision {
	s.Record, s.intent = s.Record.Wiped(), nil
	return hold(s).because(CheckOfSample)
}
