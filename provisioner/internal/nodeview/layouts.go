package nodeview

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// This file is the View's part in preparing disks: a layout's volumes take the
// place of its disks.

// Prepared says which volume of which layout a place is. It is zero for any other.
type Prepared struct {
	layout.Volume
	Status *layout.Status
}

// Key is the state of the volume's key at the time of the scan.
func (p Prepared) Key() layout.Key {
	if p.IsZero() {
		return ""
	}
	return p.Status.Keys[p.Number-1]
}

func (p Prepared) same(o Prepared) bool {
	if p.IsZero() || p.Volume != o.Volume {
		return p.Volume == o.Volume
	}
	return p.Key() == o.Key() && p.Status.Condition == o.Status.Condition && p.Status.Stage == o.Status.Stage
}

// Raw reports whether the place is a disk that its class wants prepared.
func (p Place) Raw() bool {
	prepares := p.Class != nil && !p.Class.Prepare.IsZero()
	return prepares && p.Usable() && !layout.NamesVolume(p.Name)
}

// ClassOf gives the class that has a layout's directory, under its old name or a new one.
func ClassOf(cfg *config.Config, l layout.Layout) *config.Class {
	if own, ok := cfg.Classes[l.Class]; ok && own.HostDir == l.Dir {
		return own
	}
	for _, class := range cfg.SortedClasses() {
		if class.Applies() && class.HostDir == l.Dir {
			return class
		}
	}
	return nil
}

// VolumePath is where a layout's volume is linked.
func VolumePath(l layout.Layout, v layout.Volume) Path { return Path(filepath.Join(l.Dir, v.Name())) }

// LayoutOn gives the layout that has a part of the volume, or nil.
func (v *View) LayoutOn(id discovery.Identity) *layout.Status {
	i := slices.IndexFunc(v.Layouts, func(l layout.Status) bool { return l.Overlaps(id) })
	if i >= 0 {
		return &v.Layouts[i]
	}
	return nil
}

func (v *View) placeLayouts() {
	for path, place := range v.Places {
		switch {
		case layout.NamesVolume(place.Name):
			// A prepared volume gets a class only if its layout is known, in the loop below.
			place.Class, place.Refusal = nil, nil
		case place.Usable() && v.LayoutOn(place.Volume.Identity) != nil:
			place.Class, place.Refusal = nil, nil
		case place.Raw() && place.Refusal == nil:
			place.Refusal = v.cannotPrepare(place)
		}
		v.Places[path] = place
	}
	for i := range v.Layouts {
		l := &v.Layouts[i]
		class := ClassOf(v.Config, l.Layout)
		if class == nil {
			continue
		}
		for n, volume := range l.Volumes() {
			path := VolumePath(l.Layout, volume)
			entry := v.Places[path].Entry
			if l.Faults[n] != nil {
				entry = discovery.Entry{Name: volume.Name(), Err: l.Faults[n]}
			} else if entry.Name == "" {
				entry = discovery.Entry{Name: volume.Name(), Err: discovery.ErrPending}
			}
			place := Place{Entry: entry, Seen: v.Places[path].Seen, Prepared: Prepared{volume, l}}
			if l.OnNode() {
				place.Class, place.Refusal = class, refusal(class, entry)
			}
			v.Set(path, place)
		}
	}
}

func (v *View) cannotPrepare(place Place) error {
	shape, volume := place.Class.Prepare.Shape, place.Volume
	switch {
	case volume.Mount != nil:
		return fmt.Errorf("%s is a mounted directory, but class %s says prepare; link the device instead", volume.Path, place.Class.Name)
	case volume.Identity.Weak():
		return errors.New("it has no identifier of its own, so it could not be found again after a reboot; give it a serial number")
	case shape.Partitions > 0 && !shape.Stripe && showsNoPartitions(volume.Device):
		return fmt.Errorf("it is a %s device, on which the kernel shows no partitions; link a whole disk, or remove prepare.partitions", volume.Device.Kind)
	default:
		return v.Hardware.CannotPrepare(shape)
	}
}

func showsNoPartitions(d *discovery.BlockDevice) bool {
	return d != nil && d.Kind != discovery.KindDisk && d.Kind != discovery.KindRAID
}

// RawPaths lists the disks of a class that are yet to be prepared, or with no class, those of all.
func (v *View) RawPaths(class *config.Class) []Path {
	var paths []Path
	for path, place := range v.Places {
		wanted := class == nil || place.Class == class
		if wanted && place.Raw() && place.Refusal == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Presence is that of a PV's volume. A stripe is gone with any one of its disks,
// whatever the kernel still shows of it.
func (v *View) Presence(path Path, id discovery.Identity, find func(discovery.Identity) discovery.Presence) discovery.Presence {
	l := v.Places[path].Prepared.Status
	switch {
	case l == nil:
		return find(id)
	case slices.ContainsFunc(l.Members, func(member discovery.Identity) bool { return find(member) == discovery.Absent }):
		return discovery.Absent
	case l.Condition == layout.Blank || l.Condition == layout.Foreign:
		return discovery.Reshaped
	case l.Condition == layout.Whole:
		return discovery.Present // though it may be closed
	case l.Condition == layout.Incomplete && !slices.ContainsFunc(l.Members, func(member discovery.Identity) bool { return find(member) != discovery.Present }):
		return discovery.Present // the disk has come back since the scan
	default:
		return discovery.Doubtful
	}
}
