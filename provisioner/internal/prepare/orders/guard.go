package orders

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
)

// readLife is how long a live read counts for work on a layout.
const readLife = 20 * time.Second

// guard is prepare.Guard for one order.
type guard struct {
	*Issuer
	class  string
	layout layout.Status
	// only is the path of the one volume that is worked on, if the rest may have PVs.
	only marks.Path
	// proven says that more than a sample has shown each of the layout's disks to be clean.
	proven bool
	// readAt is when the PVs were last read live.
	readAt time.Time
}

func (g *guard) MayWrite(ctx context.Context, intent layout.Intent) error {
	pause := g.with.Pause(ctx, g.class)
	if pause.Set() {
		return errors.New(pause.Why)
	}
	if g.with.Now().Sub(g.readAt) > readLife {
		for _, name := range g.pvNames() {
			if err := g.with.Read(ctx, name); err != nil {
				return err
			}
		}
		g.readAt = g.with.Now()
	}
	g.with.Publishing.Lock()
	defer g.with.Publishing.Unlock()
	if !g.holds(intent) {
		return layout.ErrVoid
	}
	return g.unclaimed()
}

// holds needs Publishing to be held, so that no PV is reserved meanwhile.
func (g *guard) holds(intent layout.Intent) bool {
	return rules.Holds(intent, g.with.Ledger.MembersOf(g.layout.Layout), g.with.Ledger.VolumesOf(g.layout.Layout))
}

// pvNames lists the names that an agent gives to PVs on the layout's disks. The watch may
// be behind, and a search leaves out the PVs that have an agent's label.
func (g *guard) pvNames() (names []string) {
	v, node := g.with.View(), g.with.NodeName()
	add := func(entry, class string) {
		names = append(names, marks.Name(entry, node, class), marks.LongName(entry, node, class))
	}
	var paths []marks.Path
	for _, volume := range g.layout.Volumes() {
		paths = append(paths, nodeview.VolumePath(g.layout.Layout, volume))
	}
	for _, member := range g.layout.Members {
		paths = append(paths, v.Overlapping(member)...)
	}
	for _, path := range paths {
		entry := filepath.Base(string(path))
		if g.only == "" || g.only == path || !layout.NamesVolume(entry) {
			add(entry, g.class)
			add(entry, g.layout.Class)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (g *guard) unclaimed() error {
	pv, rival := g.pvsOn(g.layout.Layout)
	own := g.with.PVs.At(g.only)
	if len(own) > 0 {
		pv = own[0].PV.Name
	} else if g.only != "" {
		pv = rival
	}
	if pv != "" {
		return fmt.Errorf("the PV %s is on its disks", pv)
	}
	return nil
}
