package agent

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// WipeRecords gives the wipe records of a state directory, oldest first, beside an
// error for those it could not read. A pv, by name or UID, and a serial each narrow them.
func WipeRecords(stateDir, pv, serial string) ([]ledger.WipeRecord, error) {
	records, err := ledger.ReadWipes(stateDir)
	return slices.DeleteFunc(records, func(r ledger.WipeRecord) bool { return !ofPV(r, pv) || !onDisk(r, serial) }), err
}

func ofPV(r ledger.WipeRecord, pv string) bool {
	return pv == "" || pv == r.PV || pv == string(r.PVUID)
}

func onDisk(r ledger.WipeRecord, serial string) bool {
	for _, disk := range r.Disks {
		if disk.Serial == serial {
			return true
		}
	}
	return serial == ""
}
