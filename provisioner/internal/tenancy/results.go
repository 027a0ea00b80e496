package tenancy

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the results of the tables, in their order.

func (s *step) note(event usage.Event) { s.Record = s.Record.After(event) }

func (s *step) link() {
	s.Record, s.linked = s.Record.Linked(s.PV), true
	if s.tainted() {
		s.lookAgainFromHere() // no claim can have had it
		return
	}
	s.note(usage.Offered)
}

// adopt takes a PV as the first that the record knows, with whatever it shows.
func (s *step) adopt() {
	s.takeOver()
	if s.claimed() {
		s.begin()
		return
	}
	s.note(usage.Unwatched)
	s.Record.Owner = ""
	s.lookAgainFromHere()
}

// believe lets the PV's marks stand in for a record that was lost.
func (s *step) believe() {
	s.adopt()
	r := &s.Record
	r.Stamp, r.Previous, r.PV.Doubt = s.Lineage.Stamp, s.Lineage.Stamp, s.Lineage.Doubt
	if r.PV.Doubt.Set() {
		r.Owner = ""
		return
	}
	// A rescue that the agent had confirmed still holds. An offer of data to any claim does not.
	s.OpenedByAdmin = marks.StateOf(s.PV) == marks.StateReserved && marks.ReservedFor(s.PV) != ""
}

// takeOver ties the record to a PV that it did not expect.
func (s *step) takeOver() {
	_, wiping := s.PV.Annotations[marks.AnnWiping]
	_, partlyWiped := s.PV.Annotations[marks.AnnPartlyWiped]
	s.Record = s.Record.Linked(s.PV).NeedingStamp()
	if !s.Record.Stored() && (wiping || partlyWiped) {
		s.note(usage.WipeBegun)
	}
	if ShowsData(s.PV) {
		s.note(usage.WasClaimed)
	}
	s.note(usage.Offered)
	s.Record.Wipe = ledger.Wipe{}
}

func doubt(why marks.Why) func(*step) { return func(s *step) { s.doubt(why) } }

// doubt takes the PV as it is now for the start of a new line. Its release starts no wipe,
// its approvals are void, and its volume is read in full or held.
func (s *step) doubt(why marks.Why) {
	arisen := marks.Doubt{Why: why, Claim: s.claim(), Entitled: s.claimed() && !s.overOthersData()}
	earlier := s.Record.PV.Doubt
	if s.named() && earlier.Set() && earlier.Claim == s.claim() {
		arisen = earlier // the write that was to tell the PV of it has failed
	}
	if !s.named() {
		s.takeOver()
	}
	s.Record, s.Doubted = s.Record.NeedingStamp().After(usage.Contradicted), true
	if ShowsData(s.PV) {
		s.note(usage.WasClaimed)
	}
	s.keepOwnerIfNamed()
	s.noteClaim()
	s.lookAgainFromHere()
	s.Record.PV.Doubt = arisen
}

// overOthersData holds if the PV's claim must be kept from the volume.
func (s *step) overOthersData() bool {
	hasData := s.Record.Usage.HoldsData() || s.Record.Usage.Is(usage.Accepted)
	switch {
	case s.claimOverTaint(), s.Lineage.Doubt.ShutsOut(s.claim()):
		return true
	case !hasData:
		return false
	case s.signed() && !s.named():
		// The agent made this PV for another tenancy than the record's. Only an earlier one is over.
		return !s.newest() && s.claim() != s.Record.Tenant.UID
	default:
		return s.name() != s.Record.Owner && !s.openToClaim()
	}
}

// keepOwnerIfNamed is for every step at which a tenancy may have gone unseen.
func (s *step) keepOwnerIfNamed() {
	if s.name() != s.Record.Owner || s.claimMarkedInDoubt() {
		s.Record.Owner = ""
	}
}

func (s *step) carryOn() {
	if s.Record.PV.Claim == ledger.UnnamedClaim {
		s.begin()
		return
	}
	s.noteClaim()
	s.noteTenant()
}

