package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

var (
	diskID    = discovery.DiskID{WWID: "naa.1", Serial: "S1"}
	wholeDisk = discovery.Identity{Region: discovery.Region{Disk: diskID}}
	partition = discovery.Identity{Region: discovery.Region{Disk: diskID, Partition: discovery.Extent{Start: 1 << 20, Size: 1 << 20}}}
	quiet     = slog.New(slog.DiscardHandler)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, write WriteFunc) *Ledger {
	t.Helper()
	l, err := Open(dir, write, quiet)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func reopen(t *testing.T, l *Ledger) *Ledger {
	t.Helper()
	must(t, l.Close())
	return open(t, l.dir, l.write)
}

func put(t *testing.T, l *Ledger, id discovery.Identity, state usage.State) Record {
	t.Helper()
	record := l.Lookup(id)
	record.Usage = known(t, state)
	record, err := l.Put(record)
	must(t, err)
	return record
}

func TestWhatWasStoredOutlastsARestart(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	stored := put(t, l, wholeDisk, usage.Used)
	must(t, l.SaveHistory(diskID, health.History{KernelErrors: 3}))
	l = reopen(t, l)
	if got := l.Lookup(wholeDisk); !got.Equal(stored) {
		t.Errorf("got %+v, want %+v", got, stored)
	}
	if history, _ := l.History(diskID); history.KernelErrors != 3 {
		t.Errorf("the history is %+v", history)
	}
	// A newer kernel may show one more identifier.
	richer := wholeDisk
	richer.Disk.NGUID = "0123"
	if got := l.Lookup(richer); got.ID != stored.ID {
		t.Errorf("the same disk got the record %+v", got)
	}
}

func TestAPartitionOfAUsedDiskIsUsed(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	if got := l.Lookup(partition); got.Usage.State() != usage.Unconfirmed || !got.Usage.NeverOffered() {
		t.Errorf("a stranger is %+v", got)
	}
	put(t, l, wholeDisk, usage.Used)
	if got := l.Lookup(partition); got.Usage.State() != usage.Used || got.Usage.NeverOffered() {
		t.Errorf("the partition is %+v", got)
	}
}

func TestAStaleRecordIsNotStored(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	stale := put(t, l, wholeDisk, usage.Clean)
	put(t, l, wholeDisk, usage.Used)
	if _, err := l.Put(stale); !errors.Is(err, ErrChanged) || l.Lookup(wholeDisk).Usage.State() != usage.Used {
		t.Errorf("got %v and %+v", err, l.Lookup(wholeDisk))
	}
}

func TestAFailedWriteChangesNothingAndIsToldUntilMended(t *testing.T) {
	var fault error
	l := open(t, t.TempDir(), func(path string, text []byte) error {
		if fault != nil && len(text) > 0 { // a full filesystem still takes an empty file
			return fault
		}
		return WriteDurably(path, text)
	})
	record := put(t, l, wholeDisk, usage.Used)
	record.Usage, fault = known(t, usage.Clean), syscall.ENOSPC
	if _, err := l.Put(record); !errors.Is(err, fault) || !errors.Is(l.Fault(), fault) || l.Lookup(wholeDisk).Usage.State() != usage.Used {
		t.Errorf("got %v, the fault %v and %+v", err, l.Fault(), l.Lookup(wholeDisk))
	}
	if l.Retry(); !errors.Is(l.Fault(), fault) {
		t.Errorf("while there is still no room, a retry leaves the fault %v", l.Fault())
	}
	fault = nil
	l.Retry()
	must(t, l.Fault())
}

func TestASecondAgentIsKeptOut(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	if _, err := Open(l.dir, WriteDurably, quiet); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v", err)
	}
}

