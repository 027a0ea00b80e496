package guest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

type bus string

const (
	nvme bus = "NVMe"
	sata bus = "SATA"
	scsi bus = "SCSI"
)

var slots = map[bus]int{nvme: 8, sata: 6, scsi: 32}

// scsiFunction is the PCI address of the virtio-scsi controller.
const scsiFunction = "1c.0"

// DefaultSize is a new Disk's Size.
const DefaultSize = 64 * disk.MiB

// Disk is an emulated drive, or one namespace of an NVMe drive. It belongs to
// the first guest that is given it, and starts zeroed.
type Disk struct {
	Serial string // Up to 20 letters and digits.

	// Change these before a guest is given the disk.
	Size      int64
	Model     string // SATA and SCSI.
	SSD       bool   // SATA and SCSI.
	Removable bool   // SCSI.
	DualPort  bool   // NVMe: two controllers share the namespace. It cannot be hot-plugged.
	Pose      *Pose  // SCSI.
	NoDiscard bool   // SATA and SCSI.
	Zoned     bool   // NVMe: host-managed. It cannot be hot-plugged.
	EUI       uint64 // NVMe: see Guest.TrustEUIs. It cannot be hot-plugged, and may change at a Reboot.

	bus       bus
	namespace int // From 1, or 0 on a drive that has only one.
	medium    string
	slot      int
	plugged   bool
	faults    int // Makes the name of each fault's block node unique.
}

// Pose is the identifiers that a disk shows in place of its own. It lacks one
// that is zero.
type Pose struct {
	Serial string
	WWN    uint64
}

// NVMe describes an NVMe drive.
func NVMe(serial string) *Disk { return &Disk{Serial: serial, Size: DefaultSize, bus: nvme} }

// SATA describes a drive on the AHCI controller.
func SATA(serial string) *Disk { return &Disk{Serial: serial, Size: DefaultSize, bus: sata} }

// SCSI describes a virtio-scsi disk. It has no log pages: see Guest.SCSIDebug.
func SCSI(serial string) *Disk { return &Disk{Serial: serial, Size: DefaultSize, bus: scsi} }

// NVMeNamespaces describes the namespaces of one drive. Give them to Boot or
// Reboot together and in order: QEMU cannot hot-plug them.
func NVMeNamespaces(serial string, count int) []*Disk {
	disks := make([]*Disk, count)
	for i := range disks {
		disks[i] = NVMe(serial)
		disks[i].namespace = i + 1
	}
	return disks
}

// Path is udev's link to the disk in the guest. For a disk with a Pose that is
// the link of its slot, once it has one.
func (d *Disk) Path() string {
	if d.Pose != nil {
		return fmt.Sprintf("/dev/disk/by-path/pci-0000:00:%s-scsi-0:0:%d:0", scsiFunction, d.slot)
	}
	if d.bus == nvme {
		return fmt.Sprintf("/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_%s_%d", d.Serial, max(1, d.namespace))
	}
	return fmt.Sprintf("/dev/disk/by-id/wwn-%#x", d.wwn())
}

func (d *Disk) wwn() uint64 { return 0x5000c500<<32 | uint64(crc32.ChecksumIEEE([]byte(d.Serial))) }

// Fill covers the medium with canaries, from the host.
func (d *Disk) Fill(t scope.T) {
	t.Helper()
	medium, err := os.OpenFile(d.medium, os.O_WRONLY, 0)
	scope.Must(t, err)
	_, err = medium.Write(bytes.Repeat([]byte(disk.Canary), int(d.Size)/len(disk.Canary)))
	scope.Must(t, errors.Join(err, medium.Close()))
}

// Canaries counts the bytes of disk.Canary on the medium, from the host.
func (d *Disk) Canaries(t scope.T) int64 {
	t.Helper()
	return disk.CanariesIn(t, d.medium, 0, d.Size)
}

// Device is the kernel's present name for the disk, such as /dev/nvme0n1.
func (g *Guest) Device(t scope.T, d *Disk) string {
	t.Helper()
	return g.Run(t, "readlink -e "+d.Path())
}

// id names the QEMU device, and node one of the block nodes below it.
func (d *Disk) id() string              { return "d-" + d.Serial }
func (d *Disk) node(role string) string { return fmt.Sprintf("%s-%s-%d", role, d.Serial, d.namespace) }

// storage describes the throttle group and the block nodes, bottom first. They
// outlive the device. Faults are later put between "raw" and "file".
func (g *Guest) storage(t scope.T, d *Disk) (group object, nodes []object) {
	t.Helper()
	if d.medium == "" {
		d.medium = g.file(d.node("disk"))
		medium, err := os.OpenFile(d.medium, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			t.Fatalf("each disk needs a serial of its own: %v", err)
		}
		scope.Must(t, errors.Join(medium.Truncate(d.Size), medium.Close()))
	}
	g.disks = append(g.disks, d)
	return object{"qom-type": "throttle-group", "id": d.node("group")}, []object{
		{"driver": "file", "node-name": d.node("file"), "filename": d.medium, "discard": "unmap"},
		d.rawNode(d.node("file")),
		{"driver": "throttle", "node-name": d.node("top"), "throttle-group": d.node("group"), "file": d.node("raw"), "discard": "unmap"},
	}
}

func (d *Disk) rawNode(below string) object {
	return object{"driver": "raw", "node-name": d.node("raw"), "file": below, "discard": "unmap"}
}

