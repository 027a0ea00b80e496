package prepare

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"testing"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
)

func TestAKeyIsKeptDestroyedOrMissing(t *testing.T) {
	k, v := &keyring{dir: t.TempDir() + "/keys"}, layout.Volume{Layout: uuid.New(), Number: 1}
	want := func(step string, err error, state layout.Key) {
		t.Helper()
		if got := k.state(v); err != nil || got != state {
			t.Fatalf("after %s the key is %s (%v), want %s", step, got, err, state)
		}
	}
	want("a draft", k.draft(v), layout.KeyMissing)
	want("the commit", k.commit(v), layout.KeyKept)
	first, err := os.ReadFile(k.path(v, kept))
	testdisk.Must(t, err)
	if info, _ := os.Stat(k.path(v, kept)); len(first) != keyBytes || info.Mode().Perm() != 0o600 {
		t.Errorf("the key has %d bytes and the mode %s", len(first), info.Mode())
	}

	// A second name for the file shows that its bytes go, and not only its name.
	witness := k.dir + "/../witness"
	testdisk.Must(t, os.Link(k.path(v, kept), witness))
	want("its destruction", k.destroy(v), layout.KeyDestroyed)
	if left, _ := os.ReadFile(witness); len(left) > 0 {
		t.Errorf("the file still has %d bytes", len(left))
	}
	want("a crash before the commit", k.draft(v), layout.KeyDestroyed)
	want("a second destruction", k.destroy(v), layout.KeyDestroyed)
	want("the next commit", errors.Join(k.draft(v), k.commit(v)), layout.KeyKept)
	if second, _ := os.ReadFile(k.path(v, kept)); bytes.Equal(first, second) {
		t.Error("two tenancies have one key")
	}
	want("an old backup is copied over it", os.WriteFile(k.path(v, destroyed), nil, 0o600), layout.KeyKept)
	want("it is emptied", os.Truncate(k.path(v, kept), 0), layout.KeyMissing)
}

func example() stored {
	member := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}
	return stored{Stage: layout.Built, Layout: layout.Layout{
		ID: uuid.UUID{1}, Dir: "/mnt", Shape: layout.Shape{Partitions: 2}, Members: []discovery.Identity{member}, PriorContents: layout.Zeros,
	}}
}

func TestLayoutsOutliveTheProcessAndShareNoDisk(t *testing.T) {
	o := Options{StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler), Changed: func() {}}
	open := func() *Manager {
		m, err := Open(o)
		testdisk.Must(t, err)
		return m
	}
	first, twin := example().Layout, example().Layout
	twin.ID = uuid.New()
	testdisk.Must(t, open().Plan(first, layout.Intent{Work: layout.Build}))
	m := open()
	if err := m.Plan(twin, layout.Intent{Work: layout.Build}); !errors.Is(err, ErrTaken) {
		t.Errorf("a second plan for the disk gives %v", err)
	}
	m.Recall(first)
	m.Recall(twin)
	if len(m.layouts) != 1 || m.layouts[first.ID].Stage != layout.Built {
		t.Errorf("after two PVs have had their say there are %d layouts, the first %+v", len(m.layouts), m.layouts[first.ID])
	}
	m.layouts[first.ID].found = layout.Foreign
	m.Recall(twin)
	if m.Recall(first); len(m.layouts) != 1 || m.layouts[twin.ID] == nil {
		t.Errorf("a layout that is not on its disk keeps out the one that is: %v", m.layouts)
	}
	testdisk.Must(t, os.WriteFile(m.store.path(first.ID), []byte(`{"format": 1, "data": {`), 0o600))
	if len(open().layouts) != 0 {
		t.Error("a damaged file gives a layout")
	}
	groundless := example()
	groundless.PriorContents = ""
	if testdisk.Must(t, m.store.put(groundless)); len(open().layouts) != 0 {
		t.Error("a layout that does not say what its disks held is taken for one on clean disks")
	}
	testdisk.Must(t, os.WriteFile(m.store.path(first.ID), []byte(`{"format": 2, "data": 7}`), 0o600))
	if _, err := Open(o); !errors.Is(err, statefile.ErrNewerFormat) {
		t.Errorf("a newer file gives %v", err)
	}
}

func FuzzLayoutFile(f *testing.F) {
	dir := store(f.TempDir())
	testdisk.Must(f, dir.put(example()))
	text, err := os.ReadFile(dir.path(example().ID))
	testdisk.Must(f, err)
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := statefile.Decode[stored](text, format)
		if err != nil || file.Data.validate() != nil {
			return
		}
		for _, v := range file.Data.Volumes() {
			if !layout.NamesVolume(v.Name()) || v.Number > layout.MaxPartitions {
				t.Errorf("the file gives the volume %q", v.Name())
			}
		}
	})
}
