package ledger

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Fault is the error of the last write, if it failed.
func (l *Ledger) Fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest.fault
}

// Retry follows a failed write with another, so that a mended directory is
// noticed and an emptied one is filled again. Fault tells how that went.
func (l *Ledger) Retry() {
	l.mu.Lock()
	failed := l.latest
	l.mu.Unlock()
	if failed.fault == nil {
		return
	}
	if _, err := os.Stat(filepath.Join(l.dir, failed.sub)); err != nil && l.Repair() != nil {
		return
	}
	const probe = "write-test"
	defer l.lockFile(probe)()
	// The same text is tried, because a full filesystem still takes an empty file.
	path := filepath.Join(l.dir, failed.sub, probe)
	_ = l.noteWrite(write{failed.sub, failed.text, l.write(path, failed.text)})
	_ = os.Remove(path) // nothing reads it
}

// Repair puts back the files that were removed or replaced under the running
// agent. What the agent has in memory is never older than they are.
func (l *Ledger) Repair() error {
	l.repairing.Lock()
	defer l.repairing.Unlock()
	if err := l.acquire(); err != nil {
		return l.noteWrite(write{sub: volumesDir, fault: err})
	}
	l.mu.Lock()
	volumes, disks, outbox := slices.Collect(maps.Keys(l.records)), slices.Collect(maps.Keys(l.disks)), slices.Collect(maps.Keys(l.outbox))
	l.mu.Unlock()
	var errs []error
	for _, id := range volumes {
		errs = append(errs, l.restore(volumesDir, id, func() []byte { return encode(l.records[id]) }))
	}
	for _, id := range disks {
		errs = append(errs, l.restore(disksDir, id, func() []byte { return encode(l.disks[id]) }))
	}
	for _, id := range outbox {
		errs = append(errs, l.restore(outboxDir, id, func() []byte {
			if current, kept := l.outbox[id]; kept {
				return encode(current)
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// restore writes a file that differs from current, which gives nil for one that has
// been dropped meanwhile.
func (l *Ledger) restore(sub string, id ID, current func() []byte) error {
	defer l.lockFile(id)()
	l.mu.Lock()
	text := current()
	l.mu.Unlock()
	path := filepath.Join(l.dir, sub, string(id)+".json")
	if found, err := os.ReadFile(path); text == nil || err == nil && bytes.Equal(found, text) {
		return nil
	}
	l.log.Info("writing a ledger file again, as it differs from what the agent knows", "file", path)
	return l.store(sub, string(id), text)
}
