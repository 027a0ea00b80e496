//go:build linux

package discovery

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Holder is something that uses a volume, with the way to make it let go.
type Holder struct {
	Use    string     `json:"use"`
	Remedy string     `json:"remedy"`
	Kind   HolderKind `json:"-"`
}

// HolderKind sets apart the holders that nobody may be using.
type HolderKind int

// The kinds of holder.
const (
	// User is a mount, a pod, or anything else that has to let go by itself.
	User HolderKind = iota
	// OverlayLayer is a layer of the volume's Overlay. Whatever uses that is a holder too.
	OverlayLayer
	// StuckLoop is a pod's loop device that kubelet has tried to detach, and that an Overlay keeps.
	StuckLoop
)

func (h Holder) String() string { return h.Use + " (" + h.Remedy + ")" }

// deviceHolders lists the users of d, of its partitions and of the disk that
// it is a partition of.
func (inv *Inventory) deviceHolders(d *BlockDevice) []Holder {
	var holders []Holder
	related := d.andAbove()
	for _, r := range related {
		holders = append(holders, inv.directHolders(r, OverlayLayer)...)
	}
	if d.Kind == KindPartition {
		related = append(related, d.Below[0])
		holders = append(holders, inv.directHolders(d.Below[0], User)...)
	}
	// A loop device on the same bytes of the same file is the same disk.
	for _, b := range inv.loops {
		sameFile := d.Transport == TransportLoop && b.loop.Disk.BackingFile == d.Disk.BackingFile
		if sameFile && !slices.Contains(related, b.loop) && b.loop.intersects(d.Region) {
			for _, r := range b.loop.andAbove() {
				holders = append(holders, inv.directHolders(r, User)...)
			}
		}
	}
	return holders
}

// directHolders gives the maps and arrays on d the kind layers.
func (inv *Inventory) directHolders(d *BlockDevice, layers HolderKind) []Holder {
	var holders []Holder
	if mounts := inv.mountsOf[d.Num]; len(mounts) > 0 {
		holders = append(holders, mountHolder(d.Name+" is mounted", mounts[0]))
	} else if fs := inv.mounted[d.Name]; fs != "" {
		holders = append(holders, Holder{fmt.Sprintf("%s is mounted as %s on the node", d.Name, fs), "find it with findmnt /dev/" + d.Name + " and unmount it", User})
	}
	if inv.swaps["/dev/"+d.Name] || inv.swaps[d.Num.String()] {
		holders = append(holders, Holder{d.Name + " is swap", "swapoff /dev/" + d.Name, User})
	}
	for _, above := range d.Above {
		switch above.Kind {
		case KindRAID:
			holders = append(holders, Holder{d.Name + " is a member of " + above.Name, removal(above), layers})
		case KindMapper:
			holders = append(holders, mapHolder(d, above, layers))
		case KindMultipath:
			holders = append(holders, mapHolder(d, above, User))
		case KindCache:
			holders = append(holders, Holder{d.Name + " is a member of " + above.Name, "echo 1 >/sys/block/" + above.Name + "/bcache/stop", User})
		case KindDisk, KindPartition:
		}
	}
	for _, b := range inv.loops {
		if b.maps(d) {
			holders = append(holders, loopHolder(d.Name+" is mapped", b.loop))
		}
	}
	return holders
}

func mapHolder(d, above *BlockDevice, kind HolderKind) Holder {
	return Holder{fmt.Sprintf("%s is held by the device-mapper map %q", d.Name, above.MapName()), removal(above), kind}
}

const fileIsMapped = "a file in it is mapped"

// mountHolders lists what uses a mounted directory. Other bind mounts of it on
// the node are how such volumes are commonly set up, and do not count.
func (inv *Inventory) mountHolders(m Mount) []Holder {
	var holders []Holder
	for _, pod := range inv.podMountsOf[m.Num] {
		if pod.ID != m.ID && within(pod.Root, m.Root) {
			holders = append(holders, mountHolder("it is mounted", pod))
		}
	}
	for _, own := range inv.vital {
		if own.Num == m.Num && within(own.Root, m.Root) {
			holders = append(holders, Holder{"the node's own " + Printable(own.Point) + " is in it", "bind-mount an empty directory instead", User})
		}
	}
	for _, nested := range inv.mountsUnder[m.ID] {
		holders = append(holders, mountHolder("another filesystem is mounted inside it", nested))
	}
	for _, b := range inv.loops {
		if b.filesystem == m.Num && inv.reaches(b.loop.Disk.BackingFile, m) {
			holders = append(holders, loopHolder(fileIsMapped, b.loop))
		}
	}
	return holders
}

// reaches reports whether file, named through any mount of m's filesystem,
// lies in the directory that m shows.
func (inv *Inventory) reaches(file string, m Mount) bool {
	return m.Root == "/" || slices.ContainsFunc(inv.mountsOf[m.Num], func(via Mount) bool {
		return within(file, via.Point) && within(path.Join(via.Root, strings.TrimPrefix(file, via.Point)), m.Root)
	})
}

func mountHolder(what string, m Mount) Holder {
	if pod := m.pod(); pod != "" {
		return Holder{what + " for pod " + Printable(pod), "wait for kubelet to stop that pod", User}
	}
	return Holder{what + " at " + Printable(m.Point), "unmount it", User}
}

func loopHolder(what string, loop *BlockDevice) Holder {
	file := loop.Disk.BackingFile
	if !strings.Contains(file, "/volumeDevices/") {
		return Holder{what + " by " + loop.Name, "losetup -d /dev/" + loop.Name, User}
	}
	use := fmt.Sprintf("%s into pod %s through %s", what, path.Base(file), loop.Name)
	// The kernel answers the detaching of a loop device that is open by setting autoclear.
	if overlay := loop.Overlay(); len(overlay) > 0 && kernel.Attribute(loop.SysDir, "loop/autoclear") == "1" {
		return Holder{
			fmt.Sprintf("%s, which kubelet cannot detach, as the node has activated %s from the tenant's labels", use, overlay),
			"on the node, run: " + overlay.Commands(), StuckLoop,
		}
	}
	return Holder{use, "wait for kubelet to stop that pod", User}
}
