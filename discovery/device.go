//go:build linux

package discovery

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// sectorSize is the unit of sysfs "size" and "start", whatever the disk's own.
const sectorSize = 512

// DevNum is a device number. The kernel reuses them: it is no identity.
type DevNum struct{ Major, Minor uint32 }

func devNumOf(dev uint64) DevNum { return DevNum{unix.Major(dev), unix.Minor(dev)} }

func (n DevNum) String() string { return fmt.Sprintf("%d:%d", n.Major, n.Minor) }

// DeviceKind is a block device's part in a stack.
type DeviceKind string

// The kinds of block device.
const (
	KindDisk      DeviceKind = "disk"
	KindPartition DeviceKind = "partition"
	KindMapper    DeviceKind = "dm"
	KindMultipath DeviceKind = "multipath"
	KindRAID      DeviceKind = "md"
	KindCache     DeviceKind = "bcache"
)

// BlockDevice is one device as one Inventory saw it. It is never changed
// afterwards.
type BlockDevice struct {
	// Name is the kernel's name, good until the device goes.
	Name string
	Num  DevNum
	// Node is the device's file under /dev, and SysDir its sysfs directory.
	Node, SysDir string
	Kind         DeviceKind
	Transport    Transport
	// Network is the transport over which a disk is reached, if it is not a local one.
	Network    Transport
	Size       int64
	Rotational bool
	Removable  bool
	ReadOnly   bool
	// Zoned is set for a host-managed zoned device, which takes writes only in order.
	Zoned bool
	// Region identifies the device; for a partition, Disk is its parent's.
	Region
	// Below is a partition's disk or a stacked device's members. Above is the
	// reverse: partitions and holders.
	Below, Above []*BlockDevice

	// attachment is the kernel's diskseq, or 0 before Linux 5.15.
	attachment int64
	// silentSince is when the disk was asked for its serial number, if it has not told.
	silentSince time.Time
}

// walk visits d and whatever next leads to, each device once.
func (d *BlockDevice) walk(next func(*BlockDevice) []*BlockDevice) []*BlockDevice {
	seen := []*BlockDevice{d}
	for i := 0; i < len(seen); i++ {
		for _, n := range next(seen[i]) {
			if !slices.Contains(seen, n) {
				seen = append(seen, n)
			}
		}
	}
	return seen
}

func (d *BlockDevice) andBelow() []*BlockDevice {
	return d.walk(func(d *BlockDevice) []*BlockDevice { return d.Below })
}

func (d *BlockDevice) andAbove() []*BlockDevice {
	return d.walk(func(d *BlockDevice) []*BlockDevice { return d.Above })
}

// whole is the device itself, or the one that it is a partition of.
func (d *BlockDevice) whole() *BlockDevice {
	if d.Kind == KindPartition {
		return d.Below[0]
	}
	return d
}

// Identity is the identity of the device taken as a volume.
func (d *BlockDevice) Identity() Identity {
	return Identity{Region: d.Region, Below: regionsUnder(d.andBelow()[1:], d)}
}

// regionsUnder leaves out a disk that is reached only through one of its
// partitions: the volume does not cover the rest of it.
func regionsUnder(stack []*BlockDevice, top *BlockDevice) []Region {
	var regions []Region
	for _, d := range stack {
		viaPartition := slices.ContainsFunc(d.Above, func(p *BlockDevice) bool {
			return p.Kind == KindPartition && (p == top || slices.Contains(stack, p))
		})
		if !viaPartition {
			regions = append(regions, d.Region)
		}
	}
	return regions
}

