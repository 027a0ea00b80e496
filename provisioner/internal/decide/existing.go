package decide

import "github.com/diskwarden/diskwarden/provisioner/internal/config"

// This file says when a class's existingData applies to what is found on a new volume.

// existingData is the class's choice, unless the data may be somebody's.
func (s *situation) existingData() config.ExistingData {
	if s.Class == nil || whyNotExistingData(s) != "" {
		return config.Hold
	}
	return s.Class.ExistingData
}

// whyNotExistingData says why a volume that was never offered may still be
// somebody's, and so is not the class's to wipe or publish unasked.
func whyNotExistingData(s *situation) Obstacle {
	n := &s.Neighbours
	switch {
	case s.Class == nil || s.Class.ExistingData == config.Hold || !s.stored.Usage.NeverOffered():
		return ""
	case s.Volume.Unadmitted:
		return EntryUnadmitted
	case !n.Lookalike.Identity.IsZero():
		return MayBeLookalike
	case n.DamagedFile != "":
		return MayHaveDamagedRecord
	case n.UnseenPV != "":
		return MayBeUnseenPVs
	case n.MissingPV != "":
		return MayBeMissingPVs
	default:
		return ""
	}
}
