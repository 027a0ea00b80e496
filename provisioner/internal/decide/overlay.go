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
func onlyOverlaid(s *situation) bool {
	overlaid := s.Overlay.Names != "" && len(s.Volume.Holders) > 0
	return overlaid && s.Overlay.Stays == "" && len(discovery.Users(s.Volume.Holders)) == 0
}

// overlayYields holds where an overlay does not count as a use of the volume. Only a release
// or an admin's word can order its end, and neither covers one that has come since. One that
// is there after a wipe cannot be the tenant's.
func overlayYields(s *situation) bool {
	ordered := s.released() && !s.Record.PV.UsedAfterWipe
	if s.intent != nil {
		ordered = s.Record.Wipe.Overlay && !s.Record.Wipe.Done()
	}
	return ordered && onlyOverlaid(s)
}

// releasedUnderOverlay holds before the wipe of a release that takes an overlay down. Someone
// else may have made a PV of one of its layers.
func releasedUnderOverlay(s *situation) bool {
	return s.released() && onlyOverlaid(s) && !releaseWaits(s)
}

// overlayGivenUp lets an approval apply to an unbound volume that is tainted for its overlay alone.
func overlayGivenUp(s *situation) bool { return wipeApproved(s) && onlyOverlaid(s) }

func overlayShared(s *situation) bool { return wipeDue(s) && onlyOverlaid(s) && s.Overlay.Awaits != "" }

func awaitOtherWipes(s *situation) Decision {
	d := hold(s).because(WipeAwaitsOtherPV)
	d.Action, d.Again, d.Event = StandBy, pollTick, Event{Reason: WipeWaiting}
	if s.released() {
		d.Marks.State = marks.StateWaiting
	}
	return d
}

// userOf says what uses a volume that is in use.
func userOf(holders []discovery.Holder, overlay Overlay) Obstacle {
	switch {
	case len(holders) == 0:
		return UsedUnseen
	case overlay.Names != "" && len(discovery.Users(holders)) > 0:
		return UsedThroughOverlay
	case overlay.Stays != "":
		return OverlayStays
	default:
		return UsedByHolder
	}
}

// awaitsOnlyApproval holds for an unbound volume that an approval to wipe it would free.
func awaitsOnlyApproval(s *situation) bool {
	if !onlyOverlaid(s) || s.reservation() != "" {
		return false
	}
	cleared := *s
	cleared.Volume.Holders = nil
	return cleared.obstacle() == ""
}

// StuckLoop finds the holder that keeps a Bound volume's pod from ending.
func StuckLoop(holders []discovery.Holder) (discovery.Holder, bool) {
	i := slices.IndexFunc(holders, func(h discovery.Holder) bool { return h.Kind == discovery.StuckLoop })
	if i < 0 {
		return discovery.Holder{}, false
	}
	return holders[i], true
}
