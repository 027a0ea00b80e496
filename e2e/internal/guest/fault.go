package guest

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Warning is the Critical Warning byte of the NVMe SMART / Health Information log.
type Warning uint8

// The bits of a Warning.
const (
	SpareLow Warning = 1 << iota
	Temperature
	ReliabilityDegraded
	ReadOnly // Only reported: QEMU still takes writes.
	BackupFailed
)

// CriticalWarning sets what an NVMe drive reports. Zero clears it.
func (g *Guest) CriticalWarning(t scope.T, d *Disk, bits Warning) {
	t.Helper()
	g.qmp.call(t, "qom-set", object{"path": "/machine/peripheral/" + d.id(), "property": "smart_critical_warning", "value": bits})
}

// FailReads makes reads of these 512-byte sectors fail, or of all if none is
// given, in place of earlier errors. The kernel calls that a medium error on
// NVMe, and an I/O error on SATA and virtio-scsi.
func (g *Guest) FailReads(t scope.T, d *Disk, sectors ...int64) {
	t.Helper()
	g.inject(t, d, "read_aio", syscall.EIO, sectors, "read")
}

// FailWrites is FailReads for plain writes.
func (g *Guest) FailWrites(t scope.T, d *Disk, sectors ...int64) {
	t.Helper()
	g.inject(t, d, "write_aio", syscall.EIO, sectors, "write")
}

// RefuseOffloads makes a SCSI disk answer UNMAP and WRITE SAME, which it goes on
// advertising, with ILLEGAL REQUEST.
func (g *Guest) RefuseOffloads(t scope.T, d *Disk) {
	t.Helper()
	g.inject(t, d, "none", syscall.EINVAL, nil, "discard", "write-zeroes")
}

// KillController has an NVMe drive fail a reset, by taking its registers off the bus
// first. It says what the kernel has left of the drive. Unplug and Plug revive it.
func (g *Guest) KillController(t scope.T, d *Disk) (left string) {
	t.Helper()
	return g.Run(t, fmt.Sprintf(`block=/sys/block/$(basename $(readlink -e %s))
		controller=$(readlink -e $block/device); function=$(readlink -e $controller/device)
		zero() { dd if=/dev/zero of=$function/config bs=1 seek=$1 count=$2 conv=notrunc status=none; }
		zero 4 2; zero 16 8 # The command register, and the first base address.
		if echo 1 >$controller/reset_controller; then exit 1; fi
		until [ ! -e $function/nvme ] || grep -qs dead $controller/state; do sleep 0.1; done
		if [ -e $block ]; then echo "a namespace of size $(<$block/size) under a $(<$controller/state) controller"
		else echo "a PCI function with no driver"; fi`, d.Path()))
}

// TrustEUIs probes these NVMe drives again, in order, without the quirk by which
// the kernel hides QEMU's EUIs. Of two drives with one EUI, the first keeps it.
func (g *Guest) TrustEUIs(t scope.T, disks ...*Disk) {
	t.Helper()
	const driver = "/sys/bus/pci/drivers/nvme"
	g.Run(t, "echo 1b36 0010 ffffffff ffffffff 0 0 0 >"+driver+"/new_id")
	functions := make([]string, len(disks))
	for i, d := range disks {
		functions[i] = g.Run(t, fmt.Sprintf("cat /sys/block/$(basename %s)/device/address", g.Device(t, d)))
		g.Run(t, fmt.Sprintf("echo %s >%s/unbind; udevadm settle", functions[i], driver))
	}
	for i, d := range disks {
		g.Run(t, fmt.Sprintf("echo %s >%s/bind", functions[i], driver))
		g.waitVisible(t, d)
	}
}

func (g *Guest) inject(t scope.T, d *Disk, event string, errno syscall.Errno, sectors []int64, iotypes ...string) {
	t.Helper()
	if len(sectors) == 0 {
		sectors = []int64{-1} // To blkdebug, any.
	}
	var rules []object
	for _, sector := range sectors {
		for _, iotype := range iotypes {
			rules = append(rules, object{"event": event, "iotype": iotype, "errno": int(errno), "sector": sector})
		}
	}
	// blkdebug's rules are fixed, so each fault is a new node.
	d.faults++
	name := d.node(fmt.Sprintf("f%d", d.faults))
	g.qmp.call(t, "blockdev-add", object{"driver": "blkdebug", "node-name": name, "image": d.node("file"), "discard": "unmap", "inject-error": rules})
	g.reopen(t, d, name)
}

