// Package stack judges the layers between a volume and its media: which ways of
// zeroing get through all of them, and what may stay behind even so. It only
// asks the kernel, and trusts no layer that it does not know.
package stack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Trust is what holds for a whole stack. The zero value is a plain, sound disk.
type Trust struct {
	// NoOffload is why a write-zeroes command may not reach the media, or empty.
	NoOffload string
	// NoDiscard is why a discard may do harm, or zeros that are read after one prove nothing, or empty.
	NoDiscard string
	// Sparse is set for a thin volume on which whatever reads as zeros either has
	// no place on the media or is zeros there. Only the rest needs writing.
	Sparse bool
	// Unzeroed names a thin volume whose pool may hand it blocks with another's data, or is empty.
	Unzeroed string
	// NoRoom is why the volume cannot be written in full without harm to others.
	NoRoom string
	// Remains lists where copies of the data may be after every byte was written.
	Remains []string
}

// layer is what holds for one device of a stack.
type layer struct {
	// direct is set if each byte has one fixed place below, and every command is passed on.
	direct bool
	// name completes "sda is ...", for a layer that is not direct.
	name string
	// remains completes "sda ...", for a layer that may keep copies.
	remains string
	// forgetsDiscard is set for a disk that may return old data after a discard.
	forgetsDiscard bool
	// misplacesDiscard is set for an array on which a discard may destroy other blocks.
	misplacesDiscard bool
	thin             *thinVolume
}

// Prober asks the kernel what sysfs does not tell.
type Prober interface {
	// Targets gives the live table of a device-mapper device.
	Targets(d *discovery.BlockDevice, form Form) ([]Target, error)
	// ZeroAfterUnmap reports whether a SCSI or SATA disk promises zeros after a discard.
	ZeroAfterUnmap(d *discovery.BlockDevice) bool
	// MapsFile reports whether a loop device is on a regular file.
	MapsFile(d *discovery.BlockDevice) bool
}

// Judge looks at every device of a volume's stack, which begins with the top.
func Judge(devices []*discovery.BlockDevice, p Prober) Trust {
	var t Trust
	harmful := false
	layers := make(map[*discovery.BlockDevice]layer, len(devices))
	for _, d := range devices {
		l := describe(d, p)
		layers[d] = l
		if !l.direct {
			t.NoOffload = cmp.Or(t.NoOffload, d.Name+" is "+l.name)
		}
		if l.forgetsDiscard {
			t.NoDiscard = cmp.Or(t.NoDiscard, d.Name+" does not promise zeros after a discard")
		}
		if l.misplacesDiscard {
			t.NoDiscard, harmful = cmp.Or(t.NoDiscard, d.Name+" stripes unequal disks in a layout on which older kernels discard the wrong blocks"), true
		}
		if l.thin != nil && !l.thin.poolZeroes {
			t.Unzeroed = d.Name
		}
		if l.remains != "" {
			t.Remains = append(t.Remains, d.Name+" "+l.remains)
		}
	}
	t.NoDiscard = cmp.Or(t.NoOffload, t.NoDiscard)
	// The wipe of a sparse volume ends with a discard.
	t.Sparse = len(devices) > 0 && !harmful && sparse(devices[0], layers)
	for _, d := range devices {
		if thin := layers[d].thin; thin != nil && min(thin.unmapped, devices[0].Size) > thin.poolFree {
			t.NoRoom = fmt.Sprintf("the thin volume %s must be written in full, which takes up to %d more bytes, and its pool has %d free; extend the pool",
				d.Name, min(thin.unmapped, devices[0].Size), thin.poolFree)
		}
	}
	return t
}

// sparse holds if only direct layers lead from d to thin volumes of pools that
// zero each block before they hand it out. A block that is given back must then
// read as zeros, and not as an external origin's.
func sparse(d *discovery.BlockDevice, layers map[*discovery.BlockDevice]layer) bool {
	l := layers[d]
	if l.thin != nil {
		return l.thin.poolZeroes && !l.thin.origin
	}
	return l.direct && len(d.Below) > 0 && !slices.ContainsFunc(d.Below, func(b *discovery.BlockDevice) bool { return !sparse(b, layers) })
}

