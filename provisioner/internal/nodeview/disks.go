package nodeview

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// DescribeDisks lists the disks below a volume, as its PV shows them.
func (v *View) DescribeDisks(volume discovery.Volume) []marks.Disk {
	var disks []marks.Disk
	for _, d := range volume.Disks() {
		key := d.Disk.Key()
		// The paths of a multipath map are one disk.
		if !slices.ContainsFunc(disks, func(o marks.Disk) bool { return o.ID == key }) {
			disks = append(disks, marks.Disk{
				ID: key, Model: d.Disk.Model, Serial: d.Disk.Serial, Size: d.Size, Transport: d.Transport, Slot: v.Hardware.Bay(d).Name,
				OtherNamespaces: v.Hardware.OtherNamespaces(d.Disk),
			})
		}
	}
	slices.SortFunc(disks, func(a, b marks.Disk) int { return cmp.Compare(a.ID, b.ID) })
	return disks
}

// MediaOf is the slowest kind of disk below a volume.
func MediaOf(volume discovery.Volume) marks.Media {
	var media marks.Media
	for _, d := range volume.Disks() {
		switch {
		case d.Rotational:
			return marks.MediaHDD
		case d.Transport != discovery.TransportNVMe:
			media = marks.MediaSSD
		case media == "":
			media = marks.MediaNVMe
		}
	}
	return media
}

// ReadTime estimates a read of every byte of a volume.
func (v *View) ReadTime(volume discovery.Volume) decide.ReadTime {
	own := cleaner.EstimateRead(volume)
	estimate := decide.ReadTime{Capped: v.UnderCap(own, volume)}
	if volume.Device != nil && volume.Device.Kind == discovery.KindDisk {
		estimate.Own = own
	}
	return estimate
}

// UnderCap raises an estimate to the time that one sweep of the volume takes under the bandwidth cap.
func (v *View) UnderCap(estimate time.Duration, volume discovery.Volume) time.Duration {
	limit := v.Config.Wiping.Bandwidth
	if limit > 0 && estimate > 0 {
		return max(estimate, time.Duration(float64(volume.Size)/float64(limit)*float64(time.Second)))
	}
	return estimate
}

// Failure says how a volume that is not at its path has failed, if the node shows that.
func (v *View) Failure(path Path, id discovery.Identity) string {
	dead := v.Hardware.Dead(id)
	if dead != "" {
		return dead
	}
	if stopped, ok := errors.AsType[discovery.StoppedError](v.Places[path].Err); ok {
		return stopped.Error()
	}
	return ""
}

// InLayout holds for a disk of one of the agent's own layouts.
func (v *View) InLayout(d *discovery.BlockDevice) bool {
	id := d.Identity()
	return slices.ContainsFunc(v.Layouts, func(l layout.Status) bool { return slices.ContainsFunc(l.Members, id.Matches) })
}

// PathsOf lists the entries of some class that are this very device.
func (v *View) PathsOf(d *discovery.BlockDevice) []Path {
	id := d.Identity()
	return slices.DeleteFunc(v.index.Overlapping(id), func(path Path) bool {
		place := v.Places[path]
		there := place.Volume.Device
		otherDevice := there == nil || there.Num != d.Num
		return place.Class == nil || otherDevice || !place.Volume.Identity.Matches(id)
	})
}

// DisksOf finds the disks of a closed volume too, through the entries of its members.
func (v *View) DisksOf(id discovery.Identity) (disks []*discovery.BlockDevice) {
	for _, path := range v.index.Overlapping(id) {
		volume := v.Places[path].Volume
		if volume.Identity.Matches(id) {
			return volume.Disks()
		}
		if v.LayoutOn(volume.Identity) != nil {
			disks = append(disks, volume.Disks()...)
		}
	}
	return disks
}
