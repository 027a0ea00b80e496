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
			if d.Kind == KindDisk && (d.Disk.Matches(disk) || d.besides(disk)) && !slices.Contains(devices, d) {
				devices = append(devices, d)
			}
		}
	}
	return devices
}

// besides holds for two namespaces of one drive. In a cloud or over a network, the
// namespaces of one controller are disks of their own.
func (d *BlockDevice) besides(o DiskID) bool {
	if d.Network != "" || isInstanceStore(d.Disk) {
		return false
	}
	sameDrive := o.Serial != "" && d.Disk.Serial == o.Serial && d.Disk.Model == o.Model
	return sameDrive && d.Disk.Namespace != o.Namespace
}
