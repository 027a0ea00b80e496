//go:build linux

package discovery

import (
	"fmt"
	"os"
	"slices"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Dead says how the kernel has given up on a disk of the volume, although the disk is
// still plugged in. It gives "" for any other volume, and asks nothing of a disk.
func (inv *Inventory) Dead(id Identity) string {
	for _, disk := range id.Hardware() {
		if how := inv.deadDisk(disk); how != "" {
			return how
		}
	}
	return ""
}

// deadDisk needs every path to the disk to be dead.
func (inv *Inventory) deadDisk(id DiskID) (how string) {
	for _, key := range id.lookupKeys() {
		for _, d := range inv.byKey[key] {
			if !d.Disk.Matches(id) {
				continue
			}
			how = d.dead()
			if how == "" {
				return ""
			}
		}
	}
	if how != "" {
		return how
	}
	// A dying disk can lose its identifiers with its size.
	nameless := func(d *BlockDevice) bool { return d.Size == 0 && d.Disk.strongest() == "" }
	inSlot := inv.byKey["slot:"+id.Slot]
	if i := slices.IndexFunc(inSlot, nameless); i >= 0 {
		return inSlot[i].dead()
	}
	return inv.deadController(id)
}

func (d *BlockDevice) dead() string {
	switch state := kernel.Attribute(d.SysDir, "device/state"); {
	case state == "dead":
		return fmt.Sprintf("the controller of %s is dead", d.Name)
	case state == "offline", state == "transport-offline":
		return fmt.Sprintf("the kernel has set %s %s", d.Name, state)
	case d.Size == 0 && !d.Removable:
		return d.Name + " reports a size of zero"
	default:
		return ""
	}
}

// deadController is for an NVMe drive that has no block device left.
func (inv *Inventory) deadController(id DiskID) string {
	if name, state := inv.stoppedController(id); state == "dead" {
		return fmt.Sprintf("its controller %s is dead", name)
	}
	// A function with a driver is being probed, or has been handed to a virtual machine.
	if function, bare := inv.bareFunction(id); bare {
		if _, err := os.Lstat(function + "/driver"); err != nil {
			return "the NVMe driver has let go of its controller, as it does after a failed reset"
		}
	}
	return ""
}

// hasController finds an NVMe drive that is still plugged in although its block devices
// are gone.
func (inv *Inventory) hasController(id DiskID) bool {
	name, _ := inv.stoppedController(id)
	_, bare := inv.bareFunction(id)
	return name != "" || bare
}

// stoppedController finds a controller of the drive that is not live.
func (inv *Inventory) stoppedController(id DiskID) (name, state string) {
	if id.Namespace == 0 {
		return "", ""
	}
	for _, name := range kernel.Children(inv.host.Sys, "class/nvme") {
		dir := inv.host.Sys + "/class/nvme/" + name
		if state := kernel.Attribute(dir, "state"); meaningful(kernel.Attribute(dir, "serial")) == id.Serial && state != "live" {
			return name, state
		}
	}
	return "", ""
}

// bareFunction reports whether only the drive's PCI function is left, as after a failed
// reset under Linux 6.1. Class 0x0108 is a non-volatile memory controller.
func (inv *Inventory) bareFunction(id DiskID) (dir string, bare bool) {
	dir = inv.host.Sys + "/devices/" + nvmeFunction(id.Slot)
	return dir, id.Namespace != 0 && kernel.Attribute(dir, "class") == "0x010802" && len(kernel.Children(dir, "nvme")) == 0
}
