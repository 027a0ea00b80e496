package prepare

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"reflect"
	"testing"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// keyed is a built, encrypted layout whose disk has its label, and that a scan has seen.
func keyed(t *testing.T) (*bench, layout.Intent) {
	b := newBench(t, encrypted, layout.Built)
	labelled(b)
	testdisk.Must(t, errors.Join(b.keys.draft(b.volume), b.keys.commit(b.volume), b.intend(b.state, nil)))
	b.state.condition = layout.Whole
	return b, layout.Intent{Work: layout.TakeApart, Ending: layout.Ending{Stage: layout.Built, Condition: layout.Whole, Keys: []layout.Key{layout.KeyKept}, Erase: true}}
}

// begun starts an intent, and gives the job that is yet to run, or nil.
func (b *bench) begun(intent layout.Intent) (work func(context.Context)) {
	b.Go = func(job func(context.Context)) { work = job }
	testdisk.Must(b.t, b.Start(b.ID, intent, b))
	return work
}

func (b *bench) storedIntent() *layout.Intent {
	file, err := read(b.store.path(b.ID))
	testdisk.Must(b.t, err)
	return file.Intent
}

func TestNoWorkBeginsOnAScanThatIsOvertaken(t *testing.T) {
	for name, stale := range map[string]func(*bench, *layout.Intent){
		"it was only planned":       func(_ *bench, i *layout.Intent) { i.Ending.Stage = layout.Planned },
		"its key was destroyed":     func(_ *bench, i *layout.Intent) { i.Ending.Keys[0] = layout.KeyDestroyed },
		"its disk is now another's": func(b *bench, _ *layout.Intent) { b.state.found = layout.Foreign },
		"it was due a key":          func(_ *bench, i *layout.Intent) { *i = layout.Intent{Work: layout.Rekey, Volume: 1} },
		"it was half built":         func(_ *bench, i *layout.Intent) { *i = layout.Intent{Work: layout.Build} },
	} {
		b, intent := keyed(t)
		stale(b, &intent)
		if b.begun(intent) != nil || b.storedIntent() != nil {
			t.Errorf("%s, and the work begins", name)
		}
	}
}

func TestNothingIsDestroyedUnlessTheIntentIsStoredAndHolds(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*bench)
		destroyed bool
	}{
		"nothing happens":      {func(*bench) {}, true},
		"its facts change":     {func(b *bench) { b.refusal = layout.ErrVoid }, false},
		"its file is restored": {func(b *bench) { testdisk.Must(t, b.store.put(stored{Layout: b.Layout, Stage: layout.Built})) }, false},
	} {
		b, intent := keyed(t)
		before, work := b.disk.Contents(t), b.begun(intent)
		if !intent.Equal(b.storedIntent()) {
			t.Fatalf("%s: the work has begun, and its file has %+v", name, b.storedIntent())
		}
		c.meanwhile(b)
		work(t.Context())
		written, keyless := !bytes.Equal(before, b.disk.Contents(t)), b.Key(b.volume) != layout.KeyKept
		if written != c.destroyed || keyless != c.destroyed || !c.destroyed && b.storedIntent() != nil {
			t.Errorf("%s: written is %t and keyless is %t, after: %v", name, written, keyless, b.state.failure)
		}
	}
}

func TestAPVWaitsForRunningWorkAndVoidsWhatACrashHasLeft(t *testing.T) {
	b, intent := keyed(t)
	b.begun(intent)
	if err := b.Yield(discovery.Identity{}, b.volume); !errors.Is(err, ErrInWork) {
		t.Errorf("a PV for a volume that is being taken apart gives %v", err)
	}
	restarted, err := Open(b.Options)
	testdisk.Must(t, err)
	if err := restarted.Yield(discovery.Identity{}, b.volume); err != nil || b.storedIntent() != nil {
		t.Errorf("after a restart it gives %v, and leaves %+v", err, b.storedIntent())
	}
	if err := restarted.Yield(b.device.Identity(), layout.Volume{}); !errors.Is(err, ErrInWork) {
		t.Errorf("a PV for the layout's own disk gives %v", err)
	}
	if err := restarted.Yield(discovery.Identity{}, layout.Volume{Layout: uuid.New(), Number: 1}); !errors.Is(err, ErrInWork) {
		t.Errorf("a PV for a volume of a layout that is gone gives %v", err)
	}
}

func TestABuildFindsItsIntentAfterARestart(t *testing.T) {
	b := newBench(t, encrypted, layout.Building)
	b.order(layout.Intent{Work: layout.Build, Cause: layout.CauseClass, Contents: "Clean", Facts: []layout.Fact{{Record: "a", Stamp: 1<<62 + 1, Usage: "Used"}}})
	restarted, err := Open(b.Options)
	testdisk.Must(t, err)
	if now := restarted.current(restarted.layouts[b.ID]); !b.intent.Fits(now) {
		t.Errorf("it finds %+v", now.Intent)
	}
}

func TestAFileOfTheFirstFormatOpensWhole(t *testing.T) {
	const id = "0f0e0d0c-0b0a-4908-8706-050403020100"
	dir := store(t.TempDir())
	text := `{"format": 1, "data": {"id": "` + id + `", "class": "fast", "dir": "/mnt/fast", "partitions": 2, "encrypt": true,
		"members": [{"disk": {"wwid": "naa.1"}}], "ground": "Noise", "pristine": true, "partitionBytes": 4194304, "stage": "Built"}}`
	testdisk.Must(t, os.WriteFile(dir.path(uuid.MustParse(id)), []byte(text), 0o600))
	want := stored{Stage: layout.Built, Layout: layout.Layout{
		ID: uuid.MustParse(id), Class: "fast", Dir: "/mnt/fast", Shape: layout.Shape{Partitions: 2, Encrypt: true}, PriorContents: layout.Noise,
		Members: []discovery.Identity{{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}}, Pristine: true, PartitionBytes: 4 << 20,
	}}
	if all, err := dir.load(slog.New(slog.DiscardHandler)); err != nil || !reflect.DeepEqual(all, []stored{want}) {
		t.Errorf("it gives %+v, %v", all, err)
	}
}
