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
	if failed.fault != nil && l.relock() == nil && l.probe(failed) == nil {
		_ = l.Repair() // Fault has its error
	}
}

// probe tries the text of a failed write, because a full filesystem still takes an empty file.
func (l *Ledger) probe(failed write) error {
	const name = "write-test"
	defer l.lockFile(name)()
	path := filepath.Join(l.dir, failed.sub, name)
	defer func() { _ = os.Remove(path) }() // nothing reads it
	return l.noteWrite(write{failed.sub, failed.text, l.write(path, failed.text)})
}

// relock makes the directories and takes the lock again, if they were removed.
func (l *Ledger) relock() error {
	l.locking.Lock()
	defer l.locking.Unlock()
	err := errTakenOver
	if !l.takenOver.Load() {
		err = l.acquire()
	}
	if errors.Is(err, ErrLocked) {
		l.takenOver.Store(true)
		err = errTakenOver
	}
	if err != nil {
		return l.noteWrite(write{sub: volumesDir, fault: err})
	}
	return nil
}

// Repair puts back the files that were removed or replaced under the running
// agent. What the agent has in memory is never older than they are.
func (l *Ledger) Repair() error {
	if err := l.relock(); err != nil {
		return err
	}
	l.mu.Lock()
	volumes, disks, outbox := slices.Collect(maps.Keys(l.records)), slices.Collect(maps.Keys(l.disks)), slices.Collect(maps.Keys(l.outbox))
	l.mu.Unlock()
	var writes []write
	for _, id := range volumes {
		writes = append(writes, l.restore(volumesDir, id, func() []byte { return encode(l.records[id]) }))
	}
	for _, id := range disks {
		writes = append(writes, l.restore(disksDir, id, func() []byte { return encode(l.disks[id]) }))
	}
	for _, id := range outbox {
		writes = append(writes, l.restore(outboxDir, id, func() []byte {
			if current, kept := l.outbox[id]; kept {
				return encode(current)
			}
			return nil
		}))
	}
	if i := slices.IndexFunc(writes, func(w write) bool { return w.fault != nil }); i >= 0 {
		return l.noteWrite(writes[i])
	}
	return nil
}

// restore writes a file that differs from current, which gives nil for one that has
// been dropped meanwhile.
func (l *Ledger) restore(sub string, id ID, current func() []byte) write {
	defer l.lockFile(id)()
	l.mu.Lock()
	text := current()
	l.mu.Unlock()
	path := filepath.Join(l.dir, sub, string(id)+".json")
	if found, err := os.ReadFile(path); text == nil || err == nil && bytes.Equal(found, text) {
		return write{}
	}
	l.log.Info("writing a ledger file again, as it differs from what the agent knows", "file", path)
	return write{sub, text, l.write(path, text)}
}