func TestADamagedRecordIsSetAsideAndCountsAsUsed(t *testing.T) {
	for name, damage := range map[string]func(string) string{
		"empty":            func(string) string { return "" },
		"cut short":        func(text string) string { return text[:len(text)/2] },
		"zeros":            func(text string) string { return strings.Repeat("\x00", len(text)) },
		"no data":          func(string) string { return `{"format": 1}` },
		"an unknown usage": func(text string) string { return strings.Replace(text, "Clean", "Cleam", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			l := open(t, t.TempDir(), WriteDurably)
			record := put(t, l, wholeDisk, usage.Clean)
			path := filepath.Join(l.dir, volumesDir, string(record.ID)+".json")
			must(t, os.WriteFile(path, []byte(damage(string(encode(record)))), 0o600))
			for range 2 {
				if l = reopen(t, l); l.Lookup(wholeDisk).Usage.State() != usage.Used {
					t.Errorf("got %+v", l.Lookup(wholeDisk))
				}
			}
			_, err := os.Stat(path + damagedSuffix)
			must(t, err)
			unclaimed := l.Unclaimed()
			if put(t, l, wholeDisk, usage.Used); unclaimed != path+damagedSuffix || l.Unclaimed() != "" {
				t.Errorf("unclaimed are %q before the volume has a new record, and %q after", unclaimed, l.Unclaimed())
			}
		})
	}
}

func TestANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	must(t, l.Close())
	path := filepath.Join(l.dir, volumesDir, "a.json")
	must(t, os.WriteFile(path, []byte(`{"format": 4, "data": []}`), 0o600))
	if _, err := Open(l.dir, WriteDurably, quiet); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
	_, err := os.Stat(path)
	must(t, err)
}

func TestTheOldestWipeRecordsGoFirst(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	for i := range KeptWipes + 1 {
		old := encode(WipeRecord{ID: marks.WipeID(fmt.Sprint(i))})
		must(t, os.WriteFile(filepath.Join(l.dir, wipesDir, fmt.Sprintf("1999%04d.json", i)), old, 0o600))
	}
	must(t, l.AddWipe(WipeRecord{ID: "new", Finished: time.Now()}))
	records, err := ReadWipes(l.dir)
	if must(t, err); len(records) != KeptWipes || records[0].ID != "2" || records[KeptWipes-1].ID != "new" {
		t.Errorf("%d records are kept, from %s on", len(records), records[0].ID)
	}
}

func TestNothingIsBindableAfterItsPVVanished(t *testing.T) {
	for _, state := range []usage.State{usage.Unconfirmed, usage.Clean, usage.Residue, usage.Accepted, usage.Used, usage.PartlyWiped} {
		for _, stage := range []Stage{Creating, Live, Leaving} {
			if got := (Record{Usage: known(t, state), PV: Link{Stage: stage}}).Vanished().Usage; !got.HoldsData() && !got.Is(usage.Unconfirmed) {
				t.Errorf("%s at %s became %s", state, stage, got.State())
			}
		}
	}
}

func known(t *testing.T, state usage.State) usage.Usage {
	t.Helper()
	u, err := usage.Stored{Usage: state}.Load()
	must(t, err)
	return u
}

// A file is refused, or else survives being written again.
func FuzzDecode(f *testing.F) {
	f.Add(encode(Record{ID: "id", Identity: partition, Usage: usage.New(), Retired: &marks.Retired{}, Wipe: Wipe{Attempts: 1}}))
	f.Add([]byte(`{"format": 3}`))
	f.Add(encode(diskRecord{Disk: diskID}))
	f.Add(encode(WipeRecord{Identity: partition}))
	f.Add(encode(outgoing{}))
	f.Fuzz(func(t *testing.T, text []byte) {
		refusedOrKept[Record](t, text)
		refusedOrKept[diskRecord](t, text)
		refusedOrKept[WipeRecord](t, text)
		refusedOrKept[outgoing](t, text)
		if file, err := decode[Record](text); err == nil {
			if migrated := file.Data.migrated(nil, false); migrated.Usage != file.Data.Usage || migrated.Usage.HoldsData() && migrated.Erased {
				t.Errorf("a migration turns %+v into %+v", *file.Data, migrated)
			}
		}
	})
}

