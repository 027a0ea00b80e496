package ledger

import (
	"slices"
	"sync"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

// earlyWipes holds the last wipe of each device that the first release wiped, and
// that has not been wiped since. That release trusted a discard through any stack.
type earlyWipes struct {
	mu     sync.Mutex
	loaded bool
	last   []WipeRecord
}

func without(records []WipeRecord, id discovery.Identity) []WipeRecord {
	return slices.DeleteFunc(records, func(r WipeRecord) bool { return r.Identity.Matches(id) })
}

func (e *earlyWipes) supersede(id discovery.Identity) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.last = without(e.last, id)
}

// UncheckedWipe gives the report of a device's last wipe, if that took no account
// of the layers below it. Otherwise the report is zero.
func (l *Ledger) UncheckedWipe(id discovery.Identity) cleaner.Report {
	if id.IsFilesystem() {
		return cleaner.Report{}
	}
	e := &l.early
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.loaded {
		records, _ := ReadWipes(l.dir) // "diskwarden records" names those that cannot be read
		for _, record := range records {
			if e.last = without(e.last, record.Identity); !record.StackChecked {
				e.last = append(e.last, WipeRecord{Identity: record.Identity, Report: record.Report})
			}
		}
		e.loaded = true
	}
	if i := slices.IndexFunc(e.last, func(r WipeRecord) bool { return r.Identity.Matches(id) }); i >= 0 {
		return e.last[i].Report
	}
	return cleaner.Report{}
}