func (g *Guest) reopen(t scope.T, d *Disk, below string) {
	t.Helper()
	g.qmp.call(t, "blockdev-reopen", object{"options": []object{d.rawNode(below)}})
}

// Throttle limits the disk's throughput.
func (g *Guest) Throttle(t scope.T, d *Disk, bytesPerSecond int64) {
	t.Helper()
	g.qmp.call(t, "qom-set", object{"path": "/objects/" + d.node("group"), "property": "limits", "value": object{"bps-total": bytesPerSecond}})
}

// Hang stops reads and writes from completing, while SMART still answers. When
// the guest's own timeout resets the drive, the requests in flight get through.
func (g *Guest) Hang(t scope.T, d *Disk) {
	t.Helper()
	g.Throttle(t, d, 1)
	// A throttle lets one request pass and makes the rest wait off its debt. This
	// read is that one, unless another came first and it hangs itself.
	g.Run(t, fmt.Sprintf(`dd if=%[1]s of=/dev/null bs=4096 count=1 iflag=direct >/dev/null 2>&1 &
		inflight=/sys/block/$(basename $(readlink -e %[1]s))/inflight
		while kill -0 $! 2>/dev/null; do sleep 0.2; grep -q '[1-9]' $inflight && break; done; true`, d.Path()))
}

// Heal ends injected errors, a throttle and a hang.
func (g *Guest) Heal(t scope.T, d *Disk) {
	t.Helper()
	g.Throttle(t, d, 0)
	g.reopen(t, d, d.node("file")) // This also drains the requests that wait.
}

// DebugDisk is a disk of the guest kernel's scsi_debug driver: the only SCSI
// disk here that has log pages. Its data is in the guest's memory.
type DebugDisk struct {
	Devices []string // One for each path to it, such as /dev/sdc.

	guest *Guest
}

// DebugBadSector is the first of the sectors that DebugDisk.MediumError spoils.
const DebugBadSector = 0x1234

// SCSIDebug loads scsi_debug with a new 64 MiB disk, in place of any earlier one. parameters
// are the module's: "add_host=2 vpd_use_hostno=0" gives two paths to one disk.
func (g *Guest) SCSIDebug(t scope.T, parameters ...string) *DebugDisk {
	t.Helper()
	const blocks = "/sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block/*"
	g.Until(t, "test ! -d /sys/module/scsi_debug || rmmod scsi_debug")
	g.Run(t, "modprobe --first-time scsi_debug dev_size_mb=64 lbpu=1 lbpws=1 "+strings.Join(parameters, " "))
	g.Until(t, fmt.Sprintf("test $(ls -d %s | wc -l) -ge $(cat /sys/bus/pseudo/drivers/scsi_debug/add_host); udevadm settle", blocks))
	return &DebugDisk{guest: g, Devices: strings.Fields(g.Run(t, "for block in "+blocks+"; do echo /dev/${block##*/}; done"))}
}

// Path is the first of Devices.
func (d *DebugDisk) Path() string { return d.Devices[0] }

// PredictFailure sets or clears the TEST bit of the Informational Exceptions
// mode page, with which the disk reports ASC 5Dh, ASCQ FFh.
func (d *DebugDisk) PredictFailure(t scope.T, on bool) {
	t.Helper()
	const testBit = 4
	d.guest.Run(t, fmt.Sprintf("sg_wr_mode -p 0x1c -c 0,0,%d -m 0,0,%d %s", bitIf(on, testBit), testBit, d.Path()))
}

// MediumError makes reads of DebugBadSector fail as unrecovered, or work again.
func (d *DebugDisk) MediumError(t scope.T, on bool) {
	t.Helper()
	const mediumErrorOption = 2
	d.guest.Run(t, fmt.Sprintf("echo %d >/sys/bus/pseudo/drivers/scsi_debug/opts", bitIf(on, mediumErrorOption)))
}

func bitIf(on bool, bit int) int {
	if on {
		return bit
	}
	return 0
}