func refusedOrKept[D document](t *testing.T, text []byte) {
	file, err := decode[D](text)
	if err != nil {
		if !errors.Is(err, errDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Errorf("an error of no known kind: %v", err)
		}
		return
	}
	record := *file.Data
	again, err := decode[D](encode(record))
	if must(t, err); string(encode(*again.Data)) != string(encode(record)) {
		t.Errorf("%s became %s", encode(record), encode(*again.Data))
	}
}

func TestAVolumesRecordKeepsAReleaseWithoutDoorsFromStarting(t *testing.T) {
	if text := encode(Record{Usage: usage.New()}); !bytes.Contains(text, []byte(`"format": 3`)) {
		t.Errorf("a record is written as %s", text)
	}
}

func TestRepairBringsBackNoDiskRecordThatWasTakenBack(t *testing.T) {
	meanwhile := func(string) {}
	l := open(t, t.TempDir(), func(path string, text []byte) error {
		meanwhile(path)
		return WriteDurably(path, text)
	})
	var first, second diskrecord.Spec
	first.Volume.UID, second.Volume.UID = "a", "b"
	must(t, errors.Join(l.Post(first), l.Post(second), os.RemoveAll(filepath.Join(l.dir, outboxDir))))
	meanwhile = func(path string) {
		for _, uid := range []types.UID{"a", "b"} {
			if !strings.Contains(path, string(outboxID(uid))) {
				must(t, l.Unpost(uid))
			}
		}
		meanwhile = func(string) {}
	}
	must(t, l.Repair())
	if kept := reopen(t, l).Outbox(); len(kept) != 1 {
		t.Errorf("after a restart the outbox has %d records, want the one that was not taken back", len(kept))
	}
}

func TestACopyChangesNothingInTheDirectory(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	put(t, l, wholeDisk, usage.Used)
	damaged := filepath.Join(l.dir, volumesDir, "x.json")
	must(t, os.WriteFile(damaged, []byte("{"), 0o600))
	copied, err := Copy(l.dir, quiet)
	must(t, err)
	put(t, copied, wholeDisk, usage.Clean)
	must(t, copied.SaveHistory(diskID, health.History{KernelErrors: 3}))
	must(t, os.Remove(damaged)) // it was not set aside
	l = reopen(t, l)
	if _, saved := l.History(diskID); saved || !l.Lookup(wholeDisk).Usage.Is(usage.Used) {
		t.Errorf("the directory has the record %+v, and a history: %t", l.Lookup(wholeDisk), saved)
	}
}

func TestAFaultLastsUntilARemovedDirectoryIsFilledAgain(t *testing.T) {
	dir, refusals := filepath.Join(t.TempDir(), "state"), 0
	l := open(t, dir, func(path string, text []byte) error {
		if refusals--; refusals >= 0 {
			return syscall.ENOSPC
		}
		return WriteDurably(path, text)
	})
	put(t, l, wholeDisk, usage.Used)
	must(t, l.Post(diskrecord.Spec{}))
	must(t, os.RemoveAll(dir))
	if refusals = 1; !errors.Is(l.Repair(), syscall.ENOSPC) || !errors.Is(l.Fault(), syscall.ENOSPC) {
		t.Fatalf("after one write of two has failed, the fault is %v", l.Fault())
	}
	l.Retry()
	if files, err := jsonFiles(filepath.Join(dir, volumesDir)); len(files) != 1 || err != nil || l.Fault() != nil {
		t.Errorf("the directory has %v (%v), and the fault is %v", files, err, l.Fault())
	}
}

func TestNothingIsWrittenOnceAnotherAgentHasHadTheDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	l := open(t, dir, WriteDurably)
	record := put(t, l, wholeDisk, usage.Clean)
	must(t, os.RemoveAll(dir))
	other, err := Open(dir, WriteDurably, l.log)
	must(t, err)
	put(t, other, wholeDisk, usage.Used)
	if err := l.Repair(); !errors.Is(err, ErrLocked) {
		t.Errorf("the repair gives %v", err)
	}
	must(t, other.Close())
	l.Retry()
	record.Cordoned = true
	if _, err := l.Put(record); !errors.Is(err, ErrLocked) || !strings.Contains(fmt.Sprint(l.Fault()), "restart") {
		t.Errorf("a write gives %v, and the fault is %v", err, l.Fault())
	}
	must(t, l.Close())
	if got := open(t, dir, WriteDurably).Lookup(wholeDisk); got.Usage.State() != usage.Used {
		t.Errorf("the other agent's record has become %+v", got)
	}
}

