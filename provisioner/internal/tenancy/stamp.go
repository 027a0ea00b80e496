package tenancy

import (
	"math/rand/v2"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A stamp ties a PV to one state of its record. The record gets a new one whenever the
// volume may have gained data or changed hands, and the PV repeats it. Stamps are only
// compared for equality, so it does not matter which side a restore has put back.

// Current reports whether the PV shows the record's stamp, and that is not about to
// change. Only then was an approval on the PV given for what the volume now holds.
func Current(record ledger.Record, pv Sighting) bool {
	return pv.Lineage.Stamp == record.Stamp && !record.NeedsStamp
}

// noteStamp stops accepting the earlier stamp once the PV has been seen with the record's.
func (s *step) noteStamp() {
	if s.stamped() && s.Lineage.Stamp == s.Record.Stamp {
		s.Record.Previous = s.Record.Stamp
	}
}

// Settle readies a record that is to be written to a PV. A volume that is clean again is in no
// doubt, and a record that needs a stamp gets one. There is no other source of stamps.
func Settle(record ledger.Record, doubted bool) ledger.Record {
	if record.Usage.Clean() {
		record.PV.Doubt = marks.Doubt{}
	}
	unstamped := record.Stamp == 0 && record.PV.UID == ""
	if !record.NeedsStamp && !unstamped {
		return record
	}
	// Below 2^53, so that a program which reads JSON numbers as floats keeps it whole.
	record.Stamp, record.NeedsStamp = 1+marks.Stamp(rand.Int64N(1<<53-1)), false
	if doubted || record.PV.UID == "" {
		record.Previous = record.Stamp // no PV may come with the earlier one
	}
	return record
}