func (d *Disk) devices() []object {
	device := object{"id": d.id(), "serial": d.Serial, "drive": d.node("top")}
	if d.bus == nvme {
		return d.nvmeDevices(device)
	}
	device["wwn"], device["rerror"], device["werror"] = d.wwn(), "report", "report"
	if d.SSD {
		device["rotation_rate"] = 1
	}
	if d.NoDiscard {
		device["discard_granularity"] = 0
	}
	model := "model"
	if d.bus == sata {
		device["driver"], device["bus"] = "ide-hd", fmt.Sprintf("ide.%d", d.slot)
	} else {
		device["driver"], device["bus"], device["scsi-id"], device["removable"] = "scsi-hd", "scsi.0", d.slot, d.Removable
		model = "product"
	}
	if d.Model != "" {
		device[model] = d.Model
	}
	if d.Pose != nil {
		if device["serial"], device["wwn"] = d.Pose.Serial, d.Pose.WWN; d.Pose.Serial == "" {
			delete(device, "serial")
		}
	}
	return []object{device}
}

// hasNamespaceDevice holds if QEMU needs a device for the namespace, apart from the controller.
func (d *Disk) hasNamespaceDevice() bool {
	return d.namespace > 0 || d.DualPort || d.Zoned || d.EUI != 0
}

func (d *Disk) nvmeDevices(controller object) []object {
	controller["driver"], controller["bus"] = "nvme", fmt.Sprintf("port%d", d.slot)
	if !d.hasNamespaceDevice() {
		return []object{controller}
	}
	delete(controller, "drive")
	namespace := object{"driver": "nvme-ns", "bus": d.id(), "nsid": max(1, d.namespace), "drive": d.node("top")}
	if d.EUI != 0 {
		namespace["eui64"] = d.EUI
	}
	if d.Zoned {
		namespace["zoned"], namespace["zoned.zone_size"] = true, disk.MiB
	}
	switch {
	case d.DualPort:
		subsystem := d.node("subsystem")
		controller["subsys"] = subsystem
		second := object{"driver": "nvme", "serial": d.Serial, "subsys": subsystem, "bus": "pcie.0"}
		return []object{{"driver": "nvme-subsys", "id": subsystem, "nqn": d.Serial}, controller, second, namespace}
	case d.namespace <= 1:
		return []object{controller, namespace}
	default:
		return []object{namespace}
	}
}

func (g *Guest) diskArgs(t scope.T, disks []*Disk) (args []string) {
	t.Helper()
	for _, d := range g.disks {
		d.plugged = false
	}
	g.disks = nil
	for _, d := range disks {
		if d.namespace <= 1 {
			d.slot, d.plugged = g.freeSlot(t, d.bus), true
		}
		group, nodes := g.storage(t, d)
		args = append(args, "-object", group.String())
		for _, node := range nodes {
			args = append(args, "-blockdev", node.String())
		}
		for _, device := range d.devices() {
			args = append(args, "-device", device.String())
		}
	}
	return args
}

func (g *Guest) freeSlot(t scope.T, b bus) int {
	t.Helper()
	for slot := range slots[b] {
		if !slices.ContainsFunc(g.disks, func(d *Disk) bool { return d.plugged && d.bus == b && d.slot == slot }) {
			return slot
		}
	}
	t.Fatalf("all %d %s slots are taken", slots[b], b)
	return 0
}

// Unplug pulls a disk out, and waits until the guest has noticed. QEMU cannot
// hot-plug SATA, so there the guest's kernel is told to drop the disk.
func (g *Guest) Unplug(t scope.T, d *Disk) {
	t.Helper()
	if d.bus == sata {
		g.Run(t, fmt.Sprintf("echo 1 >/sys/block/$(basename $(readlink -e %s))/device/delete", d.Path()))
	} else {
		g.qmp.call(t, "device_del", object{"id": d.id()})
		scope.Within(t, Patience, "QEMU has removed "+d.Serial, func() bool {
			return !bytes.Contains(g.qmp.call(t, "qom-list", object{"path": "/machine/peripheral"}), []byte(`"`+d.id()+`"`))
		})
		d.plugged = false
	}
	g.Until(t, "test ! -L "+d.Path())
}

// Plug puts a new or unplugged disk into the first free slot of its bus, and
// waits until the guest has it. On SATA it only undoes Unplug.
func (g *Guest) Plug(t scope.T, d *Disk) {
	t.Helper()
	if d.bus == sata && d.plugged {
		g.Run(t, fmt.Sprintf("echo '- - -' | tee /sys/class/ata_port/ata%d/device/host*/scsi_host/*/scan", d.slot+1))
		g.waitVisible(t, d)
		return
	}
	g.plugInto(t, d, g.freeSlot(t, d.bus))
}

// Swap unplugs a disk and puts another of the same bus into its slot. If
// nothing holds the old one, the new one gets its kernel name.
func (g *Guest) Swap(t scope.T, out, in *Disk) {
	t.Helper()
	g.Unplug(t, out)
	g.plugInto(t, in, out.slot)
}

func (g *Guest) plugInto(t scope.T, d *Disk, slot int) {
	t.Helper()
	if d.bus == sata || d.hasNamespaceDevice() {
		t.Fatalf("QEMU cannot hot-plug a SATA disk or an NVMe namespace: give %s to Boot or Reboot", d.Serial)
	}
	if !slices.Contains(g.disks, d) {
		group, nodes := g.storage(t, d)
		g.qmp.call(t, "object-add", group)
		for _, node := range nodes {
			g.qmp.call(t, "blockdev-add", node)
		}
	}
	d.slot, d.plugged = slot, true
	g.qmp.call(t, "device_add", d.devices()[0])
	g.waitVisible(t, d)
}

func (g *Guest) waitVisible(t scope.T, disks ...*Disk) {
	t.Helper()
	script := "true"
	for _, d := range disks {
		script += "; test -b " + d.Path()
	}
	g.Until(t, script)
}
