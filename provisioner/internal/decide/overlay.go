package decide

import (
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file says when the maps and arrays on a volume, which the node's udev makes of a
// tenant's LVM and RAID labels, are no obstacle to its wipe. The wipe then takes them down.

// The events about an overlay.
const (
	StackRemoved EventReason = "StackRemoved"
	UnmapBlocked EventReason = "UnmapBlocked"
)

// Overlay is the maps and arrays on a volume that is not Bound. It is zero if there are none.
type Overlay struct {
	// Names names them.
	Names string
	// Stays is why no wipe may take them down, as a clause.
	Stays string
	// Awaits names another PV that they lie on, and whose wipe is not due now.
	Awaits string
}

// onlyOverlaid holds if nothing is seen to have the volume but an overlay that a wipe may take down.
func (s *situation) onlyOverlaid() bool {
	overlaid := s.Overlay.Names != "" && len(s.Volume.Holders) > 0
	return overlaid && s.Overlay.Stays == "" && len(discovery.Users(s.Volume.Holders)) == 0
}

// overlayYields holds where an overlay does not count as a use of the volume. Only a release
// or an admin's word can order its end, and neither covers one that has come since. One that
// is there after a wipe cannot be the tenant's.
func (s *situation) overlayYields() bool {
	ordered := s.released() && !s.Record.PV.UsedAfterWipe
	if s.intent != nil {
		ordered = s.Record.Wipe.Overlay && !s.Record.Wipe.Done()
	}
	return ordered && s.onlyOverlaid()
}

// releasedUnderOverlay holds before the wipe of a release that takes an overlay down. Someone
// else may have made a PV of one of its layers.
func (s *situation) releasedUnderOverlay() bool {
	waits := s.retained() || s.releasedInDoubt() || s.delayed()
	return s.released() && s.onlyOverlaid() && !waits
}

// overlayGivenUp lets an approval apply to an unbound volume that is tainted for its overlay alone.
func (s *situation) overlayGivenUp() bool {
	return s.PV != nil && s.wipeApproved() && s.onlyOverlaid()
}

func (s *situation) overlayShared() bool {
	return s.wipeDue() && s.onlyOverlaid() && s.Overlay.Awaits != ""
}

func awaitOtherWipes(s *situation) Decision {
	d := s.hold().saying(marks.NeedsFreeing, "Not wiped yet: it carries %s, and that stack also lies on the PV %s; it is taken down once that PV is being wiped too, so see its status.",
		s.Overlay.Names, s.Overlay.Awaits)
	if d.Action, d.Again = StandBy, pollTick; s.released() {
		d.Marks.State = marks.StateWaiting
	}
	d.Event = Event{Reason: WipeWaiting, Message: d.Marks.Status}
	return d
}

// standingBy keeps a wipe confirmed while it waits for its turn or its next try, since
// the wipe of another volume under the same overlay depends on that.
func (s *situation) standingBy(d Decision) Decision {
	if d.Action == Keep && s.onlyOverlaid() {
		d.Action = StandBy
		d.within(pollTick)
	}
	return d
}

// wipeToShow leaves out the last attempt's wait for an overlay once this one is past it.
func (s *situation) wipeToShow() WipeJob {
	w := s.Wipe
	if w.OverlayStands && w.Running && w.Progress != nil {
		w.Failure = Failure{}
	}
	return w
}

// user names what uses the volume, and how to free it.
func (s *situation) user() string {
	users := discovery.Users(s.Volume.Holders)
	switch {
	case len(s.Volume.Holders) == 0:
		return "something on the node has claimed the device (see lsblk and fuser there)"
	case len(users) > 0 && s.Overlay.Names != "":
		return "it carries " + s.Overlay.Names + ", and " + users[0].String()
	case s.Overlay.Stays != "":
		return "it carries " + s.Overlay.Names + ", and " + s.Overlay.Stays
	default:
		return s.Volume.Holders[0].String()
	}
}

// awaitsOnlyApproval holds for an unbound volume that an approval to wipe it would free.
func (s *situation) awaitsOnlyApproval() bool {
	cleared := *s
	cleared.Volume.Holders = nil
	return s.onlyOverlaid() && s.reservation() == "" && cleared.obstacle() == ""
}

func (s *situation) describeOverlaid(d Decision) Decision {
	return d.saying(marks.NeedsWipeApproval, "Held, as %s; to have %s taken down and the volume erased, %s.", s.user(), s.Overlay.Names, s.command(marks.ApproveWipe))
}

// stuckLoop finds the holder that keeps a Bound volume's pod from ending.
func (s *situation) stuckLoop() (discovery.Holder, bool) {
	i := slices.IndexFunc(s.Volume.Holders, func(h discovery.Holder) bool { return h.Kind == discovery.StuckLoop })
	if i < 0 {
		return discovery.Holder{}, false
	}
	return s.Volume.Holders[i], true
}

func describeStuckLoop(d Decision, loop discovery.Holder) Decision {
	return d.saying(marks.NeedsFreeing, "Bound, but a pod that had it cannot end: %s. The agent leaves a Bound volume alone, so %s. That keeps the data.", loop.Use, loop.Remedy)
}
