// Package orders stands between the decision table and package prepare. It gathers what
// the rules about layouts ask for, turns a decision into an intent, and guards each step
// of that work against the node's PVs and the ledger. It touches no disk.
package orders

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/foreign"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
)

// Layouts is the part of prepare.Manager that is used here. None of it waits for a disk.
type Layouts interface {
	Plan(layout.Layout, layout.Intent) error
	Start(uuid.UUID, layout.Intent, prepare.Guard) error
	Yield(discovery.Identity, layout.Volume) error
	Key(layout.Volume) layout.Key
	KeyFile(layout.Volume) string
}

// Options is what an Issuer is made of.
type Options struct {
	Layouts Layouts
	Ledger  *ledger.Ledger
	PVs     nodeview.PVs
	Foreign *foreign.Finder
	// Publishing is held by whoever reserves a volume for a PV.
	Publishing sync.Locker
	// View is the last scan.
	View     func() *nodeview.View
	Verdict  func(marks.Path) health.Verdict
	NodeName func() string
	Now      func() time.Time
	// Read brings PVs up to date on one name, and Pause reads a class's pause. Both ask the API server.
	Read  func(ctx context.Context, name string) error
	Pause func(ctx context.Context, class string) decide.Pause
	// RetiredChanged is told that a retired volume may have ceased to exist.
	RetiredChanged func()
}

// Issuer gives the orders for one node's layouts. It is safe for concurrent use.
type Issuer struct {
	with Options

	mu      sync.Mutex
	rawSets map[string]rawSet
	// decoded holds the layout that each text of a PV's layout annotation stands for.
	decoded map[string]*layout.Layout
}

// New makes an Issuer.
func New(o Options) *Issuer { return &Issuer{with: o, rawSets: map[string]rawSet{}} }

// Observe describes the prepared volume at a site. For one that has a PV, it leaves out
// what only work on the layout rests on.
func (i *Issuer) Observe(at Site, hasPV bool) rules.Prepared {
	volume, l := at.place().Prepared.Volume, *at.place().Prepared.Status
	class := nodeview.ClassOf(at.View.Config, l.Layout)
	p := rules.Prepared{Volume: volume, Status: l, Wants: class.Prepare.Shape}
	if l.Encrypt && l.Stage == layout.Built {
		p.Key, p.KeyFile = i.with.Layouts.Key(volume), i.with.Layouts.KeyFile(volume)
	}
	if hasPV {
		return p
	}
	p.Records, p.Members = i.with.Ledger.VolumesOf(l.Layout), i.with.Ledger.MembersOf(l.Layout)
	p.PV, p.Rival = i.pvsOn(l.Layout)
	p.ToErase = slices.ContainsFunc(i.with.Ledger.Retired(), func(r ledger.Record) bool { return r.ToErase && l.Overlaps(r.Identity) })
	p.Successor = slices.ContainsFunc(at.View.RawPaths(class), func(path marks.Path) bool {
		disk := i.disk(at, path)
		return disk.Record.Retired == nil && disk.WhyUnfit() == ""
	})
	return p
}

// Issue orders the work that was decided on. It first asks for a new search if the last
// one is too old: that may have been made for a try that failed, or long before the
// layout lost a disk.
func (i *Issuer) Issue(class string, seen decide.Observation, d decide.Decision) error {
	if !i.with.Foreign.Recent(seen.Path) {
		i.with.Foreign.Spend(seen.Path)
		i.with.Foreign.Ask(seen.Path)
		return nil
	}
	p := seen.Prepared
	g := &guard{Issuer: i, class: class, layout: p.Status}
	if d.Action == decide.TakeApart {
		return i.with.Layouts.Start(p.Status.ID, p.TakingApart(p.WhySpent(seen.Now, seen.AbsenceGrace), d.Leftover), g)
	}
	if p.Status.Stage == layout.Built {
		g.only = seen.Path
	}
	// Nothing has watched the volumes of a build that was begun before.
	g.proven = p.Status.Stage == layout.Planned && !slices.ContainsFunc(p.Members, ledger.Record.OnlySampled)
	return i.with.Layouts.Start(p.Status.ID, p.Finishing(), g)
}

// Yield comes before the volume at a place is reserved for a PV. The caller holds Publishing,
// so work that starts later finds that PV in the ledger.
func (i *Issuer) Yield(place nodeview.Place) error {
	err := i.with.Layouts.Yield(place.Volume.Identity, place.Prepared.Volume)
	if errors.Is(err, prepare.ErrInWork) {
		return ledger.ErrChanged
	}
	return err
}
