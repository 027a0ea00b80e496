//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Volume is a block device or a mounted directory, as one scan saw it.
type Volume struct {
	// Path is where this process reaches it.
	Path     string
	Identity Identity
	// Size is the size of the device, or of the whole filesystem, in bytes.
	Size int64
	// Device is the volume itself, or the device that its filesystem is on. It
	// is nil for a filesystem with no device of its own (tmpfs, btrfs, ZFS).
	Device *BlockDevice
	// Stack is Device and everything below it, down to the disks.
	Stack []*BlockDevice
	// Mount is set if the volume is a mounted directory.
	Mount *Mount
	// Changed is when that directory itself last changed: its ctime.
	Changed time.Time
	Top     Top
	// Free is how many more bytes a user who is not root can write there.
	Free int64
	// Project is the quota that limits the directory. Size and Free are then the quota's.
	Project Project
	// SectorsWritten is a device's count at the time of the scan: see Host.Written.
	SectorsWritten int64
	// ByKernelName says that Path reaches the device through a name that another
	// device may have after a reboot.
	ByKernelName bool
	// Holders is empty if nothing on the node is seen to use the volume.
	Holders []Holder
	// System says that the node's own files are on the same filesystem.
	System bool

	// seen is what the scan saw at Path.
	seen sighting
	// silentLoop is a pod's loop device that may or may not be on this device.
	silentLoop *BlockDevice
}

// Disks lists the physical disks below the volume.
func (v Volume) Disks() []*BlockDevice {
	return slices.DeleteFunc(slices.Clone(v.Stack), func(d *BlockDevice) bool { return d.Kind != KindDisk })
}

// OnInstanceStores reports whether all of the volume's disks are a cloud's local
// ones, which the provider erases between its customers.
func (v Volume) OnInstanceStores() bool {
	disks := v.Disks()
	return len(disks) > 0 && !slices.ContainsFunc(disks, func(d *BlockDevice) bool { return !isInstanceStore(d.Disk) })
}

// Unwritable says why no wipe can write to the volume, and the fix. It is nil
// for most. A filesystem that stopped after an error is for health to report.
func (v Volume) Unwritable() error {
	switch {
	case v.Device != nil && v.Device.ReadOnly:
		return fmt.Errorf("%s is read-only, so it cannot be wiped; make it writable (blockdev --setrw %s)", v.Device.Name, v.Device.Node)
	case v.Mount != nil && slices.Index(v.Mount.Options, "ro") == 0:
		return fmt.Errorf("%s is mounted read-only, so it cannot be emptied; mount it for writing, on the node and in the agent's pod", Printable(v.Path))
	case v.Mount == nil && v.Device != nil && v.Device.Zoned:
		return fmt.Errorf("%s is a host-managed zoned device, which cannot be wiped; mount a filesystem that supports zones, and publish that", v.Device.Name)
	default:
		return nil
	}
}

// DeviceVolume takes a device of this inventory as a volume.
func (inv *Inventory) DeviceVolume(d *BlockDevice) Volume {
	return Volume{Path: d.Node, Identity: d.Identity(), Size: d.Size, Device: d, Stack: d.andBelow(), Holders: inv.deviceHolders(d)}
}

// Volume identifies the device or mount point at path. Unlike a Scanner, it
// blocks for as long as a hung filesystem does.
func (h Host) Volume(path string) (Volume, error) {
	seen := h.sight(path)
	inv, err := h.Inventory()
	if err != nil {
		return Volume{}, err
	}
	return inv.volume(path, seen)
}

// ErrNotMounted is the fault of a directory that is not a mount point.
var ErrNotMounted = errors.New("is not a valid mount point")

// volume joins what was seen at a path with what the kernel says of it.
func (inv *Inventory) volume(path string, seen sighting) (Volume, error) {
	if dev := inv.host.Dev; within(seen.missing, dev) && inv.MountHolding(dev).Type != "devtmpfs" {
		// A container's own /dev has no links of udev's, and no disk that came later.
		return Volume{}, fmt.Errorf("the agent does not see the node's devices, so it cannot follow %s; mount the hostPath %s into its pod", Printable(path), dev)
	}
	if seen.err != nil {
		return Volume{}, seen.err
	}
	if seen.isDevice {
		d, err := inv.numbered(seen.device, path)
		if err != nil {
			return Volume{}, err
		}
		if d.Size == 0 {
			return Volume{}, fmt.Errorf("%s leads to %s, which reports a size of zero", Printable(path), d.Name)
		}
		v := inv.DeviceVolume(d)
		v.Path, v.seen, v.silentLoop = path, seen, inv.silentLoop()
		v.ByKernelName = inv.host.handedOutAtBoot(seen.devName, d)
		if seen.link.Closed {
			v.Path = seen.link.Destination(path)
		}
		v.SectorsWritten, _ = inv.host.sectorsWritten(d)
		return v.identified()
	}
	m, ok := inv.mountByID[seen.mountID]
	if !ok || m.Point != seen.realPath {
		return Volume{}, fmt.Errorf("path %q %w; mount a filesystem there, or bind-mount the directory", path, ErrNotMounted)
	}
	return inv.mountVolume(path, m, seen)
}

func (inv *Inventory) mountVolume(path string, m Mount, seen sighting) (Volume, error) {
	if strings.HasSuffix(m.Root, "//deleted") {
		return Volume{}, fmt.Errorf("the directory that is bind-mounted at %s was deleted; mount it again", Printable(path))
	}
	v := Volume{Path: path, Size: seen.size, Mount: &m, Changed: seen.changed, Holders: inv.mountHolders(m), System: inv.system[m.Num], seen: seen}
	v.Top, v.Free = seen.top, seen.free
	if slices.Contains(m.Options, "prjquota") {
		v.Project = seen.project
	}
	fs := FilesystemID{Type: m.Type, UUID: seen.uuid, Root: Printable(m.Root)}
	switch {
	case m.Num.Major != 0:
		v.Device = inv.byNum[m.Num]
		if v.Device == nil {
			return Volume{}, fmt.Errorf("%s is still mounted, but its device %s is gone; unmount it", Printable(path), Printable(m.Source))
		}
		v.Identity, v.Stack = v.Device.Identity(), v.Device.andBelow()
	case m.Type == "btrfs":
		for _, member := range inv.btrfsMembers(seen.uuid) {
			v.Stack = append(v.Stack, member.andBelow()...)
		}
		v.Identity.Below = regionsUnder(v.Stack, nil)
	case seen.fsid != "":
		fs.UUID = seen.fsid
	default:
		fs.UUID, fs.Source = "", Printable(m.Source)+"@"+m.Num.String()
	}
	v.Identity.Filesystem = fs
	return v.identified()
}