// A plan works on a copy, and must not hold a volume that the agent would wipe.
func TestACopyCountsTheSameDamagedFilesAsTheLedger(t *testing.T) {
	for folder, holds := range map[string]bool{volumesDir: true, disksDir: false} {
		l := open(t, t.TempDir(), WriteDurably)
		must(t, os.WriteFile(filepath.Join(l.dir, folder, "0123.json"), nil, 0o600))
		copied, err := Copy(l.dir, quiet)
		must(t, err)
		if planned, live := copied.Unclaimed() != "", reopen(t, l).Unclaimed() != ""; planned != holds || live != holds {
			t.Errorf("a damaged file in %s holds existing data in a plan: %t, and in the agent: %t", folder, planned, live)
		}
	}
}

func TestAWipeNeitherListsNorReadsTheRecordsOfOthersAgain(t *testing.T) {
	l := open(t, t.TempDir(), func(path string, text []byte) error { return os.WriteFile(path, text, 0o600) })
	began, added := time.Now(), 0
	wipe := func(id discovery.Identity) {
		added++
		must(t, l.AddWipe(WipeRecord{ID: marks.WipeID(fmt.Sprint(added)), Identity: id, Finished: began.Add(time.Duration(added) * time.Second)}))
	}
	wipe(wholeDisk)
	// Each name that is listed, and each file that is read, is allocated.
	work := func() float64 {
		return testing.AllocsPerRun(5, func() {
			wipe(partition)
			if last, _ := l.LastWipe(wholeDisk); last.ID != "1" {
				t.Fatalf("the last wipe of the disk is %q", last.ID)
			}
		})
	}
	amongFew := work()
	for range 500 {
		wipe(partition)
	}
	if amongMany := work(); amongMany > amongFew+100 {
		t.Errorf("a wipe takes %v allocations among few records, and %v among 500", amongFew, amongMany)
	}
}

func TestACordonsReasonIsCutShort(t *testing.T) {
	pv, long := new(corev1.PersistentVolume), strings.Repeat("<é", 60_000)
	pv.Annotations = map[string]string{marks.AnnCordon: long, marks.AnnCordonScope: long}
	record := Record{Usage: usage.New(), Cordon: CordonOf(pv)}.Finding(long)
	if size := len(encode(record)); size > 16<<10 || !record.Cordoned || !strings.HasPrefix(record.CordonReason, "<é<é") {
		t.Errorf("the file has %d bytes, and the reason begins %.10q", size, record.CordonReason)
	}
}

func TestWhateverIsWrittenIsReadAgain(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	record := put(t, l, wholeDisk, usage.Used)
	record.Owner = strings.Repeat("<", 256<<10) // Kubernetes does not check the name in a claimRef
	stored, err := l.Put(record)
	must(t, err)
	stored.Owner = strings.Repeat("<", 3<<20)
	if _, err := l.Put(stored); err == nil || l.Fault() != nil {
		t.Errorf("a record that is too large gives %v, and the whole ledger has the fault %v", err, l.Fault())
	}
	if got := reopen(t, l).Lookup(wholeDisk); got.Owner != record.Owner {
		t.Errorf("an owner of %d bytes is read, want %d", len(got.Owner), len(record.Owner))
	}
}

func TestARepairBringsOldFilesToTheNewestFormat(t *testing.T) {
	l := open(t, t.TempDir(), WriteDurably)
	record := put(t, l, wholeDisk, usage.Used)
	path := filepath.Join(l.dir, volumesDir, string(record.ID)+".json")
	must(t, WriteDurably(path, statefile.Encode(2, record)))
	must(t, reopen(t, l).Repair())
	file, err := readEnvelope[Record](path)
	if must(t, err); file.Format != Format {
		t.Errorf("it has format %d, so every start reads all wipe records", file.Format)
	}
}
