//go:build linux

package discovery

import "slices"

// Drives lists, as volumes, the whole devices that would leave the node if the volume's
// disks were pulled. That includes the other namespaces of an NVMe drive. Disks that are
// not on the node are left out.
func (inv *Inventory) Drives(id Identity) (drives []Volume) {
	for _, disk := range id.Hardware() {
		for _, d := range inv.sameDrive(disk) {
			// The paths of a multipath map can be reached only through it.
			if i := slices.IndexFunc(d.Above, func(above *BlockDevice) bool { return above.Kind == KindMultipath }); i >= 0 {
				d = d.Above[i]
			}
			if !slices.ContainsFunc(drives, func(v Volume) bool { return v.Device == d }) {
				v := inv.DeviceVolume(d)
				v.SectorsWritten, _ = inv.host.sectorsWritten(d)
				drives = append(drives, v)
			}
		}
	}
	return drives
}

// OtherNamespaces counts the namespaces that share an NVMe drive with this one.
func (inv *Inventory) OtherNamespaces(disk DiskID) int {
	return len(slices.DeleteFunc(inv.sameDrive(disk), func(d *BlockDevice) bool { return d.Disk.Namespace == disk.Namespace }))
}

func (inv *Inventory) sameDrive(disk DiskID) (devices []*BlockDevice) {
	for _, key := range disk.lookupKeys() {
		for _, d := range inv.byKey[key] {
			if d.onDriveOf(disk) && !slices.Contains(devices, d) {
				devices = append(devices, d)
			}
		}
	}
	return devices
}

// onDriveOf holds for that disk, and for the other namespaces of its drive. In a cloud or
// over a network, the namespaces of one controller are disks of their own.
func (d *BlockDevice) onDriveOf(disk DiskID) bool {
	switch {
	case d.Kind != KindDisk:
		return false
	case d.Disk.Matches(disk):
		return true
	case d.Network != "", isInstanceStore(d.Disk):
		return false
	default:
		return d.Disk.OtherNamespaceOf(disk)
	}
}

// OtherNamespaceOf holds for two namespaces of one NVMe controller.
func (d DiskID) OtherNamespaceOf(o DiskID) bool {
	sameController := d.Serial != "" && d.Serial == o.Serial && d.Model == o.Model
	return sameController && d.Namespace != o.Namespace
}
