package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

// earlyWipes knows which devices were last wiped by the first release, which
// trusted a discard through any stack.
type earlyWipes struct {
	mu     sync.Mutex
	loaded bool
	// last has each volume's last wipe, with a zero Report unless that release made it.
	last []WipeRecord
	// droppedBefore is set if some of that release's records are no longer kept.
	droppedBefore time.Time
}

func (e *earlyWipes) note(record WipeRecord) {
	last := WipeRecord{Identity: record.Identity}
	if !record.StackChecked {
		last.Report = record.Report
	}
	e.last = append(slices.DeleteFunc(e.last, func(r WipeRecord) bool { return r.Identity.Matches(last.Identity) }), last)
}

func (e *earlyWipes) add(record WipeRecord) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.loaded {
		e.note(record)
	}
}

func (e *earlyWipes) load(dir string) {
	records, _ := ReadWipes(dir) // "diskwarden records" names those that cannot be read
	for _, record := range records {
		e.note(record)
	}
	if len(records) >= KeptWipes && !records[0].StackChecked {
		e.droppedBefore = records[0].Finished
	}
	e.loaded = true
}

// UncheckedWipe gives the report of a device's last wipe, if that took no account
// of the layers below it. Otherwise the report is zero. A wipe whose record may
// have been dropped is taken for a discard.
func (l *Ledger) UncheckedWipe(id discovery.Identity) cleaner.Report {
	if id.IsFilesystem() {
		return cleaner.Report{}
	}
	published, e := l.Lookup(id).NewestPV, &l.early
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.loaded {
		e.load(l.dir)
	}
	if i := slices.IndexFunc(e.last, func(r WipeRecord) bool { return r.Identity.Matches(id) }); i >= 0 {
		return e.last[i].Report
	}
	if published != 0 && published <= e.droppedBefore.Unix() {
		return cleaner.Report{Method: string(cleaner.MethodDiscard), Level: cleaner.LevelClear}
	}
	return cleaner.Report{}
}