// begin starts a tenancy, and so ends any doubt. A claim that names another door than
// the one which the data is behind does not get that data.
func (s *step) begin() {
	s.Record = s.Record.NeedingStamp()
	s.Record.PV.Doubt = marks.Doubt{}
	if !s.OtherDoor {
		s.Record.Owner = s.name()
	}
	s.noteClaim()
	s.noteTenant()
}

// noteClaim copies the PV's claim, or the lack of one, into the record.
func (s *step) noteClaim() {
	link := &s.Record.PV
	link.Claim, link.Released = s.claim(), s.released()
	if !s.claimed() {
		return
	}
	link.Claimed, link.ReservedFor = true, ""
	if s.released() {
		s.note(usage.WasClaimed)
		return
	}
	link.Stage = ledger.Live
	s.note(usage.Claimed)
}

func (s *step) noteTenant() {
	if s.Record.PV.Doubt.Set() {
		return
	}
	if !s.OtherDoor {
		s.Record.Tenant = ledger.Tenant{UID: s.claim(), Name: s.name(), Door: marks.DoorOf(s.PV)}
	}
	if !s.released() {
		s.Record.Retired = nil
	}
}

// end is for a PV whose claimRef someone has cleared. That is an admin's word only if the
// PV has the record's stamp: a restore to before the claim looks the same otherwise.
func (s *step) end() {
	byAdmin := Current(s.Record, s.Sighting) && OpenOnPurpose(s.PV)
	s.OpenedByAdmin = byAdmin || s.openAsRecorded()
	s.Record = s.Record.NeedingStamp().After(usage.WasClaimed)
	s.Record.PV.Claimed = true
	s.keepOwnerIfNamed()
	s.noteClaim()
	s.lookAgainFromHere()
}

// loseSight voids approvals too, unless a taint has kept every claim out.
func (s *step) loseSight() {
	s.OpenedByAdmin = s.openAsRecorded()
	s.note(usage.Unwatched)
	if !s.tainted() {
		s.Record = s.Record.NeedingStamp()
		s.keepOwnerIfNamed()
	}
	s.lookAgainFromHere()
}

// openAsRecorded holds where an admin had handed the data on, and the PV is open in just
// that way. If a claim has had it in between, an admin has done so again.
func (s *step) openAsRecorded() bool {
	if !s.Record.Usage.Is(usage.Accepted) {
		return false
	}
	if reserved := s.Record.PV.ReservedFor; reserved != "" {
		return reserved == s.name()
	}
	return s.opensToAll()
}

// stay moves the point up to which the PV is known to have had no claim, once that is known.
func (s *step) stay() {
	link := s.Record.PV
	if link.AvailableSince != 0 || s.pending() {
		return
	}
	if s.neverBound() || s.Watch == Unbroken || link.Version == s.PV.ResourceVersion {
		s.lookAgainFromHere()
	}
}

func (s *step) lookAgainFromHere() {
	s.Record.PV.AvailableSince, s.Record.PV.Version = s.availableSince(), s.PV.ResourceVersion
}

func (s *step) open() {
	s.note(usage.Accept)
	s.Record.PV.ReservedFor = s.name()
}

func (s *step) shut() {
	s.Record.PV.ReservedFor = ""
	if s.Record.Usage.Is(usage.Accepted) {
		s.note(usage.WasClaimed)
	}
}

// Doubt is for a PV that has left the line in a way which only the caller can see.
func Doubt(record ledger.Record, pv Sighting, why marks.Why) Outcome {
	s := &step{Sighting: pv, Outcome: Outcome{Record: record}}
	s.doubt(why)
	return s.Outcome
}

// Admit gives the volume and its data to the claim that has a PV in doubt. It takes an approval.
func Admit(record ledger.Record, pv Sighting) ledger.Record {
	s := &step{Sighting: pv, Outcome: Outcome{Record: record}}
	s.begin()
	return s.Record
}
