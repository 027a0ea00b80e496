package ledger

import (
	"testing"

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
	l = reopen(t, l)
	for _, id := range []discovery.Identity{before, after} {
		if history, _ := l.History(id.Disk); l.Lookup(id).ID != "b" || history.KernelErrors != 2 {
			t.Errorf("%s has the record %s, and %d kernel errors", id, l.Lookup(id).ID, history.KernelErrors)
		}
	}

	// Between two PVs, the other record must not hold a volume that was just wiped.
	_, err = l.Change("a", func(r Record) (Record, error) { r.NewestPV = 1; return r, nil })
	if must(t, err); l.Lookup(before).ID != "a" {
		t.Error("the record that last had a PV is passed over")
	}
}
