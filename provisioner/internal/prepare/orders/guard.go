package orders

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// readLife is how long a live read counts for work on a layout.
const readLife = 20 * time.Second

// guard is prepare.Guard for one order.
type guard struct {
	*Issuer
	class    string
	layout   layout.Status
	leftover rules.Leftover
	// only is the path of the one volume that is worked on, if the rest may have PVs.
	only marks.Path
	// proven says that more than a sample has shown each of the layout's disks to be clean.
	proven bool
	// readAt is when the PVs were last read live.
	readAt time.Time
}

func (g *guard) MayWrite(ctx context.Context) error {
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
	return g.unclaimed()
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

// change keeps any PV from being published between the check and the write.
func (g *guard) change(id discovery.Identity, edit func(ledger.Record) ledger.Record) error {
	g.with.Publishing.Lock()
	defer g.with.Publishing.Unlock()
	record := g.with.Ledger.Lookup(id)
	if record.PV != (ledger.Link{}) {
		return fmt.Errorf("the PV %s is on its disks", record.PV.Name)
	}
	_, err := g.with.Ledger.Put(edit(record))
	return err
}

func (g *guard) Taking(member discovery.Identity) error {
	return g.change(member, func(r ledger.Record) ledger.Record { return r.After(usage.UsedByHost) })
}

func (g *guard) Made(v layout.Volume, id discovery.Identity, blanked usage.Evidence) error {
	contents, err := g.contentsAfter(blanked, id, usage.New().After(usage.Offered))
	if err != nil {
		return err
	}
	return g.change(id, func(r ledger.Record) ledger.Record {
		// Like any clean volume it is sampled before it is offered, and read if that is too little.
		r = r.Anew(v, contents)
		if g.proven && !g.layout.Encrypt {
			return r.After(usage.ReadInFull)
		}
		return r.After(usage.Sampled)
	})
}

// contentsAfter is the usage of a volume whose labels were erased, or otherwise
// if there is no proof of that.
func (g *guard) contentsAfter(blanked usage.Evidence, id discovery.Identity, otherwise usage.Usage) (usage.Usage, error) {
	if blanked == nil {
		return otherwise, nil
	}
	proof, err := usage.Prove(blanked, id, false, g.with.Now())
	return otherwise.After(usage.WipeBegun).Verified(proof), err
}

func (g *guard) Freed(member discovery.Identity, found layout.Condition, blanked usage.Evidence) error {
	if g.layout.Stage == layout.Planned && (found == layout.Blank || found == layout.Unsure) {
		return nil // nothing was written, so its record is still true
	}
	contents, left := usage.New().After(usage.UsedByHost), ledger.Leftover{StripeOf: g.leftover.StripeOf}
	var err error
	switch {
	case found == layout.Blank && g.leftover.WipeOwed && g.with.Ledger.Lookup(member).Leftover.WipeOwed:
		return nil // an earlier try has erased the label, and noted that
	case found == layout.Blank:
		contents = usage.New().After(usage.Unwatched)
	case found != layout.Whole: // without our label, it may hold someone else's data
	case g.leftover.WipeOwed:
		left.WipeOwed = true
	case g.leftover.Empty:
		contents, err = g.contentsAfter(blanked, member, contents)
		left.Noise = g.leftover.Noise && contents.Clean()
	}
	if err != nil {
		return err
	}
	// The layout's volumes no longer exist, so a retired one must not keep the disk from
	// its next stripe.
	for _, volume := range g.with.Ledger.VolumesOf(g.layout.Layout) {
		if volume.Retired != nil {
			volume.Retired = nil
			if _, err := g.with.Ledger.Put(volume); err != nil {
				return err
			}
		}
	}
	defer g.with.RetiredChanged()
	return g.change(member, func(r ledger.Record) ledger.Record {
		r = r.Anew(layout.Volume{}, contents)
		// What a key protected does not count, once that key is destroyed.
		servedInTheClear := g.layout.Stage == layout.Built && !g.layout.Encrypt
		r.Leftover, r.HeldData = left, !g.layout.Pristine || servedInTheClear || contents.HoldsData()
		return r
	})
}