func describe(d *discovery.BlockDevice, p Prober) layer {
	switch d.Kind {
	case discovery.KindPartition:
		return layer{direct: true}
	case discovery.KindMapper, discovery.KindMultipath:
		return describeMap(d, p)
	case discovery.KindRAID:
		return describeArray(d)
	case discovery.KindCache:
		return cache
	case discovery.KindDisk:
		return describeDisk(d, p)
	}
	return unknown("a " + string(d.Kind) + " device")
}

var cache = layer{name: "a cache", remains: "is a cache, whose devices may keep old blocks"}

func unknown(name string) layer {
	return layer{name: name, remains: "is " + name + ", and what it keeps is not known"}
}

func describeDisk(d *discovery.BlockDevice, p Prober) layer {
	discards := kernel.Number(d.SysDir, "queue/discard_max_bytes") > 0
	switch d.Transport {
	case discovery.TransportNVMe:
		// A deallocated block reads the same until it is written (NVM Command Set 1.0, 3.2.3.2.1).
		return layer{direct: true}
	case discovery.TransportSATA, discovery.TransportSAS, discovery.TransportSCSI, discovery.TransportUSB:
		return layer{direct: true, forgetsDiscard: discards && !p.ZeroAfterUnmap(d)}
	case discovery.TransportVirtio:
		return layer{direct: true, forgetsDiscard: discards}
	case discovery.TransportLoop:
		if p.MapsFile(d) {
			return layer{direct: true}
		}
		return unknown("a loop device on another device")
	case discovery.TransportOther:
	}
	// Xen disks, memory cards and persistent memory are written in place.
	if slices.ContainsFunc([]string{"xvd", "mmcblk", "pmem"}, func(prefix string) bool { return strings.HasPrefix(d.Name, prefix) }) {
		return layer{direct: true, forgetsDiscard: discards}
	}
	return unknown("a device of an unknown driver")
}

// redundant is a mirror or a parity array. Either may drop one member's discard
// without a word, and answers a read from whichever member it likes.
func redundant(level string, whole, journal bool) layer {
	l := layer{name: "a " + level + " array"}
	switch {
	case !whole:
		l.remains = "has a member that is missing, faulty or out of sync, which may keep the data"
	case journal:
		l.remains = "has a journal, which may keep old blocks"
	}
	return l
}

// misplacesDiscard holds for a RAID 0 array that goes on striping beyond the end of its smallest
// member, in any layout but "alternate". Until Linux commit e836007089ba, discards there were
// placed as for that layout. No release number tells whether a kernel has the commit.
func misplacesDiscard(dir string) bool {
	const alternate = "2" // RAID0_ALT_MULTIZONE_LAYOUT in drivers/md/raid0.h
	var sizes []int64
	for _, member := range kernel.Children(dir) {
		if strings.HasPrefix(member, "dev-") {
			sizes = append(sizes, kernel.Number(dir, member+"/size"))
		}
	}
	slices.Sort(sizes)
	return len(sizes) > 2 && sizes[len(sizes)-2] > sizes[0] && kernel.Attribute(dir, "layout") != alternate
}

func describeArray(d *discovery.BlockDevice) layer {
	dir := d.SysDir + "/md"
	switch level := kernel.Attribute(dir, "level"); level {
	case "linear":
		return layer{direct: true}
	case "raid0":
		return layer{direct: true, misplacesDiscard: misplacesDiscard(dir)}
	case "raid1", "raid4", "raid5", "raid6", "raid10":
		var states []string
		for _, member := range kernel.Children(dir) {
			if strings.HasPrefix(member, "dev-") {
				states = append(states, strings.Split(kernel.Attribute(dir, member+"/state"), ",")...)
			}
		}
		l := redundant(level, kernel.Attribute(dir, "degraded") == "0" && !slices.Contains(states, "faulty"), slices.Contains(states, "journal"))
		if slices.Contains(states, "spare") {
			l.remains = cmp.Or(l.remains, "has a spare, which is not written and may once have been a member")
		}
		return l
	default:
		return unknown(fmt.Sprintf("an md array of level %q", level))
	}
}
