package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// An encrypted volume is wiped by destroying its key. That takes the same intent as
// any wipe, but works even if the disk is dead or gone.

func (s *situation) encrypted() bool  { return s.Prepared.Key != "" }
func (s *situation) keyMissing() bool { return s.Prepared.Key == layout.KeyMissing }

// volumeKey is the key of a volume, which has none unless it is encrypted.
type volumeKey struct {
	state layout.Key
	disks layout.Condition
	// managed says that the volume has a PV and a class, and no other volume is at its path.
	managed bool
	// wipeApproved also accepts the loss of a key that might yet turn up.
	wipeApproved bool
}

func keyOf(s *situation) volumeKey {
	return volumeKey{
		state: s.Prepared.Key, disks: s.Prepared.Status.Condition,
		managed:      s.PV != nil && s.Class != nil && s.Volume.PathState != Other,
		wipeApproved: wipeApproved(s),
	}
}

// destroyed holds after a wipe whose disk could not take a new key.
func (k volumeKey) destroyed() bool { return k.state == layout.KeyDestroyed }

// erasable holds where the volume can be wiped whether or not it is open. A
// missing key proves nothing, so then the header on the disk has to be erased.
func (k volumeKey) erasable() bool {
	switch {
	case k.state == "" || !k.managed:
		return false
	case k.state == layout.KeyMissing:
		return k.wipeApproved && k.disks == layout.Whole
	default:
		return true
	}
}

// withinReachOfWipe holds for a volume that is at its path, or whose key is all that a wipe needs.
func withinReachOfWipe(s *situation) bool { return s.here() || keyOf(s).erasable() }

// keyToBeDestroyed reports whether a wipe is due that only needs to destroy the key.
// The PV of an absent disk then gets that wipe, and is not removed unwiped. A retained
// one that is to be retired stays too, until that wipe is approved.
func keyToBeDestroyed(s *situation) bool {
	switch {
	case !keyOf(s).erasable():
		return false
	case s.intent != nil || wipeApproved(s):
		return true
	case !s.released():
		return false
	case s.retained() && !s.retiresOnRelease():
		return false
	default:
		return !releaseWaits(s) || !approves(s, marks.ApproveRemoval)
	}
}
