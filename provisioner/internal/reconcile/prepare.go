package reconcile

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Layouts is the part of prepare.Workshop that is used here. Only Erase waits for a disk.
type Layouts interface {
	Plan(layout.Layout) error
	Finish(layout.Volume, prepare.Keeper)
	TakeApart(id uuid.UUID, erase bool, keeper prepare.Keeper)
	Erase(context.Context, prepare.Erasure) (usage.Evidence, error)
	Key(layout.Volume) layout.Key
	KeyFile(layout.Volume) string
}

// observePreparation comes after the wipe was observed, so that the key is as a
// finished wipe has left it.
func (s *step) observePreparation() {
	o, prepared := &s.seen, s.place.Prepared
	switch {
	case o.PV == nil && s.place.Raw() && s.place.Refusal == nil:
		o.Raw = s.gather().Raw
	case prepared.IsZero():
		o.Raw.Wanted = o.Class != nil && !o.Class.Prepare.IsZero() && o.Volume.PathState == decide.Here && !layout.NamesVolume(s.place.Name)
	default:
		l := *prepared.Status
		class := ClassOf(s.view.Config, l.Layout)
		o.Prepared = decide.Prepared{Volume: prepared.Volume, Status: l, Wants: class.Prepare.Shape}
		if l.Encrypt && l.Stage == layout.Built {
			o.Prepared.Key, o.Prepared.KeyFile = s.Layouts.Key(prepared.Volume), s.Layouts.KeyFile(prepared.Volume)
		}
		if o.PV == nil {
			o.Prepared.Records = s.recordsOf(l.Layout)
			o.Prepared.PV, o.Prepared.Rival = s.pvsOn(l.Layout)
			o.Prepared.ToErase = slices.ContainsFunc(s.Ledger.Retired(), func(r ledger.Record) bool { return r.ToErase && l.Overlaps(r.Identity) })
			o.Prepared.Successor = slices.ContainsFunc(s.view.rawPaths(class), func(path Path) bool {
				record := s.Ledger.Lookup(s.view.Places[path].Volume.Identity)
				return record.Retired == nil && s.whyUnfit(path, record) == ""
			})
		}
	}
}

func (r *Reconciler) recordsOf(l layout.Layout) []ledger.Record {
	records := make([]ledger.Record, l.Count())
	for _, member := range l.Members {
		for _, record := range r.Ledger.Overlapping(member) {
			if v := record.Prepared; v.Layout == l.ID && v.Number >= 1 && v.Number <= len(records) {
				records[v.Number-1] = record
			}
		}
	}
	return records
}

func volumePath(l layout.Layout, v layout.Volume) Path { return Path(filepath.Join(l.Dir, v.Name())) }

// pvsOn names a PV that has, or is about to have, a part of the layout's disks,
// and one among them that is not a volume of the layout.
func (r *Reconciler) pvsOn(l layout.Layout) (some, rival string) {
	note := func(name string, path Path) {
		if some = name; !slices.ContainsFunc(l.Volumes(), func(v layout.Volume) bool { return path == volumePath(l, v) }) {
			rival = name
		}
	}
	// A closed volume is in no index, and its PV's identity may name none of the disks.
	for _, v := range l.Volumes() {
		path := volumePath(l, v)
		for _, pv := range r.PVs.At(path) {
			note(pv.PV.Name, path)
		}
		for _, name := range r.foreignAt(r.View(), path, discovery.Identity{}) {
			note(name, "")
		}
	}
	for _, member := range l.Members {
		for _, pv := range r.PVs.Overlapping(member) {
			note(pv.PV.Name, marks.PathOf(pv.PV))
		}
		for _, record := range r.Ledger.Overlapping(member) {
			if record.PV.Path != "" {
				note(record.PV.Name, Path(record.PV.Path))
			}
		}
		// PVs are also matched by path, since kubelet mounts by path and upstream's PVs have
		// no identity.
		for _, path := range r.View().index.Overlapping(member) {
			for _, pv := range r.PVs.At(path) {
				note(pv.PV.Name, path)
			}
		}
		for _, name := range r.foreignAt(r.View(), "", member) {
			note(name, "")
		}
	}
	return some, rival
}

