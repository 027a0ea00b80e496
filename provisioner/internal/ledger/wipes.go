package ledger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// KeptWipes is how many wipe records a node keeps; the oldest go first.
const KeptWipes = 2000

// WipeRecord is the account of one finished wipe, for an auditor. Its JSON
// form is public.
type WipeRecord struct {
	ID       marks.WipeID       `json:"id"`
	Node     string             `json:"node"`
	Identity discovery.Identity `json:"identity"`
	Disks    []marks.Disk       `json:"disks,omitempty"`
	Path     string             `json:"path"`
	PV       string             `json:"pv"`
	PVUID    types.UID          `json:"pvUID"`
	Claim    string             `json:"claim,omitempty"`
	ClaimUID types.UID          `json:"claimUID,omitempty"`
	// Approval is the authority for the wipe.
	Approval marks.Cause `json:"approval"`
	Retire   bool        `json:"retire"`
	cleaner.Report
	// StackChecked says that the method was chosen for the layers below the volume.
	// Remains says where, among those, copies of the data may have stayed.
	StackChecked bool   `json:"stackChecked,omitempty"`
	Remains      string `json:"remains,omitempty"`
	// Unchecked says which check the disk kept from being made.
	Unchecked string    `json:"unchecked,omitempty"`
	Began     time.Time `json:"began"`
	Finished  time.Time `json:"finished"`
}

// Account describes the wipe for a DiskRecord.
func (w WipeRecord) Account() diskrecord.Wipe {
	return diskrecord.Wipe{
		ID: w.ID, Method: w.Method, Level: string(w.Level), Verify: string(w.Verify), Remains: w.Remains, Unchecked: w.Unchecked,
		BytesWiped: w.BytesWiped, BytesVerified: w.BytesVerified, Files: w.Files, Began: w.Began, Finished: w.Finished,
	}
}

// AddWipe stores a wipe record durably.
func (l *Ledger) AddWipe(record WipeRecord) error {
	defer l.lockFile(wipesDir)()
	name := fmt.Sprintf("%s-%s", record.Finished.UTC().Format("20060102T150405.000Z"), digest(string(record.ID)))
	if err := l.store(wipesDir, name, encode(record)); err != nil {
		return err
	}
	paths, err := jsonFiles(filepath.Join(l.dir, wipesDir))
	for _, path := range paths[:max(0, len(paths)-KeptWipes)] {
		err = errors.Join(err, os.Remove(path))
	}
	if err != nil {
		l.log.Warn("cannot drop old wipe records", "error", err)
	}
	return nil
}

// LastWipe is the newest record that is kept of a wipe of the volume.
func (l *Ledger) LastWipe(id discovery.Identity) (WipeRecord, bool) {
	for _, record := range l.lastWipes() {
		if record.Identity.Matches(id) {
			return record, true
		}
	}
	return WipeRecord{}, false
}

// ReadWipes gives the wipe records of a state directory, oldest first, beside
// an error for those it could not read. It needs no lock.
func ReadWipes(dir string) ([]WipeRecord, error) {
	paths, err := jsonFiles(filepath.Join(dir, wipesDir))
	if err != nil {
		return nil, fmt.Errorf("no ledger in %s; run this in the agent's pod, or set --state-dir: %w", dir, err)
	}
	records := make([]WipeRecord, 0, len(paths))
	for _, path := range paths {
		if record, readErr := readFile[WipeRecord](path); readErr == nil {
			records = append(records, record)
		} else if !errors.Is(readErr, os.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	return records, err
}
