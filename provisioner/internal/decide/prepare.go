package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the rows that turn clean disks into a layout, and that take a layout
// apart again. In between, its volumes are handled like any others.

// What the rows know of layouts, and ask their questions of.
type (
	Raw      = rules.Raw
	Prepared = rules.Prepared
	Leftover = rules.Leftover
)

func (s *situation) prepared() bool { return !s.Prepared.IsZero() }

func (s *situation) outdated() bool { return s.Prepared.Outdated() }

// unprepared holds for a plain disk in a class that says prepare, and for an
// unencrypted volume in one that says encrypt. Data that an admin hands back to its
// claim is left as it is.
func (s *situation) unprepared() bool {
	less := s.Raw.Wanted || s.Prepared.LacksEncryption()
	return less && s.Record.Usage.Bindable() && !s.Record.Usage.Is(usage.Accepted)
}

// heldUnprepared holds for a clean volume whose PV stays tainted whatever a sample finds.
func (s *situation) heldUnprepared() bool { return s.PV != nil && s.unprepared() }

func (s *situation) readyToPrepare() bool {
	proven := s.Record.Usage.Clean() && !s.Record.BurnIn.Owed && s.Content.Error == ""
	return s.Raw.Wanted && proven && slices.Equal(s.outwardTaints(), marks.Taints{marks.Unprepared})
}

// readForPreparing holds for the PV that showed a new disk's first read, once that has found it clean.
func (s *situation) readForPreparing() bool {
	unwanted := s.binding == marks.Unbound && s.intent == nil && s.reservation() == ""
	return unwanted && s.Record.Usage.NeverOffered() && s.readyToPrepare()
}

func removeUnused(s *situation) Decision { return s.remove(s.warrant(NeverUsed), Event{}) }

// awaitsOtherDisks holds for a clean disk that cannot be prepared yet. It may wait for
// weeks, so it is not sampled or searched for meanwhile.
func (s *situation) awaitsOtherDisks() bool {
	return s.readyToPrepare() && s.recorded() && s.Raw.WaitsLong()
}

// noteForgottenKey is for an encrypted volume that the ledger has no record of. The
// agent notes each one that it makes, so this one may have had a tenant.
func (s *situation) noteForgottenKey() {
	if s.encrypted() && s.PV == nil && s.Record.Usage.NeverOffered() {
		s.note(usage.WasClaimed)
	}
}

func (s *situation) unreached() string { return s.Prepared.Unreached() }

func prepare(s *situation) Decision {
	d := idle(s).saying("", "It is being prepared, as %s.", s.Raw.Becomes)
	d.Action, d.Pausable, d.Ready, d.Checking = Prepare, true, true, true
	if s.Raw.Awaits != "" {
		d = d.saying("", "Not prepared yet: %s.", s.Raw.Awaits)
		d.Action, d.Pausable, d.Checking = Keep, false, s.Raw.Settling
	}
	if s.Raw.Settling {
		d.Again = time.Second
	}
	return d
}

func (s *situation) toBeRebuilt() bool { return s.Prepared.ToBeRebuilt() }

func (s *situation) layoutSpent() bool { return s.Prepared.Spent(s.Now, s.AbsenceGrace) }

func (s *situation) layoutUnfinished() bool { return s.Prepared.Unfinished() }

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
	d := idle(s).saying("", "It is not prepared for now, as %s.", s.Pause.Why)
	d.Marks.Paused = s.Pause.Why
	if !s.Pause.Watched {
		d.Again = pollTick
	}
	return d
}

func awaitRebuild(s *situation) Decision {
	return idle(s).saying("", "Not offered: %s, and it is rebuilt as soon as the other PVs on its disks are deleted.", s.contradiction())
}

func (s *situation) contradiction() string {
	return "it was prepared as " + s.Prepared.Status.String() + ", but its class now says " + s.Prepared.Wants.String()
}

// watchLayout polls a layout that is not settled, and a PV that is in the way. No event
// tells when these change.
func (s *situation) watchLayout(d *Decision) {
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

// leftoverToWipe holds for a disk of a broken stripe, until it has had the wipe
// that the stripe was owed.
func (s *situation) leftoverToWipe() bool {
	unused := s.binding == marks.Unbound && s.intent == nil
	held := s.obstacle() != "" || s.cordoned() || s.pauseLost()
	return rules.InheritsWipe(s.Record) && unused && !held
}

func (s *situation) hasSurvivors() bool { return s.Prepared.HasSurvivors() }

func (s *situation) describeUnprepared(d Decision) Decision {
	why := "it is a plain disk, and its class says prepare"
	if s.prepared() {
		why = s.contradiction()
	}
	return d.saying(marks.NeedsConfig, "Held, as %s; to have it prepared, delete the PVs on its disk.", why)
}

// describeClosed is for a volume of a layout whose disks are on the node.
func (s *situation) describeClosed(d Decision, opening string) Decision {
	switch p := s.Prepared; {
	case p.Key == layout.KeyMissing && s.bound() && s.here():
		return d.saying(marks.NeedsKey, "Bound, but its key %s is missing, so its data is lost at the next reboot; put the file back, or copy the data now.", p.KeyFile)
	case p.Key == layout.KeyMissing && s.bound():
		return d.saying(marks.NeedsKey, "Bound, but it cannot be opened, as its key %s is missing; put the file back.", p.KeyFile)
	case p.Key == layout.KeyMissing:
		return d.saying(marks.NeedsKey, "%s its key %s is missing; put the file back, or to give up its data, %s.", opening, p.KeyFile, s.command(marks.ApproveWipe))
	case p.Key == layout.KeyDestroyed && !s.bound():
		return d.saying(marks.NeedsWipeApproval, "%s a wipe that was stopped has destroyed its key; to give it a new one, %s.", opening, s.command(marks.ApproveWipe))
	default:
		return d.saying(marks.NeedsPath, "%s %s.", opening, cmp.Or(s.Volume.Problem, "it is closed"))
	}
}

func (s *situation) closed() bool {
	return s.Prepared.Whole() && (s.Volume.PathState == Nothing || s.keyMissing())
}
