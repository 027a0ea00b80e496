//go:build linux

package discovery

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Inventory is the node's block devices and their users at one moment. A hung
// disk delays it once, by answerWait at most.
type Inventory struct {
	// Devices is sorted by name, each disk followed by its partitions.
	Devices []*BlockDevice

	host   Host
	byNum  map[DevNum]*BlockDevice
	byName map[string]*BlockDevice
	byKey  map[string][]*BlockDevice
	*mountTable
	// mounted maps a kernel name to the type of the filesystem that has it,
	// in whichever mount namespace.
	mounted map[string]string
	// system marks the filesystems that hold the node's own files.
	system map[DevNum]bool
	// vital lists what no wipe may reach. Each Root is the path within the filesystem.
	vital []Mount
	swaps map[string]bool
	loops []loopBacking
	// devErr is why absence cannot be judged, if it cannot.
	devErr error
}

// Inventory looks at the node now.
func (h Host) Inventory() (*Inventory, error) {
	memory := cmp.Or(h.memory, new(memory))
	entries, err := os.ReadDir(h.Sys + "/block")
	if err != nil {
		return nil, fmt.Errorf("cannot list block devices; mount the node's sysfs at %s: %w", h.Sys, err)
	}
	mounts, err := memory.mounts.read(h.Proc + "/self/mountinfo")
	if err != nil {
		return nil, err
	}
	inv := &Inventory{host: h, mountTable: mounts}
	boot, serials := h.BootID(), h.askSerials(entries, &memory.serials)
	for _, entry := range entries {
		inv.Devices = append(inv.Devices, h.readDevice(entry.Name(), boot, serials[entry.Name()])...)
	}
	h.labelLayers(inv.Devices)
	h.scopeCloudDisks(inv.Devices)
	inv.indexDevices()
	inv.markDuplicates()
	inv.findMounted()
	inv.swaps = h.readSwaps()
	inv.loops = loopBackings(inv.Devices, &memory.loops)
	if _, err := os.Stat(h.Dev + "/null"); err != nil {
		inv.devErr = fmt.Errorf("cannot see the node's devices; mount its /dev at %s: %w", h.Dev, err)
	}
	return inv, nil
}

func (inv *Inventory) indexDevices() {
	inv.byNum, inv.byName, inv.byKey = map[DevNum]*BlockDevice{}, map[string]*BlockDevice{}, map[string][]*BlockDevice{}
	for _, d := range inv.Devices {
		inv.byNum[d.Num], inv.byName[d.Name] = d, d
	}
	for _, d := range inv.Devices {
		if d.Kind == KindPartition {
			continue
		}
		for _, key := range d.Disk.lookupKeys() {
			inv.byKey[key] = append(inv.byKey[key], d)
		}
		if d.Kind == KindDisk {
			continue
		}
		for _, name := range kernel.Children(d.SysDir, "slaves") {
			if member := inv.byName[name]; member != nil {
				d.Below, member.Above = append(d.Below, member), append(member.Above, d)
			}
		}
	}
}

// markDuplicates weakens disks that share their strongest identifier, even if
// their serial numbers differ: keys and udev's links are made from it. It also
// weakens two that would pass for each other by their serial number.
// The paths of one multipath map are one disk, and so are loop devices on one
// file. Evidence that only a weak disk needs is dropped from the others, so
// that their identity reads the same after a reboot.
func (inv *Inventory) markDuplicates() {
	var weak []*BlockDevice
	for _, d := range inv.Devices {
		if d.Kind == KindPartition || d.Transport == TransportLoop {
			continue
		}
		other := func(o *BlockDevice) bool { return o != d && !pathsOfOneMap(d, o) }
		if slices.ContainsFunc(inv.byKey[d.Disk.strongest()], other) ||
			slices.ContainsFunc(inv.byKey[d.Disk.unitKey()], func(o *BlockDevice) bool { return other(o) && o.Disk.compare(d.Disk) == same }) {
			weak = append(weak, d)
		}
	}
	for _, d := range weak {
		d.Disk.Weak = true
	}
	for _, d := range inv.Devices {
		if d.Kind == KindPartition {
			d.Disk = d.Below[0].Disk
		} else if !d.Disk.Weak {
			d.Disk.Boot, d.Disk.DiskSeq = "", 0
		}
	}
}

func pathsOfOneMap(a, b *BlockDevice) bool {
	return slices.ContainsFunc(a.Above, func(m *BlockDevice) bool {
		return m.Kind == KindMultipath && slices.Contains(m.Below, b)
	})
}

func (inv *Inventory) findMounted() {
	inv.system = map[DevNum]bool{}
	for _, m := range inv.mounts {
		// A pod sees the node's root through the /etc/hosts that kubelet gives it.
		if slices.Contains([]string{"/", "/boot", "/boot/efi", "/usr", "/var", "/etc/hosts"}, m.Point) {
			inv.system[m.Num], inv.vital = true, append(inv.vital, m)
		}
	}
	if inv.host.State != "" {
		inv.vital = append(inv.vital, inv.showing(inv.host.State))
	}
	// A pod sees few of the node's mounts, but sysfs lists them all.
	inv.mounted = map[string]string{}
	for _, fs := range []string{"ext4", "xfs", "f2fs"} {
		for _, name := range kernel.Children(inv.host.Sys, "fs", fs) {
			inv.mounted[name] = fs
		}
	}
	for _, uuid := range kernel.Children(inv.host.Sys, "fs/btrfs") {
		for _, d := range inv.btrfsMembers(uuid) {
			inv.mounted[d.Name] = "btrfs"
		}
	}
}

func (inv *Inventory) btrfsMembers(uuid string) []*BlockDevice {
	var members []*BlockDevice
	for _, name := range kernel.Children(inv.host.Sys, "fs/btrfs", uuid, "devices") {
		if d := inv.byName[name]; d != nil {
			members = append(members, d)
		}
	}
	return members
}

// readSwaps gives the device nodes in use as swap, as /dev/<kernel name>.
func (h Host) readSwaps() map[string]bool {
	swaps := map[string]bool{}
	proc, err := procfs.NewFS(h.Proc)
	if err != nil {
		return swaps
	}
	areas, _ := proc.Swaps() // a kernel without swap has no such file
	for _, area := range areas {
		if area.Type != "partition" {
			continue
		}
		path := unescape(area.Filename)
		swaps["/dev/"+strings.TrimPrefix(strings.TrimPrefix(path, "/dev"), "/")] = true
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFBLK {
			swaps[devNumOf(st.Rdev).String()] = true
		}
	}
	return swaps
}

// Device finds the block device that a node, or a link to one, stands for.
func (inv *Inventory) Device(path string) (*BlockDevice, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, fmt.Errorf("%s is not a block device", Printable(path))
	}
	return inv.numbered(devNumOf(st.Rdev), path)
}

func (inv *Inventory) numbered(num DevNum, path string) (*BlockDevice, error) {
	d := inv.byNum[num]
	if d == nil {
		return nil, fmt.Errorf("%s is device %s, and no disk is attached there", Printable(path), num)
	}
	return d, nil
}