// Contested names a PV that has one of the layout's disks as a volume of its own.
func (r *Reconciler) Contested(l layout.Layout) string {
	for _, member := range l.Members {
		for _, pv := range r.PVs.Overlapping(member) {
			if pv.Identity.Matches(member) {
				return pv.PV.Name
			}
		}
	}
	return ""
}

// LayoutsOfPVs lists the layouts that the node's PVs say they are part of. Each scan
// calls it, so it decodes an annotation only once.
func (r *Reconciler) LayoutsOfPVs() (layouts []layout.Layout) {
	seen := map[string]bool{}
	for _, pv := range r.PVs.All() {
		text := pv.PV.Annotations[marks.AnnLayout]
		if text == "" || seen[text] {
			continue
		}
		seen[text] = true
		l := r.decoded.get(text)
		if l == nil {
			l = marks.JSON[*layout.Layout](pv.PV, marks.AnnLayout)
			r.decoded.set(text, l)
		}
		if l != nil {
			layouts = append(layouts, *l)
		}
	}
	r.decoded.keep(seen)
	return layouts
}

// readLife is how long a search or a live read counts for work on a layout.
const readLife = 20 * time.Second

// workOnLayout first asks for a new search if the last one is too old. It may have
// been made for a try that failed, or long before the layout lost a disk.
func (s *step) workOnLayout(d decide.Decision) {
	s.others.mu.Lock()
	searched := s.others.served[s.path]
	s.others.mu.Unlock()
	if s.Now().Sub(searched) >= readLife {
		s.spendSearch(s.path)
		s.askForSearch(s.path)
		return
	}
	p := s.seen.Prepared
	k := &keeper{Reconciler: s.Reconciler, class: s.className(), layout: p.Status, leftover: d.Leftover}
	if d.Action == decide.TakeApart {
		s.Layouts.TakeApart(p.Status.ID, d.Leftover.Erase(), k)
		return
	}
	if p.Status.Stage == layout.Built {
		k.only = s.path
	}
	// Nothing has watched the volumes of a build that was begun before.
	k.proven = p.Status.Stage == layout.Planned && !slices.ContainsFunc(p.Status.Members, func(member discovery.Identity) bool {
		record := s.Ledger.Lookup(member)
		return !record.Usage.Clean() || record.OnlySampled()
	})
	s.Layouts.Finish(p.Volume, k)
}

// keeper is prepare.Keeper for one order.
type keeper struct {
	*Reconciler
	class    string
	layout   layout.Status
	leftover decide.Leftover
	// only is the path of the one volume that is worked on, if the rest may have PVs.
	only Path
	// proven says that more than a sample has shown each of the layout's disks to be clean.
	proven bool
	// readAt is when the PVs were last read live.
	readAt time.Time
}

func (k *keeper) MayWrite(ctx context.Context) error {
	if pause := k.Pauses.Read(ctx, k.class, false); pause.Set() {
		return errors.New(pause.Why)
	}
	if k.Now().Sub(k.readAt) > readLife {
		for _, name := range k.pvNames() {
			if _, err := k.Read(ctx, name); err != nil {
				return err
			}
		}
		k.readAt = k.Now()
	}
	return k.unclaimed()
}