// readDevice describes the whole device /sys/block/<name> and its partitions.
// It gives nothing for what is not storage: an idle loop device, or one of
// the hidden paths of a native NVMe multipath namespace.
func (h Host) readDevice(name, boot string, serial *question[string]) []*BlockDevice {
	link := h.Sys + "/block/" + name
	if strings.HasPrefix(name, "loop") && kernel.Attribute(link, "loop/backing_file") == "" {
		return nil
	}
	dir := link
	if target, err := os.Readlink(link); err == nil {
		dir = filepath.Join(h.Sys, "block", target)
	}
	d := h.newDevice(name, dir)
	if d == nil {
		return nil
	}
	d.Rotational = kernel.Attribute(dir, "queue/rotational") == "1"
	d.Kind, d.Zoned = KindDisk, kernel.Attribute(dir, "queue/zoned") == "host-managed"
	id := readIdentifiers(name, dir, func() string { return d.ownSerial(serial) })
	switch {
	case strings.HasPrefix(name, "loop"):
		d.Transport = TransportLoop
		if id.BackingFile == "" {
			return nil // detached while it was read
		}
	case strings.HasPrefix(name, "dm-"):
		d.Kind = KindMapper
		if strings.HasPrefix(id.DMUUID, "mpath-") {
			d.Kind = KindMultipath
		}
		id.Slot = "dm/" + Printable(kernel.Attribute(dir, "dm/name"))
	case strings.HasPrefix(name, "md"):
		d.Kind, id.Slot = KindRAID, "md/"+name
	case strings.HasPrefix(name, "bcache"):
		d.Kind, id.Slot = KindCache, bcacheSlot+strings.TrimPrefix(name, "bcache")
	default:
		d.Transport, d.Removable = transportOf(name, dir), kernel.Attribute(dir, "removable") == "1"
		d.Network = networkOf(name, dir, id.Model)
		id.Slot = slotOf(strings.TrimPrefix(controllerPath(dir), h.Sys))
	}
	id.Size, id.Weak = d.Size, id.strongest() == ""
	id.Boot, id.DiskSeq = boot, kernel.Number(dir, "diskseq")
	d.Disk, d.attachment = id, id.DiskSeq
	return append([]*BlockDevice{d}, h.readPartitions(d)...)
}

func (h Host) newDevice(name, dir string) *BlockDevice {
	d := &BlockDevice{Name: name, SysDir: dir, Node: h.Dev + "/" + strings.ReplaceAll(name, "!", "/")}
	var ok bool
	d.Num, ok = parseDevNum(kernel.Attribute(dir, "dev"))
	if !ok || d.Num == (DevNum{}) {
		return nil
	}
	d.Size = kernel.Number(dir, "size") * sectorSize
	d.ReadOnly = kernel.Attribute(dir, "ro") == "1"
	return d
}

func (h Host) readPartitions(disk *BlockDevice) []*BlockDevice {
	var parts []*BlockDevice
	for _, name := range kernel.Children(disk.SysDir) {
		if !strings.HasPrefix(name, disk.Name) {
			continue
		}
		p := h.newDevice(name, disk.SysDir+"/"+name)
		if p == nil {
			continue
		}
		start := kernel.Number(p.SysDir, "start")
		if start == 0 && kernel.Attribute(p.SysDir, "start") == "" {
			continue // gone while it was read; it must not pass for the whole disk
		}
		p.Kind, p.Transport, p.Rotational, p.Removable = KindPartition, disk.Transport, disk.Rotational, disk.Removable
		p.attachment, p.Zoned = disk.attachment, disk.Zoned
		p.Region = Region{Disk: disk.Disk, Partition: Extent{start * sectorSize, p.Size}}
		p.Below, disk.Above = []*BlockDevice{disk}, append(disk.Above, p)
		parts = append(parts, p)
	}
	return parts
}

// readIdentifiers reads what a whole device says of who it is. ownSerial gives
// its attribute "serial", which a virtio disk has to be asked for.
func readIdentifiers(name, dir string, ownSerial func() string) DiskID {
	switch {
	case strings.HasPrefix(name, "loop"):
		file := strings.TrimSuffix(kernel.Attribute(dir, "loop/backing_file"), " (deleted)")
		return DiskID{BackingFile: Printable(file), BackingOffset: kernel.Number(dir, "loop/offset")}
	case strings.HasPrefix(name, "dm-"):
		return DiskID{DMUUID: Printable(kernel.Attribute(dir, "dm/uuid"))}
	case strings.HasPrefix(name, "md"):
		return DiskID{MDUUID: meaningful(kernel.Attribute(dir, "md/uuid"))}
	}
	return DiskID{
		NGUID:     meaningful(kernel.Attribute(dir, "nguid")),
		EUI:       meaningful(strings.ReplaceAll(kernel.Attribute(dir, "eui"), " ", "")),
		WWID:      meaningful(cmp.Or(kernel.Attribute(dir, "wwid"), kernel.Attribute(dir, "device/wwid"))),
		Model:     Printable(modelOf(dir)),
		Serial:    meaningful(cmp.Or(kernel.Attribute(dir, "device/serial"), ownSerial(), unitSerial(vitalPage(dir, "80")))),
		Namespace: kernel.Number(dir, "nsid"),
	}
}

