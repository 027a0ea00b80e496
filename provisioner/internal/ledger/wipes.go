package ledger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// keptWipe is the file of a wipe record. Its volume is nil until LastWipe has read it.
type keptWipe struct {
	path   string
	volume *discovery.Identity
}

// listWipes fills l.wipes, oldest first, unless that is done. It needs the lock of wipesDir.
func (l *Ledger) listWipes() error {
	if l.wipes != nil {
		return nil
	}
	paths, err := jsonFiles(filepath.Join(l.dir, wipesDir))
	if err != nil {
		return err
	}
	l.wipes = make([]keptWipe, len(paths))
	for i, path := range paths {
		l.wipes[i].path = path
	}
	return nil
}

// AddWipe stores a wipe record durably.
func (l *Ledger) AddWipe(record WipeRecord) error {
	defer l.lockFile(wipesDir)()
	name := fmt.Sprintf("%s-%s", record.Finished.UTC().Format("20060102T150405.000Z"), digest(string(record.ID)))
	if err := l.store(wipesDir, name, encode(record)); err != nil {
		return err
	}
	if err := l.keepWipe(filepath.Join(l.dir, wipesDir, name+".json")); err != nil {
		l.wipes = nil // the next wipe lists the directory again
		l.log.Warn("cannot drop old wipe records", "error", err)
	}
	return nil
}

// keepWipe takes in a new file, and drops the oldest if there are too many.
func (l *Ledger) keepWipe(path string) error {
	if err := l.listWipes(); err != nil {
		return err
	}
	place, listed := slices.BinarySearchFunc(l.wipes, path, func(w keptWipe, path string) int { return strings.Compare(w.path, path) })
	if !listed {
		l.wipes = slices.Insert(l.wipes, place, keptWipe{path: path})
	}
	var errs []error
	for ; len(l.wipes) > KeptWipes; l.wipes = l.wipes[1:] {
		errs = append(errs, os.Remove(l.wipes[0].path))
	}
	return errors.Join(errs...)
}

// LastWipe is the newest record that is kept of a wipe of the volume. One that cannot be read is as good as none.
func (l *Ledger) LastWipe(id discovery.Identity) (WipeRecord, bool) {
	defer l.lockFile(wipesDir)()
	if l.listWipes() != nil {
		return WipeRecord{}, false
	}
	for i, kept := range slices.Backward(l.wipes) {
		if kept.volume != nil && !kept.volume.Matches(id) {
			continue
		}
		record, err := readFile[WipeRecord](kept.path)
		if err != nil {
			continue
		}
		l.wipes[i].volume = new(record.Identity)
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
