//go:build linux

package discovery

import (
	"fmt"
	"slices"
	"strings"
)

// Overlay is the device-mapper maps and md arrays that lie on a device, on its partitions,
// or on one another. The node's udev makes one of the LVM and RAID labels that a tenant
// writes. Each layer comes before those that it lies on.
type Overlay []*BlockDevice

// mostNamed keeps a sentence about a tenant's hundreds of logical volumes short.
const mostNamed = 6

// Overlay lists what lies on d. It is empty for a nil d.
func (d *BlockDevice) Overlay() Overlay {
	if d == nil {
		return nil
	}
	var layers Overlay
	seen := map[*BlockDevice]bool{}
	var climb func(*BlockDevice)
	climb = func(from *BlockDevice) {
		for _, above := range from.Above {
			if seen[above] {
				continue
			}
			seen[above] = true
			climb(above)
			if above.Kind == KindMapper || above.Kind == KindRAID {
				layers = append(layers, above)
			}
		}
	}
	climb(d)
	return layers
}

// Footing lists what the overlay rests on. Each way down ends at the first device
// that isVolume accepts, or else at one that has nothing below it.
func (o Overlay) Footing(isVolume func(*BlockDevice) bool) (feet []*BlockDevice) {
	seen := map[*BlockDevice]bool{}
	var descend func(*BlockDevice)
	descend = func(d *BlockDevice) {
		if seen[d] {
			return
		}
		seen[d] = true
		if isVolume(d) || len(d.Below) == 0 {
			feet = append(feet, d)
			return
		}
		for _, below := range d.Below {
			descend(below)
		}
	}
	for _, layer := range o {
		descend(layer)
	}
	return feet
}

// MapName is the name of a device-mapper device, and "" for any other.
func (d *BlockDevice) MapName() string {
	if name, ok := strings.CutPrefix(d.Disk.Slot, "dm/"); ok && d.Kind != KindPartition {
		return name
	}
	return ""
}

// String names the layers for people.
func (o Overlay) String() string {
	var names []string
	for _, layer := range o[:min(len(o), mostNamed)] {
		if layer.Kind == KindRAID {
			names = append(names, "the array "+layer.Name)
		} else {
			names = append(names, fmt.Sprintf("the map %q", layer.MapName()))
		}
	}
	if len(o) > mostNamed {
		names = append(names, fmt.Sprintf("%d more", len(o)-mostNamed))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

// Commands takes down the layers that String names.
func (o Overlay) Commands() string {
	var commands []string
	for _, layer := range o[:min(len(o), mostNamed)] {
		commands = append(commands, removal(layer))
	}
	return strings.Join(commands, " && ")
}

func removal(layer *BlockDevice) string {
	if layer.Kind == KindRAID {
		return "mdadm --stop /dev/" + layer.Name
	}
	return "dmsetup remove /dev/" + layer.Name
}

// Users leaves out the holders that are only layers of the volume's Overlay.
func Users(holders []Holder) []Holder {
	return slices.DeleteFunc(slices.Clone(holders), func(h Holder) bool { return h.Kind == OverlayLayer })
}
