// Package tenancy owns whose turn it is on a volume. A PV that the ledger follows goes
// unclaimed, Bound to one claim, Released by that claim, wiped, gone. Any other step puts
// it in doubt, and nothing here asks how that came about. The package reads no clock,
// disk or API server, and proof_test.go checks its tables in every state.
package tenancy

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Row names a row of a table.
type Row string

type row struct {
	name Row
	when func(*step) bool
	then func(*step)
}

// line compares a PV with its volume's record. The first row that applies decides. If
// none does, the PV is unclaimed and has stayed so.
//
// The results are in results.go. begin starts a tenancy and ends doubt. adopt and believe
// take a PV at its word. A release in doubt wipes nothing: see "released, in doubt" in package decide.
var line = []row{
	// A PV that the record does not name.
	{"the PV that the record expects", (*step).expected, (*step).link},
	{"another provisioner's new PV", (*step).adoptable, (*step).adopt},
	{"our own PV, and no record", (*step).believable, (*step).believe},
	{"another PV", (*step).otherPV, doubt(marks.OtherPV)},

	// The record's PV.
	{"another stamp", (*step).otherStamp, doubt(marks.OtherStamp)},
	{"the same claim", (*step).sameClaim, (*step).carryOn},
	{"a claim on a volume that held nobody's data", (*step).claimOnEmpty, (*step).begin},
	{"a live claim that was let in", (*step).claimLetIn, (*step).begin},
	{"any other claim", (*step).claimed, doubt(marks.OtherClaim)},
	{"a claim has come and gone", (*step).claimGone, (*step).end},
	{"a claim may have come and gone", (*step).unwatched, (*step).loseSight},
}

// handovers says which claim may have the data on a volume whose PV is unclaimed. The only
// other ways are in package decide: approve-reuse, approve-relink, and a class's existingData: Publish.
// open makes the usage Accepted, which is bindable, and shut takes that back.
var handovers = []row{
	{"reserved for its owner", (*step).reservedForOwner, (*step).open},
	{"an admin re-opened it", (*step).reopenedOnPurpose, (*step).open},
	{"its reservation has changed", (*step).reservationChanged, (*step).shut},
}

// Outcome is a record that has taken in what its PV shows.
type Outcome struct {
	Record ledger.Record
	// Doubted says that the PV has left the line just now.
	Doubted bool
	// OpenedByAdmin says that an admin has made the PV bindable in a way that hands its data on.
	OpenedByAdmin bool
}

// Follow takes one step along the line.
func Follow(record ledger.Record, pv Sighting) Outcome {
	s := &step{Sighting: pv, Outcome: Outcome{Record: record}}
	s.noteStamp()
	if s.named() && pv.PV.DeletionTimestamp == nil {
		s.Record.PV.Stage = ledger.Live
	}
	applied := s.first(line)
	if s.linked {
		applied = s.first(line) // the PV may have gone on since it was made
	}
	if !applied {
		s.stay()
	}
	return s.Outcome
}

// HandOn comes after Follow, and after what the node shows, for a PV with no wipe ordered.
func HandOn(followed Outcome, pv Sighting) ledger.Record {
	s := &step{Sighting: pv, Outcome: followed}
	if !s.claimed() {
		s.first(handovers)
	}
	return s.Record
}

// first applies the first row that holds, and reports whether there was one.
func (s *step) first(table []row) bool {
	for _, r := range table {
		if r.when(s) {
			r.then(s)
			return true
		}
	}
	return false
}
