package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func TestADiskKeepsItsRecordsWhenItsWWIDChanges(t *testing.T) {
	before := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{EUI: "1", WWID: "eui.1", Serial: "S", Namespace: 1}}}
	after := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "nvme.S", Serial: "S", Namespace: 1}}}
	l := open(t, t.TempDir(), WriteDurably)

	// The first release took the disk for a new one, and made a second record.
	_, err := l.Put(Record{ID: "a", Identity: after, Usage: usage.New().After(usage.Sampled)})
	must(t, err)
	_, err = l.Put(Record{ID: "b", Identity: before, Usage: usage.New().After(usage.Claimed)})
	must(t, err)
	must(t, l.SaveHistory(before.Disk, health.History{KernelErrors: 1}))
	must(t, l.SaveHistory(after.Disk, health.History{KernelErrors: 2}))
	must(t, l.AddWipe(WipeRecord{ID: "1", Identity: before, Report: cleaner.Report{Method: "Discard"}, Finished: time.Unix(1, 0)}))
	l = reopen(t, l)
	for _, id := range []discovery.Identity{before, after} {
		if history, _ := l.History(id.Disk); l.Lookup(id).ID != "b" || history.KernelErrors != 2 || l.UncheckedWipe(id).Method != "Discard" {
			t.Errorf("%s has the record %s, %d kernel errors and the wipe %+v", id, l.Lookup(id).ID, history.KernelErrors, l.UncheckedWipe(id))
		}
	}

	// Between two PVs, the other record must not hold a volume that was just wiped.
	_, err = l.Change("a", func(r Record) (Record, error) { r.NewestPV = 1; return r, nil })
	if must(t, err); l.Lookup(before).ID != "a" {
		t.Error("the record that last had a PV is passed over")
	}

	must(t, l.AddWipe(WipeRecord{ID: "2", Identity: after, Report: cleaner.Report{Method: "Discard"}, StackChecked: true, Finished: time.Unix(2, 0)}))
	for range 2 {
		if earlier := l.UncheckedWipe(before); earlier != (cleaner.Report{}) {
			t.Errorf("a later wipe has not replaced %+v", earlier)
		}
		l = reopen(t, l)
	}
}

func TestAWipeWhoseRecordWasDroppedIsTakenForADiscard(t *testing.T) {
	const oldestKept = 1000
	named := func(name string) discovery.Identity {
		return discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa." + name}}}
	}
	l := open(t, t.TempDir(), WriteDurably)
	for name, published := range map[string]int64{"idle": oldestKept - 1, "later": oldestKept + KeptWipes} {
		_, err := l.Put(Record{ID: ID(name), Identity: named(name), Usage: usage.New().After(usage.Sampled), NewestPV: published})
		must(t, err)
	}
	keep := func(i int) {
		record := WipeRecord{Identity: named("busy"), Report: cleaner.Report{Method: "Write"}, Finished: time.Unix(int64(oldestKept+i), 0)}
		must(t, os.WriteFile(filepath.Join(l.dir, wipesDir, fmt.Sprintf("0%04d.json", i)), encode(record), 0o600))
	}
	wantMethods := func(when, want string) {
		t.Helper()
		l = reopen(t, l)
		var methods []string
		for _, name := range []string{"idle", "later", "busy", "new"} {
			methods = append(methods, l.UncheckedWipe(named(name)).Method)
		}
		if got := fmt.Sprintf("%q", methods); got != want {
			t.Errorf("%s, the unchecked wipes are %s, want %s", when, got, want)
		}
	}
	keep(0)
	wantMethods("while no record was dropped", `["" "" "Write" ""]`)
	for i := range KeptWipes {
		keep(i)
	}
	wantMethods("once some were", `["Discard" "" "Write" ""]`)
	must(t, l.AddWipe(WipeRecord{ID: "again", Identity: named("idle"), StackChecked: true, Finished: time.Unix(10*oldestKept, 0)}))
	wantMethods("after another wipe", `["" "" "Write" ""]`)
}
