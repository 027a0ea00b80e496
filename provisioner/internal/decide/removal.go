package decide

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file has the rows by which a PV leaves.

func absenceConfirmed(s *situation) bool {
	presence := presenceOf(s)
	switch {
	case s.Wipe.Running, !presence.removable(), keyToBeDestroyed(s):
		return false
	case approves(s, marks.ApproveRemoval):
		return true
	case s.Class == nil, s.inDoubt(), s.moving:
		return false
	case s.Class.RemoveAbsent == config.Automatic:
		return presence.absent() || presence.madeAnew()
	case !cleanAndUnbound(s), s.outranked():
		return false
	}
	longGone := presence.absent() && presence.graceLeft() <= 0 && !s.Record.Identity.Weak()
	replaced := presence.madeAnew() && !s.cordoned()
	return longGone || replaced
}

// freeToGo reports whether a deleted PV may go without a wipe. A Released PV with
// policy Delete is owed a wipe, and so is any PV whose wipe was approved. One that
// lacks our finalizer is not ours to hold.
func freeToGo(s *situation) bool {
	if !s.deleted() || s.Wipe.Running {
		return false
	}
	owed := releaseOwesWipe(s) || s.intent != nil || approvesErasure(s)
	return !owed || !slices.Contains(s.PV.Finalizers, marks.Finalizer)
}

// remove leaves the PV's marks as they are, since the warrant is for this very
// version of it.
func (s *situation) remove(warrant Warrant, why Event) Decision {
	d := leave(s, warrant)
	d.Action, d.Event = Remove, why
	return d
}

func leave(s *situation, warrant Warrant) Decision {
	d := hold(s).because(BeingRemoved)
	if slices.ContainsFunc(s.PV.Finalizers, func(f string) bool { return f != marks.Finalizer }) {
		d.Reason.Code = AwaitsFinalizers
	}
	d.Action, d.Marks.State, d.Again = LetGo, marks.StateRemoving, RemovalPatience
	if s.deleted() && s.Now.Sub(s.PV.DeletionTimestamp.Time) >= RemovalPatience {
		d.Again = 0
	}
	if s.keepsRecord() {
		d.Record.PV.Stage = ledger.Leaving
	}
	d.Warrant, d.Departure = warrant, departureOf(s, warrant.RemovalReason(), false)
	return d
}

func removeWiped(s *situation) Decision {
	unwanted := s.intent.Retire || s.failed() || s.Prepared.LeftDead()
	retire := unwanted && s.Record.Wipe.Proof.Thorough()
	var event Event
	if retire {
		event = Event{Reason: VolumeRetired, Text: TellsRetired}
	}
	d := s.remove(warrantByProof(s, s.Record.Wipe.Proof), event)
	d.Retire, d.Departure = retire, departureOf(s, WipeVerified, retire)
	return d
}

func removeAbsent(s *situation) Decision {
	return s.remove(s.warrant(AbsenceConfirmed), Event{Reason: VolumeRemoved, Text: TellsRemovedUnwiped})
}

// letGo leaves a disk retired whose erasure an admin has given up, and gives it no further PV.
func letGo(s *situation) Decision {
	d := leave(s, s.warrant(NoWipeOwed))
	d.Retire = s.Record.ToErase
	return d
}
