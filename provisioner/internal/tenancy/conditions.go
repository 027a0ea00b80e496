package tenancy

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// step is one comparison of a PV with a record. This file has the conditions of the
// tables, in their order.
type step struct {
	Sighting
	Outcome
	// linked says that the record has just been given the PV that it expected.
	linked bool
}

func (s *step) named() bool { return s.Record.PV.UID == s.PV.UID }

// expected holds for the PV that the agent noted just before it created it, and for
// the one that uninstall makes to guard a retired volume.
func (s *step) expected() bool {
	link := s.Record.PV
	switch {
	case s.named():
		return false
	case s.Record.Retired != nil && marks.TaintsOf(s.PV).Has(marks.RetiredDisk):
		return true
	case link.Stage != ledger.Creating, link.Name != s.PV.Name:
		return false
	default:
		return s.stamped() && !s.otherStamp() && !s.copied()
	}
}

// adoptable holds for a PV without our marks that is newer than any which the volume had.
// A claimRef that came with the PV itself is from a backup.
func (s *step) adoptable() bool {
	switch {
	case s.named(), s.labelled(), s.stamped():
		return false
	case !s.Record.Stored():
		return !s.claimed() || !s.pending()
	default:
		return s.newest() && (!s.claimed() || s.ClaimLives)
	}
}

func (s *step) newest() bool { return s.PV.CreationTimestamp.Unix() > s.Record.NewestPV }

// believable leaves out a release that a copy of the PV could show just as well.
func (s *step) believable() bool {
	switch {
	case s.named(), s.Record.Stored():
		return false
	case !s.labelled(), s.copied(), s.claimOverTaint():
		return false
	default:
		return s.signed() || !s.claimed() || s.ClaimLives
	}
}

func (s *step) otherPV() bool { return !s.named() || s.copied() }

// otherStamp holds for a stamp that is neither the record's, nor the one that the record's is
// to replace. A PV that has lost its stamp counts as waiting for it, unless only it knows of data.
func (s *step) otherStamp() bool {
	if !s.stamped() {
		return s.Record.Usage.Bindable() && marks.TaintsOf(s.PV).Has(marks.HoldsData) && !s.Record.Wipe.Done()
	}
	return s.Lineage.Stamp != s.Record.Stamp && s.Lineage.Stamp != s.Record.Shown
}

func (s *step) sameClaim() bool {
	link := s.Record.PV
	switch {
	case !s.claimed():
		return false
	case link.Claim == ledger.UnnamedClaim:
		return true
	default:
		return link.Claim == s.claim() && (s.released() || !link.Released)
	}
}

// claimOnEmpty needs no live claim: if it is gone already, the data is still its own alone.
func (s *step) claimOnEmpty() bool {
	return s.claimed() && !s.claimOverTaint() && s.Record.Usage.Clean()
}

// claimLetIn holds for a claim that is not the one which the record has. On a PV that
// has the record's stamp, only the agent or an admin can have let it in. On one that
// waits for that stamp, a restore can have.
func (s *step) claimLetIn() bool {
	if !s.ClaimLives || s.claim() == s.Record.PV.Claim {
		return false
	}
	return Current(s.Record, s.Sighting) || s.stamped() && s.openToClaim()
}

// openToClaim holds where the data has been handed on to any claim, or to one of this name.
func (s *step) openToClaim() bool {
	reserved := s.Record.PV.ReservedFor
	return s.Record.Usage.Is(usage.Accepted) && (reserved == "" || reserved == s.name())
}

func (s *step) reopened() bool {
	link := s.Record.PV
	switch {
	case link.Claim != "":
		return true
	case s.pending():
		return false
	case link.AvailableSince != 0:
		return s.availableSince() != link.AvailableSince
	default:
		return s.PV.Status.Phase != corev1.VolumeAvailable && s.unwatched()
	}
}

// unwatched holds where the record has no time of the phase to compare, and nothing else
// shows that the PV has stayed unclaimed.
func (s *step) unwatched() bool {
	link := s.Record.PV
	switch {
	case link.AvailableSince != 0, s.neverBound():
		return false
	default:
		return link.Version != s.PV.ResourceVersion && s.Watch == Gap
	}
}

func (s *step) reservedForOwner() bool {
	return s.whole() && s.name() != "" && s.name() == s.Record.Owner
}

func (s *step) reopenedOnPurpose() bool { return s.whole() && s.Reopened }

// whole holds for data that no wipe has touched.
func (s *step) whole() bool { return s.Record.Usage.Is(usage.Used, usage.Accepted) }

// reservationChanged also looks behind a taint, whose end would otherwise open the data to any claim.
func (s *step) reservationChanged() bool {
	reserved := s.Record.PV.ReservedFor
	return reserved != "" && reserved != marks.KeptFor(s.PV)
}
