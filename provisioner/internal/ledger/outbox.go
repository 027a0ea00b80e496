package ledger

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
)

// outboxDir holds the DiskRecords that the API server does not have yet. A
// release that knows nothing of it leaves it alone.
const outboxDir = "outbox"

type outgoing diskrecord.Spec

func (outgoing) format() int { return 1 }

func outboxID(pv types.UID) ID { return digest(string(pv)) }

func (l *Ledger) loadOutbox() error {
	paths, err := jsonFiles(filepath.Join(l.dir, outboxDir))
	for _, path := range paths {
		record, err := readFile[outgoing](path)
		if err == nil {
			l.outbox[outboxID(record.Volume.UID)] = record
		} else if err = l.setAside(path, err); err != nil {
			return err
		}
	}
	return err
}

// Post keeps a DiskRecord durably, in place of any other of its PV.
func (l *Ledger) Post(record diskrecord.Spec) error {
	id := outboxID(record.Volume.UID)
	defer l.lockFile(id)()
	if err := l.store(outboxDir, string(id), encode(outgoing(record))); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox[id] = outgoing(record)
	return nil
}

// Posted gives the DiskRecord that is kept for a PV.
func (l *Ledger) Posted(pv types.UID) (record diskrecord.Spec, kept bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, kept := l.outbox[outboxID(pv)]
	return diskrecord.Spec(found), kept
}

// Outbox lists every DiskRecord that is kept.
func (l *Ledger) Outbox() (records []diskrecord.Spec) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(l.outbox)) {
		records = append(records, diskrecord.Spec(l.outbox[id]))
	}
	return records
}

// Unpost drops the DiskRecord of a PV, if there is one: it was delivered, or the
// volume has not left after all.
func (l *Ledger) Unpost(pv types.UID) error {
	if _, kept := l.Posted(pv); !kept {
		return nil
	}
	if l.takenOver.Load() {
		return l.unusable(errTakenOver)
	}
	id, dir := outboxID(pv), filepath.Join(l.dir, outboxDir)
	defer l.lockFile(id)()
	err := os.Remove(filepath.Join(dir, string(id)+".json"))
	if err == nil {
		err = statefile.SyncDir(dir)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return l.unusable(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.outbox, id)
	return nil
}
