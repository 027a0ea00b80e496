package decide

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// An encrypted volume is wiped by destroying its key. That takes the same intent as
// any wipe, but works even if the disk is dead or gone.

func (s *situation) encrypted() bool { return s.Prepared.Key != "" }

func (s *situation) keyMissing() bool { return s.Prepared.Key == layout.KeyMissing }

// keyless holds after a wipe whose disk could not take a new key.
func (s *situation) keyless() bool { return s.Prepared.Key == layout.KeyDestroyed }

func (s *situation) leftDead() bool { return s.Prepared.LeftDead() }

// keyGivenUp says that an admin has approved the wipe, and so the loss of a key
// that might yet turn up.
func (s *situation) keyGivenUp() bool { return s.wipeApproved() }

func (s *situation) wipeApproved() bool {
	if s.intent != nil {
		return s.intent.Cause == marks.CauseApproved || s.intent.Cause == marks.CauseRetire
	}
	given := marks.Given(s.PV)
	return slices.Contains(given, marks.ApproveWipe) || slices.Contains(given, marks.ApproveRetire)
}

// keyErasable holds where the volume can be wiped whether or not it is open. A
// missing key proves nothing, so then the header on the disk has to be erased.
func (s *situation) keyErasable() bool {
	managed := s.PV != nil && s.Class != nil
	if !managed || !s.encrypted() || s.Volume.PathState == Other {
		return false
	}
	return !s.keyMissing() || s.keyGivenUp() && s.Prepared.Whole()
}

// keyToBeDestroyed reports whether a wipe is due that only needs to destroy the key.
// The PV of an absent disk then gets that wipe, and is not removed unwiped. A retained
// one that is to be retired stays too, until that wipe is approved.
func (s *situation) keyToBeDestroyed() bool {
	if !s.keyErasable() {
		return false
	}
	waits := s.retained() || s.releasedInDoubt() || s.delayed()
	wanted := s.released() && (!s.retained() || s.retiresOnRelease())
	removedInstead := waits && s.approves(marks.ApproveRemoval)
	ordered := s.intent != nil || s.keyGivenUp()
	return ordered || wanted && !removedInstead
}

// keyStrength overwrites the volume too, before a disk is retired that may hold
// data from before its encryption.
func (s *situation) keyStrength(mayRetire bool) Strength {
	wasClean := s.Prepared.Status.Pristine
	return Strength{DestroyKey: true, KeyGivenUp: s.keyGivenUp(), Overwrite: mayRetire && !wasClean, Thorough: mayRetire || wasClean, Remains: s.unreached()}
}
