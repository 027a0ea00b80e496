//go:build linux

package discovery

import (
	"slices"
	"strings"
)

// Presence is what an Inventory can say about a volume's hardware.
type Presence int

// Only Absent may lead to the removal of a PV without a person's word.
const (
	// Undecidable: the node cannot be read well enough to tell.
	Undecidable Presence = iota
	// Present: the device is on the node, though it may be dead or unmounted.
	Present
	// Reshaped: the hardware is on the node, but the partition, map or array
	// that was the volume is not.
	Reshaped
	// Doubtful: a disk of the node may be it under other identifiers, or the
	// volume has no hardware to look for.
	Doubtful
	// Absent: no block device of the node is, or might be, the hardware.
	Absent
)

func (p Presence) String() string {
	return [...]string{"undecidable", "present", "reshaped", "doubtful", "absent"}[p]
}

// Find looks for a volume's hardware by identity, whatever its path.
func (inv *Inventory) Find(id Identity) Presence {
	if inv.devErr != nil || id.IsZero() {
		return Undecidable
	}
	if id.Disk == (DiskID{}) && len(id.Below) == 0 {
		return Doubtful // a ZFS dataset or a share may only be unmounted
	}
	found := Absent
	if id.Disk != (DiskID{}) {
		found = inv.findRegion(id.Region)
	}
	if found == Present && id.unnamedArrays(id) && !slices.ContainsFunc(inv.Devices, func(d *BlockDevice) bool {
		return d.matches(id.Region) && (len(d.whole().Below) == 0 || d.Identity().sharesMember(id))
	}) {
		found = Absent // another array has its name
	}
	for _, r := range id.Below {
		if found != Absent {
			break
		}
		found = inv.findRegion(r)
		if found == Present && id.Disk != (DiskID{}) {
			found = Reshaped
		}
	}
	return found
}

func (inv *Inventory) findRegion(r Region) Presence {
	found := Absent
	for _, key := range r.Disk.lookupKeys() {
		for _, d := range inv.byKey[key] {
			switch {
			case d.Disk.Matches(r.Disk):
				if r.Partition == (Extent{}) || d.Size == 0 || slices.ContainsFunc(d.Above, func(p *BlockDevice) bool { return p.matches(r) }) {
					return Present
				}
				found = Reshaped
			case d.Disk.Weak && !r.Disk.Weak && found == Absent:
				// It has lost its identifiers, as a dying disk does, or has a twin.
				found = Doubtful
			case (d.Disk.twinOf(r.Disk) || d.Disk.mayBe(r.Disk)) && found == Absent:
				found = Doubtful // its twin, or itself in another slot or under new identifiers
			case d.Size == 0 && d.Disk.Slot == r.Disk.Slot && found == Absent:
				found = Doubtful
			}
		}
	}
	if found == Absent && inv.hasController(r.Disk) {
		return Present
	}
	silent := func(d *BlockDevice) bool { return !d.silentSince.IsZero() }
	unseen := found == Absent || found == Doubtful
	if unseen && strings.Contains(r.Disk.Slot, "/virtio") && slices.ContainsFunc(inv.Devices, silent) {
		return Undecidable // it may be the disk that has not said who it is
	}
	return found
}
