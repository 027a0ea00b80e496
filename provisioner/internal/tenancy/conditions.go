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
	case GuardsRetired(s.PV, s.Record):
		return true
	case link.Stage != ledger.Creating, link.Name != s.PV.Name:
		return false
	default:
		return s.stamped() && !s.otherStamp() && !s.copied()
	}
}

// GuardsRetired holds for a PV that no claim can bind, and that stands for a retired volume.
func GuardsRetired(pv *corev1.PersistentVolume, record ledger.Record) bool {
	return pv != nil && record.Retired != nil && marks.TaintsOf(pv).Has(marks.RetiredDisk)
}

// adoptable holds for a PV without a stamp that is newer than any which the volume had.
// A claimRef that came with the PV itself is from a backup.
func (s *step) adoptable() bool {
	switch {
	case s.named(), s.stamped():
		return false
	case !s.Record.Stored():
		cameWithClaim := s.claimed() && s.pending()
		return !s.labelled() && !cameWithClaim
	default:
		return s.newest() && (!s.claimed() || s.ClaimLives)
	}
}

func (s *step) newest() bool { return s.PV.CreationTimestamp.Unix() > s.Record.NewestPV }

// believable holds where the ledger has lost the record of a PV that the agent made. A PV that
// is made from an export turns Released too, so a release counts only on a signed PV.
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

// otherStamp holds for a stamp that is neither the record's, nor the previous one.
func (s *step) otherStamp() bool {
	if !s.stamped() {
		return s.heldAgainstRecord()
	}
	return s.Lineage.Stamp != s.Record.Stamp && s.Lineage.Stamp != s.Record.Previous
}

// heldAgainstRecord is for a PV with no stamp to compare. If it is tainted for its data and the
// record would offer it, the record may be the older of the two.
func (s *step) heldAgainstRecord() bool {
	wouldOffer := s.Record.Usage.Bindable() && !s.Record.Wipe.Done()
	return wouldOffer && marks.TaintsOf(s.PV).Has(marks.HoldsData)
}

func (s *step) sameClaim() bool {
	link := s.Record.PV
	cameBack := link.Released && !s.released()
	switch {
	case !s.claimed():
		return false
	case link.Claim == ledger.UnnamedClaim:
		return true
	default:
		return link.Claim == s.claim() && !cameBack
	}
}

// claimOnEmpty needs no live claim: if it is gone already, the data is still its own alone.
func (s *step) claimOnEmpty() bool {
	suspect := s.claimOverTaint() || s.claimMarkedInDoubt()
	return s.claimed() && !suspect && s.Record.Usage.Clean()
}

// claimLetIn holds for a new claim on a volume that has data. If the PV has the record's stamp,
// only the agent or an admin can have let it in. If it has the previous one, a restore can have.
func (s *step) claimLetIn() bool {
	switch {
	case !s.ClaimLives, s.claim() == s.Record.PV.Claim, s.claimMarkedInDoubt():
		return false
	case Current(s.Record, s.Sighting):
		return true
	default:
		return s.stamped() && s.openToClaim()
	}
}

// openToClaim holds where the data has been handed on to any claim, or to one of this name.
func (s *step) openToClaim() bool {
	reserved := s.Record.PV.ReservedFor
	return s.Record.Usage.Is(usage.Accepted) && (reserved == "" || reserved == s.name())
}

// claimGone holds for an unclaimed PV that has had a claim since the record last saw it unclaimed.
func (s *step) claimGone() bool {
	link := s.Record.PV
	switch {
	case link.Claim != "":
		return true
	case s.pending():
		return false
	case link.AvailableSince != 0:
		return s.availableSince() != link.AvailableSince
	default:
		// The binder has yet to change the phase of a PV whose claimRef was cleared.
		stillReleased := s.PV.Status.Phase != corev1.VolumeAvailable
		return stillReleased && s.unwatched()
	}
}

// unwatched holds where the record has no time of the phase to compare, and nothing else
// shows that the PV has stayed unclaimed.
func (s *step) unwatched() bool {
	link := s.Record.PV
	switch {
	case link.AvailableSince != 0, s.neverBound(), link.Version == s.PV.ResourceVersion:
		return false
	case s.PV.DeletionTimestamp != nil:
		return s.Watch != Unbroken // the PV may be gone before the watch has caught up
	default:
		return s.Watch == Gap
	}
}

func (s *step) reservedForOwner() bool {
	return s.whole() && s.name() != "" && s.name() == s.Record.Owner
}

func (s *step) reopenedOnPurpose() bool { return s.whole() && s.OpenedByAdmin }

// whole holds for data that no wipe has touched.
func (s *step) whole() bool { return s.Record.Usage.Is(usage.Used, usage.Accepted) }

// reservationChanged also looks behind a taint, whose end would otherwise open the data to any claim.
func (s *step) reservationChanged() bool {
	reserved := s.Record.PV.ReservedFor
	return reserved != "" && reserved != marks.KeptFor(s.PV)
}
