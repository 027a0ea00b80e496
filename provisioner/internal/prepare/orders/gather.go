package orders

import (
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
)

// Site is the entry that a pass is about, in the scan that the pass goes by.
type Site struct {
	View *nodeview.View
	Path marks.Path
	// Foreseeing is set for a forecast, in which checks and short waits count as over.
	Foreseeing bool
}

func (s Site) place() nodeview.Place { return s.View.Places[s.Path] }

// Raw says what keeps the disk at a site from being prepared.
func (i *Issuer) Raw(at Site) rules.Raw { return i.gather(at).RawOf(at.Path) }

// gather finds the disks that would make a layout with the site's own.
func (i *Issuer) gather(at Site) rules.Gathering {
	class := at.place().Class
	g := rules.Gathering{Wants: class.Prepare}
	if !class.Prepare.Stripe {
		g.Disks = []rules.Disk{i.disk(at, at.Path)}
		return g
	}
	for _, path := range at.View.RawPaths(class) {
		disk := i.disk(at, path)
		if path == at.Path || !disk.LeftOut() {
			g.Disks = append(g.Disks, disk)
		}
	}
	g.Striped = slices.ContainsFunc(at.View.Layouts, func(l layout.Status) bool {
		return l.Stripe && l.OnNode() && nodeview.ClassOf(at.View.Config, l.Layout) == class
	})
	g.Settled = at.Foreseeing || i.with.Now().Sub(i.rawSince(class.Name)) >= rules.StripeSettle
	return g
}

func (i *Issuer) disk(at Site, path marks.Path) rules.Disk {
	volume, verdict := at.View.Places[path].Volume, i.with.Verdict(path)
	d := rules.Disk{
		Path: path, Size: volume.Size, Record: i.with.Ledger.Lookup(volume.Identity), Presumed: at.Foreseeing,
		Probed: verdict.Probed, Failed: verdict.State == health.Failed, InUse: len(volume.Holders) > 0,
	}
	d.Taken = at.outranks(path) || len(i.with.Foreign.At(at.View, path, d.Record.Identity)) > 0
	pvs := i.with.PVs.Overlapping(d.Record.Identity)
	if len(pvs) > 0 {
		d.PV = pvs[0].PV.Name
	}
	return d
}

// outranks reports whether the site, or any better entry, leads to the same bytes as path.
func (s Site) outranks(path marks.Path) bool {
	twins := s.View.Contenders(path, func(marks.Path) bool { return true }, func(discovery.Identity) bool { return false })
	return slices.ContainsFunc(twins, func(e decide.Entry) bool { return e.Path == s.Path }) || decide.BestEntry(twins).Path != path
}

// rawSet is a class's disks that are yet to be prepared.
type rawSet struct {
	paths []marks.Path
	since time.Time
}

func (i *Issuer) rawSince(class string) time.Time {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.rawSets[class].since
}

// TimeRawSets comes before the view is shown to any pass.
func (i *Issuer) TimeRawSets(v *nodeview.View) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for name, class := range v.Config.Classes {
		if !class.Prepare.Stripe {
			delete(i.rawSets, name)
			continue
		}
		paths := v.RawPaths(class)
		if !slices.Equal(paths, i.rawSets[name].paths) {
			i.rawSets[name] = rawSet{paths, i.with.Now()}
		}
	}
}

// Plan stores the layout that the site's disk is to be part of, with the intent to build it.
// Its first volume's passes do that.
func (i *Issuer) Plan(at Site) error {
	i.with.Publishing.Lock()
	defer i.with.Publishing.Unlock()
	g, class := i.gather(at), at.place().Class
	if g.RawOf(at.Path).Awaits != "" {
		return ledger.ErrChanged
	}
	l := layout.Layout{ID: uuid.New(), Class: class.Name, Dir: class.HostDir, Shape: class.Prepare.Shape}
	l.PriorContents, l.Pristine = g.Past()
	for _, disk := range g.Disks {
		place := at.View.Places[disk.Path]
		if !i.with.View().Places[disk.Path].Same(place) || disk.WhyUnfit() != "" {
			return ledger.ErrChanged
		}
		l.Members = append(l.Members, place.Volume.Identity)
	}
	if err := i.with.Layouts.Plan(l, g.Building()); !errors.Is(err, prepare.ErrTaken) {
		return err
	}
	return nil // the next scan shows whose they are
}
