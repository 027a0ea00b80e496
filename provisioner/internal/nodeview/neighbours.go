package nodeview

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// PVs is the node's PVs, as far as they are known.
type PVs interface {
	All() []pvcache.Known
	At(Path) []pvcache.Known
	Overlapping(discovery.Identity) []pvcache.Known
}

// PVsOn lists the PVs that have a part of the volume.
func (v *View) PVsOn(id discovery.Identity, pvs PVs) (found []*corev1.PersistentVolume) {
	for _, other := range pvs.Overlapping(id) {
		found = append(found, other.PV)
	}
	// Kubelet goes by the path: a Bound PV has whatever its path leads to.
	for _, path := range v.Overlapping(id) {
		for _, other := range pvs.At(path) {
			if other.Identity.IsZero() || marks.BindingOf(other.PV) == marks.Bound {
				found = append(found, other.PV)
			}
		}
	}
	return found
}

// AnyOnSameFilesystem asks of the other directories of a volume's filesystem that have an
// entry or a PV. It stops at the first, since there may be thousands.
func (v *View) AnyOnSameFilesystem(id discovery.Identity, pvs PVs, holds func(discovery.Identity) bool) bool {
	found := func(other discovery.Identity) bool {
		return other.SharesFilesystem(id) && !other.Matches(id) && holds(other)
	}
	for _, place := range v.Places {
		if found(place.Volume.Identity) {
			return true
		}
	}
	return slices.ContainsFunc(pvs.All(), func(pv pvcache.Known) bool { return found(pv.Identity) })
}

// UnseenPV names a claimed PV that has no identity, and nothing at its path. Its disk could be any.
func (v *View) UnseenPV(pvs PVs) string {
	for _, other := range pvs.All() {
		if other.Identity.IsZero() && marks.BindingOf(other.PV) != marks.Unbound && !v.Places[marks.PathOf(other.PV)].Usable() {
			return other.PV.Name
		}
	}
	return ""
}

// MissingPV names a claimed PV that has lost a disk which the volume may be. It goes by
// size alone, since a disk can come back with every identifier changed.
func (v *View) MissingPV(id discovery.Identity, pvs PVs) string {
	sameSize := func(disk discovery.DiskID) bool {
		return slices.ContainsFunc(id.Hardware(), func(own discovery.DiskID) bool { return own.Size == disk.Size && !own.Matches(disk) })
	}
	for _, other := range pvs.All() {
		claimed := marks.BindingOf(other.PV) != marks.Unbound || marks.ReservationOf(other.PV) != nil
		for _, disk := range other.Identity.Hardware() {
			if claimed && sameSize(disk) && v.Lost(discovery.Identity{Region: discovery.Region{Disk: disk}}) {
				return other.PV.Name
			}
		}
	}
	return ""
}

// Lost reports whether the scan did not find a volume's hardware.
func (v *View) Lost(id discovery.Identity) bool { return v.Hardware.Find(id) != discovery.Present }