// pvNames lists the names that an agent gives to PVs on the layout's disks. The watch may
// be behind, and a search leaves out the PVs that have an agent's label.
func (k *keeper) pvNames() (names []string) {
	v, node := k.View(), k.node.Load().Name
	add := func(entry, class string) {
		names = append(names, marks.Name(entry, node, class), marks.LongName(entry, node, class))
	}
	var paths []Path
	for _, volume := range k.layout.Volumes() {
		paths = append(paths, volumePath(k.layout.Layout, volume))
	}
	for _, member := range k.layout.Members {
		paths = append(paths, v.index.Overlapping(member)...)
	}
	for _, path := range paths {
		entry := filepath.Base(string(path))
		if k.only == "" || k.only == path || !layout.NamesVolume(entry) {
			add(entry, k.class)
			add(entry, k.layout.Class)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (k *keeper) unclaimed() error {
	pv, rival := k.pvsOn(k.layout.Layout)
	if own := k.PVs.At(k.only); len(own) > 0 {
		pv = own[0].PV.Name
	} else if k.only != "" {
		pv = rival
	}
	if pv != "" {
		return fmt.Errorf("the PV %s is on its disks", pv)
	}
	return nil
}

// change keeps any PV from being published between the check and the write.
func (k *keeper) change(id discovery.Identity, edit func(ledger.Record) ledger.Record) error {
	k.publishing.Lock()
	defer k.publishing.Unlock()
	record := k.Ledger.Lookup(id)
	if record.PV != (ledger.Link{}) {
		return fmt.Errorf("the PV %s is on its disks", record.PV.Name)
	}
	_, err := k.Ledger.Put(edit(record))
	return err
}

func (k *keeper) Taking(member discovery.Identity) error {
	return k.change(member, func(r ledger.Record) ledger.Record { return r.After(usage.UsedByHost) })
}

func (k *keeper) Made(v layout.Volume, id discovery.Identity, blanked usage.Evidence) error {
	contents, err := k.contentsAfter(blanked, id, usage.New().After(usage.Offered))
	if err != nil {
		return err
	}
	return k.change(id, func(r ledger.Record) ledger.Record {
		// Like any clean volume it is sampled before it is offered, and read if that is too little.
		if r = r.Anew(v, contents); k.proven && !k.layout.Encrypt {
			return r.After(usage.ReadInFull)
		}
		return r.After(usage.Sampled)
	})
}

// contentsAfter is the usage of a volume whose labels were erased, or otherwise
// if there is no proof of that.
func (k *keeper) contentsAfter(blanked usage.Evidence, id discovery.Identity, otherwise usage.Usage) (usage.Usage, error) {
	if blanked == nil {
		return otherwise, nil
	}
	proof, err := usage.Prove(blanked, id, false, k.Now())
	return otherwise.After(usage.WipeBegun).Verified(proof), err
}

func (k *keeper) Freed(member discovery.Identity, found layout.Condition, blanked usage.Evidence) error {
	if k.layout.Stage == layout.Planned && (found == layout.Blank || found == layout.Unsure) {
		return nil // nothing was written, so its record is still true
	}
	contents, salvage := usage.New().After(usage.UsedByHost), ledger.Leftover{StripeOf: k.leftover.StripeOf}
	var err error
	switch {
	case found == layout.Blank && k.leftover.WipeOwed && k.Ledger.Lookup(member).Leftover.WipeOwed:
		return nil // an earlier try has erased the label, and noted that
	case found == layout.Blank:
		contents = usage.New().After(usage.Unwatched)
	case found != layout.Whole: // without our label, it may hold someone else's data
	case k.leftover.WipeOwed:
		salvage.WipeOwed = true
	case k.leftover.Empty:
		contents, err = k.contentsAfter(blanked, member, contents)
		salvage.Noise = k.leftover.Noise && contents.Clean()
	}
	if err != nil {
		return err
	}
	// The layout's volumes no longer exist, so a retired one must not keep the disk from
	// its next stripe.
	for _, volume := range k.recordsOf(k.layout.Layout) {
		if volume.Retired != nil {
			volume.Retired = nil
			if _, err := k.Ledger.Put(volume); err != nil {
				return err
			}
		}
	}
	defer k.RetiredChanged()
	return k.change(member, func(r ledger.Record) ledger.Record {
		r = r.Anew(layout.Volume{}, contents)
		// What a key protected does not count, once that key is destroyed.
		servedInTheClear := k.layout.Stage == layout.Built && !k.layout.Encrypt
		r.Leftover, r.HeldData = salvage, !k.layout.Pristine || servedInTheClear || contents.HoldsData()
		return r
	})
}