func modelOf(dir string) string {
	model := kernel.Attribute(dir, "device/model")
	if kernel.Attribute(dir, "device/vendor") != "ATA" {
		return model
	}
	return cmp.Or(ataModel(vitalPage(dir, "89")), model)
}

// vitalPage gives the kernel's copy of a SCSI VPD page, if it has one.
func vitalPage(dir, page string) []byte {
	return []byte(kernel.Bytes(dir, "device/vpd_pg"+page))
}

// unitSerial reads the Unit Serial Number page (SPC-4, 7.8.18): a header of
// four bytes, then the text.
func unitSerial(page []byte) string {
	return strings.Trim(string(page[min(4, len(page)):]), " \x00")
}

// ataModel reads the ATA Information page (SAT-3, 12.4.2), since the SCSI layer
// keeps only 16 of a SATA model's 40 characters. The page ends with the drive's
// IDENTIFY DEVICE data, whose words 27 to 46 hold them in swapped pairs.
func ataModel(page []byte) string {
	const commandAt, identifyDevice, first, end = 56, 0xec, 60 + 2*27, 60 + 2*47
	if len(page) < end || page[commandAt] != identifyDevice {
		return ""
	}
	var model []byte
	for pair := range slices.Chunk(page[first:end], 2) {
		model = append(model, pair[1], pair[0])
	}
	return strings.Trim(string(model), " \x00")
}

var placeholder = regexp.MustCompile(`^(naa\.|eui\.|uuid\.)?[0:\- ]*$`)

// meaningful drops the all-zero identifiers of devices that have none.
func meaningful(id string) string {
	if placeholder.MatchString(id) {
		return ""
	}
	return Printable(id)
}

func transportOf(name, dir string) Transport {
	switch {
	case strings.HasPrefix(name, "nvme"):
		return TransportNVMe
	case strings.Contains(dir, "/usb"):
		return TransportUSB
	case strings.HasPrefix(name, "vd"):
		return TransportVirtio
	case kernel.Attribute(dir, "device/vendor") == "ATA":
		return TransportSATA
	case kernel.Attribute(dir, "device/sas_address") != "":
		return TransportSAS
	case strings.HasPrefix(name, "sd"):
		return TransportSCSI
	default:
		return TransportOther
	}
}

// inSubsystem holds for a native multipath NVMe namespace, which sysfs files under
// a virtual subsystem.
func inSubsystem(dir string) bool {
	return strings.HasPrefix(filepath.Base(filepath.Dir(dir)), "nvme-subsys")
}

// controllerPath leads from such a namespace to its first controller.
func controllerPath(dir string) string {
	if !inSubsystem(dir) {
		return dir
	}
	subsystem := filepath.Dir(dir)
	for _, name := range kernel.Children(subsystem) {
		if target, err := os.Readlink(subsystem + "/" + name); err == nil && strings.HasPrefix(name, "nvme") {
			return filepath.Join(subsystem, target, filepath.Base(dir))
		}
	}
	return dir
}

// probeOrder finds the numbers in a sysfs path that depend on the order in
// which the kernel met its controllers.
var probeOrder = regexp.MustCompile(`/(host|target|virtio|nvme-subsys|nvme|port-|end_device-|expander-|session)\d+|/\d+(:\d+:\d+:\d+)`)

func slotOf(sysPath string) string {
	if strings.HasPrefix(sysPath, "/devices/virtual/block/") {
		return strings.TrimPrefix(sysPath, "/devices/")
	}
	parent := strings.TrimSuffix(filepath.Dir(sysPath), "/block")
	return strings.TrimPrefix(probeOrder.ReplaceAllString(parent, "/$1$2"), "/devices/")
}
