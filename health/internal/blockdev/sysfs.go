// Package blockdev owns the reading of one block device: its sectors, and what
// sysfs says of it. It proves that a descriptor leads to the expected disk,
// and never writes or opens exclusively.
package blockdev

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs/blockdevice"

	"github.com/diskwarden/diskwarden/discovery/kernel"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Sysfs reads the state of a node's devices.
type Sysfs struct {
	host  discovery.Host
	boot  string
	block blockdevice.FS
}

// NewSysfs reads the host's sysfs.
func NewSysfs(host discovery.Host) Sysfs {
	block, _ := blockdevice.NewFS(host.Proc, host.Sys) // without those two, discovery finds no device to ask about
	return Sysfs{host, host.BootID(), block}
}

// Status reads only the files that the kind of device has.
func (sys Sysfs) Status(d *discovery.BlockDevice) fact.Status {
	var s fact.Status
	switch {
	case d.Kind == discovery.KindRAID:
		s.Array = readArray(d.SysDir)
	case d.Kind != discovery.KindDisk:
		s.Suspended = kernel.Attribute(d.SysDir, "dm/suspended") == "1"
		members, gone := readMembers(d.SysDir)
		if d.Kind == discovery.KindMultipath {
			s.Paths = int64(members - len(gone))
		} else {
			s.Gone = gone
		}
	case d.Transport == discovery.TransportNVMe:
		s.Links = nvmeLinks(d.SysDir + "/device")
		if inSubsystem(d) {
			s.Paths = int64(len(s.Links))
		}
	case SpeaksSCSI(d):
		dir := d.SysDir + "/device"
		if state := kernel.Attribute(dir, "state"); state != "" {
			s.Links = []fact.Link{{State: state}}
		}
		access := kernel.Attribute(dir, "access_state")
		s.Passive = access == "standby" || access == "unavailable"
		s.Asleep = kernel.Attribute(dir, "power/runtime_status") == "suspended"
		counts, err := sys.block.SysBlockDeviceIOStat(d.Name)
		s.Counted, s.IOErrors, s.Timeouts = err == nil, int64(counts.IOErrCount), kernel.Number(dir, "iotmo_cnt")
	}
	return s
}

// SpeaksSCSI reports whether the device belongs to the kernel's SCSI layer.
func SpeaksSCSI(d *discovery.BlockDevice) bool {
	switch d.Transport {
	case discovery.TransportSATA, discovery.TransportSAS, discovery.TransportSCSI, discovery.TransportUSB:
		return true
	default:
		return false
	}
}

// inSubsystem reports whether an NVMe namespace is under native multipath.
func inSubsystem(d *discovery.BlockDevice) bool {
	return strings.Contains(d.SysDir, "/nvme-subsystem/")
}

var controllerName = regexp.MustCompile(`^nvme\d+$`)

// nvmeLinks takes a controller or, under native multipath, a subsystem.
func nvmeLinks(dir string) []fact.Link {
	if state := kernel.Attribute(dir, "state"); state != "" {
		target, _ := os.Readlink(dir)
		return []fact.Link{{Controller: target[strings.LastIndex(target, "/")+1:], State: state}}
	}
	var links []fact.Link
	for _, name := range kernel.Children(dir) {
		if controllerName.MatchString(name) {
			links = append(links, fact.Link{Controller: name, State: kernel.Attribute(dir, name+"/state")})
		}
	}
	return links
}

// readMembers counts what a dm or md device is built on. The kernel goes on
// listing a member that was pulled, as a link that leads nowhere.
func readMembers(device string) (count int, gone []string) {
	names := kernel.Children(device + "/slaves")
	for _, name := range names {
		_, target := os.Stat(device + "/slaves/" + name)
		// The link itself goes when a map is reloaded without that member.
		if _, link := os.Lstat(device + "/slaves/" + name); link == nil && errors.Is(target, os.ErrNotExist) {
			gone = append(gone, name)
		}
	}
	return len(names), gone
}

// readArray does not use procfs's Mdraids, which fails for all arrays if one of
// them lacks a file, as an inactive array and any array of Linux 5.4 do.
func readArray(device string) fact.Array {
	dir := device + "/md"
	_, gone := readMembers(device)
	a := fact.Array{Level: kernel.Attribute(dir, "level"), State: kernel.Attribute(dir, "array_state"), Lacking: int(kernel.Number(dir, "degraded"))}
	// During a reshape this reads "new (old)".
	disks, _, _ := strings.Cut(kernel.Attribute(dir, "raid_disks"), " ")
	a.Disks, _ = strconv.Atoi(disks)
	for _, name := range kernel.Children(dir) {
		switch member, ok := strings.CutPrefix(name, "dev-"); {
		case !ok:
		case !strings.Contains(kernel.Attribute(dir, name+"/state"), "in_sync"):
			a.Inactive = append(a.Inactive, member)
		case slices.Contains(gone, member): // md finds out when it next uses it
			a.Inactive, a.Lacking = append(a.Inactive, member), a.Lacking+1
		}
	}
	return a
}

// Firmware is the revision that the kernel read when it found the disk. For SCSI
// and SATA that is at most four characters.
func Firmware(d *discovery.BlockDevice) string {
	return discovery.Printable(cmp.Or(kernel.Attribute(d.SysDir, "device/firmware_rev"), kernel.Attribute(d.SysDir, "device/rev")))
}
