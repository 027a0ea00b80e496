package orders

import (
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// racedGuard guards a stripe of two disks, while someone else writes to the ledger.
type racedGuard struct {
	guard
	t *testing.T
	// onClock runs at the next look at the clock, and onWrite at the next write of a file.
	onClock, onWrite func()
}

func once(hook *func()) {
	if run := *hook; run != nil {
		*hook = nil
		run()
	}
}

func newRacedGuard(t *testing.T) *racedGuard {
	g := &racedGuard{t: t}
	book, err := ledger.Open(t.TempDir(), func(path string, text []byte) error {
		once(&g.onWrite)
		return ledger.WriteDurably(path, text)
	}, slog.New(slog.DiscardHandler))
	testdisk.Must(t, err)
	t.Cleanup(func() { testdisk.Must(t, book.Close()) })
	g.Issuer = New(Options{Ledger: book, Publishing: &sync.Mutex{}, RetiredChanged: func() {}, Now: func() time.Time {
		once(&g.onClock)
		return time.Unix(1e9, 0)
	}})
	g.layout = layout.Status{Stage: layout.Built, Layout: layout.Layout{ID: uuid.UUID{1}, Shape: layout.Shape{Stripe: true}}}
	for i, wwid := range []string{"naa.1", "naa.2"} {
		g.layout.Members = append(g.layout.Members, discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: wwid}}})
		g.edit(i, func(r *ledger.Record) { *r = r.After(usage.ReadInFull) })
	}
	return g
}

func (g *racedGuard) member(i int) ledger.Record { return g.with.Ledger.Lookup(g.layout.Members[i]) }

func (g *racedGuard) edit(member int, change func(*ledger.Record)) {
	record := g.member(member)
	change(&record)
	_, err := g.with.Ledger.Put(record)
	testdisk.Must(g.t, err)
}

func (g *racedGuard) freeFirst() error {
	p := rules.Prepared{Status: g.layout, Members: g.with.Ledger.MembersOf(g.layout.Layout), Records: g.with.Ledger.VolumesOf(g.layout.Layout)}
	disk := g.layout.Members[0]
	_, err := g.Freed(p.TakingApart(layout.CauseClass, rules.Leftover{Empty: true}), prepare.Freed{Member: disk, Found: layout.Whole, Blanked: erasedLabel(disk)})
	return err
}

type erasedLabel discovery.Identity

func (erasedLabel) Report() cleaner.Report         { return cleaner.Report{Level: cleaner.LevelSignatures} }
func (e erasedLabel) Identity() discovery.Identity { return discovery.Identity(e) }
func (erasedLabel) Remains() string                { return "" }
func (erasedLabel) Unchecked() string              { return "" }

// Erasing the label of a retired stripe's disk breaks its seal, which another goroutine records.
func TestAFreedDiskKeepsItsProofWhenItsSealBreaksMeanwhile(t *testing.T) {
	g := newRacedGuard(t)
	g.onClock = func() { g.edit(0, func(r *ledger.Record) { r.Sealed.Left = true }) }
	testdisk.Must(t, g.freeFirst())
	if got := g.member(0).Usage; g.onClock != nil || !got.Is(usage.Residue) {
		t.Errorf("the disk is %s, or nothing raced", got.State())
	}
}

func TestADiskIsNotFreedAsCleanWhenDataIsFoundMeanwhile(t *testing.T) {
	g := newRacedGuard(t)
	g.onClock = func() { g.edit(0, func(r *ledger.Record) { *r = r.After(usage.FoundData) }) }
	if err := g.freeFirst(); !errors.Is(err, layout.ErrVoid) || !g.member(0).Usage.Is(usage.Used) {
		t.Errorf("got %v, and the disk is %s", err, g.member(0).Usage.State())
	}
}

func TestABuildIsVoidWhenADiskItHasTakenChangesWhileItTakesTheNext(t *testing.T) {
	g := newRacedGuard(t)
	intent := rules.Gathering{Disks: []rules.Disk{{Record: g.member(0)}, {Record: g.member(1)}}}.Building()
	g.onWrite = func() {
		g.onWrite = func() { g.edit(0, func(r *ledger.Record) { r.Cordoned = true }) }
	}
	taken, err := g.Taking(intent)
	testdisk.Must(t, err)
	if g.holds(taken) {
		t.Error("the build goes on")
	}
}
