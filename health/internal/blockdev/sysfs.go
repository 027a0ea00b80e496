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

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Attribute reads one small kernel file, or gives "".
func Attribute(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	var page [4096]byte
	n, err := unix.Read(fd, page[:])
	if closeErr := unix.Close(fd); err != nil || closeErr != nil {
		return ""
	}
	return strings.Trim(string(page[:n]), " \t\n\x00")
}

// Number reads a decimal or 0x attribute, or gives 0.
func Number(dir, name string) int64 {
	n, _ := strconv.ParseInt(Attribute(dir, name), 0, 64)
	return n
}

func children(dir string) []string {
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names
}

// ReadStatus reads only the files that the kind of device has.
func ReadStatus(d *discovery.BlockDevice) fact.Status {
	var s fact.Status
	switch {
	case d.Kind == discovery.KindRAID:
		s.Array = readArray(d.SysDir)
	case d.Kind != discovery.KindDisk:
		s.Suspended = Attribute(d.SysDir, "dm/suspended") == "1"
		members, gone := readMembers(d.SysDir)
		if d.Kind == discovery.KindMultipath {
			s.Paths = int64(members - len(gone))
		} else {
			s.Gone = gone
		}
	case d.Transport == discovery.TransportNVMe:
		s.Links = nvmeLinks(d.SysDir + "/device")
		if strings.Contains(d.SysDir, "/nvme-subsystem/") {
			s.Paths = int64(len(s.Links))
		}
	case SpeaksSCSI(d):
		dir := d.SysDir + "/device"
		if state := Attribute(dir, "state"); state != "" {
			s.Links = []fact.Link{{State: state}}
		}
		access := Attribute(dir, "access_state")
		s.Passive = access == "standby" || access == "unavailable"
		s.Asleep = Attribute(dir, "power/runtime_status") == "suspended"
		s.Counted, s.IOErrors, s.Timeouts = true, Number(dir, "ioerr_cnt"), Number(dir, "iotmo_cnt")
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

var controllerName = regexp.MustCompile(`^nvme\d+$`)

// nvmeLinks takes a controller or, under native multipath, a subsystem.
func nvmeLinks(dir string) []fact.Link {
	if state := Attribute(dir, "state"); state != "" {
		target, _ := os.Readlink(dir)
		return []fact.Link{{Controller: target[strings.LastIndex(target, "/")+1:], State: state}}
	}
	var links []fact.Link
	for _, name := range children(dir) {
		if controllerName.MatchString(name) {
			links = append(links, fact.Link{Controller: name, State: Attribute(dir, name+"/state")})
		}
	}
	return links
}

// readMembers counts what a dm or md device is built on. The kernel goes on
// listing a member that was pulled, as a link that leads nowhere.
func readMembers(device string) (count int, gone []string) {
	names := children(device + "/slaves")
	for _, name := range names {
		_, target := os.Stat(device + "/slaves/" + name)
		// The link itself goes when a map is reloaded without that member.
		if _, link := os.Lstat(device + "/slaves/" + name); link == nil && errors.Is(target, os.ErrNotExist) {
			gone = append(gone, name)
		}
	}
	return len(names), gone
}

func readArray(device string) fact.Array {
	dir := device + "/md"
	_, gone := readMembers(device)
	a := fact.Array{Level: Attribute(dir, "level"), State: Attribute(dir, "array_state"), Lacking: int(Number(dir, "degraded"))}
	// During a reshape this reads "new (old)".
	disks, _, _ := strings.Cut(Attribute(dir, "raid_disks"), " ")
	a.Disks, _ = strconv.Atoi(disks)
	for _, name := range children(dir) {
		switch member, ok := strings.CutPrefix(name, "dev-"); {
		case !ok:
		case !strings.Contains(Attribute(dir, name+"/state"), "in_sync"):
			a.Inactive = append(a.Inactive, member)
		case slices.Contains(gone, member): // md finds out when it next uses it
			a.Inactive, a.Lacking = append(a.Inactive, member), a.Lacking+1
		}
	}
	return a
}

// Traffic is the device's line of diskstats.
type Traffic struct{ Completed, InFlight int64 }

// ReadTraffic follows the kernel's Documentation/block/stat.rst.
func ReadTraffic(d *discovery.BlockDevice) Traffic {
	const reads, writes, inFlight, discards, flushes = 0, 4, 8, 11, 15
	var t Traffic
	for i, field := range strings.Fields(Attribute(d.SysDir, "stat")) {
		n, _ := strconv.ParseInt(field, 10, 64)
		switch i {
		case reads, writes, discards, flushes:
			t.Completed += n
		case inFlight:
			t.InFlight = n
		}
	}
	return t
}

// bearsIdentity reports whether sysfs shows the identifiers that d was found
// with. A whole inventory would answer too, at a cost that grows with the node.
func bearsIdentity(d *discovery.BlockDevice) bool {
	id, dir := d.Disk, d.SysDir
	agrees := func(want, found string) bool { return want == "" || want == discovery.Printable(found) }
	switch {
	case Attribute(dir, "dev") != d.Num.String():
		return false
	case id.BackingFile != "":
		file := strings.TrimSuffix(Attribute(dir, "loop/backing_file"), " (deleted)")
		return agrees(id.BackingFile, file) && Number(dir, "loop/offset") == id.BackingOffset
	case id.DiskSeq != 0:
		return Number(dir, "diskseq") == id.DiskSeq
	}
	return agrees(id.DMUUID, Attribute(dir, "dm/uuid")) && agrees(id.MDUUID, Attribute(dir, "md/uuid")) &&
		agrees(id.WWID, cmp.Or(Attribute(dir, "wwid"), Attribute(dir, "device/wwid"))) &&
		agrees(id.Serial, cmp.Or(Attribute(dir, "device/serial"), Attribute(dir, "serial"), unitSerial(dir)))
}

// unitSerial skips the four-byte header of the Unit Serial Number VPD page.
func unitSerial(dir string) string {
	page, _ := os.ReadFile(dir + "/device/vpd_pg80")
	return strings.Trim(string(page[min(4, len(page)):]), " \t\n\x00")
}

// Zoned reports whether the device may refuse to read what was never written.
func Zoned(d *discovery.BlockDevice) bool {
	return Attribute(d.SysDir, "queue/zoned") == "host-managed"
}
