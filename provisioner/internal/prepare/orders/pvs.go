package orders

import (
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

// pvsOn names a PV that has, or is about to have, a part of the layout's disks,
// and one among them that is not a volume of the layout.
func (i *Issuer) pvsOn(l layout.Layout) (some, rival string) {
	note := func(name string, path marks.Path) {
		some = name
		if !slices.ContainsFunc(l.Volumes(), func(v layout.Volume) bool { return path == nodeview.VolumePath(l, v) }) {
			rival = name
		}
	}
	// A closed volume is in no index, and its PV's identity may name none of the disks.
	for _, v := range l.Volumes() {
		path := nodeview.VolumePath(l, v)
		for _, pv := range i.with.PVs.At(path) {
			note(pv.PV.Name, path)
		}
		for _, name := range i.with.Foreign.At(i.with.View(), path, discovery.Identity{}) {
			note(name, "")
		}
	}
	for _, member := range l.Members {
		for _, pv := range i.with.PVs.Overlapping(member) {
			note(pv.PV.Name, marks.PathOf(pv.PV))
		}
		for _, record := range i.with.Ledger.Overlapping(member) {
			if record.PV.Path != "" {
				note(record.PV.Name, marks.Path(record.PV.Path))
			}
		}
		// PVs are also matched by path, since kubelet mounts by path and upstream's PVs have
		// no identity.
		for _, path := range i.with.View().Overlapping(member) {
			for _, pv := range i.with.PVs.At(path) {
				note(pv.PV.Name, path)
			}
		}
		for _, name := range i.with.Foreign.At(i.with.View(), "", member) {
			note(name, "")
		}
	}
	return some, rival
}

// Contested names a PV that has one of the layout's disks as a volume of its own.
func (i *Issuer) Contested(l layout.Layout) string {
	for _, member := range l.Members {
		for _, pv := range i.with.PVs.Overlapping(member) {
			if pv.Identity.Matches(member) {
				return pv.PV.Name
			}
		}
	}
	return ""
}

// LayoutsOfPVs lists the layouts that the node's PVs say they are part of. Each scan
// calls it, so it decodes an annotation only once.
func (i *Issuer) LayoutsOfPVs() (layouts []layout.Layout) {
	pvs := i.with.PVs.All()
	i.mu.Lock()
	defer i.mu.Unlock()
	decoded := map[string]*layout.Layout{}
	for _, pv := range pvs {
		text := pv.PV.Annotations[marks.AnnLayout]
		if _, seen := decoded[text]; seen || text == "" {
			continue
		}
		l := i.decoded[text]
		if l == nil {
			l = marks.JSON[*layout.Layout](pv.PV, marks.AnnLayout)
		}
		decoded[text] = l
		if l != nil {
			layouts = append(layouts, *l)
		}
	}
	i.decoded = decoded
	return layouts
}
