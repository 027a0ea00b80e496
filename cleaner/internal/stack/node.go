package stack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Node is the Prober of the real node. A hung device can block it.
type Node struct{}

// Form is what is asked of a device-mapper device.
type Form uint32

// The forms.
const (
	// Status does not make a thin pool commit its metadata.
	Status Form = unix.DM_NOFLUSH_FLAG
	// Table may hold a key, so it is only for a device whose type is known.
	Table Form = unix.DM_STATUS_TABLE_FLAG
)

// Targets follows linux/dm-ioctl.h.
func (Node) Targets(d *discovery.BlockDevice, form Form) ([]Target, error) {
	path := filepath.Dir(d.Node) + "/mapper/control"
	control, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	defer func() { _ = unix.Close(control) }() // it was only asked
	for size := 16 << 10; ; size *= 4 {
		buffer := make([]byte, size)
		header := (*unix.DmIoctl)(unsafe.Pointer(&buffer[0]))
		*header = unix.DmIoctl{
			Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: uint32(size), Data_start: unix.SizeofDmIoctl,
			Flags: uint32(form), Dev: unix.Mkdev(d.Num.Major, d.Num.Minor),
		}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(control), unix.DM_TABLE_STATUS, uintptr(unsafe.Pointer(header))); errno != 0 {
			return nil, errno
		}
		if discovery.Printable(unix.ByteSliceToString(header.Uuid[:])) != d.Disk.DMUUID {
			return nil, errors.New("another map has taken its number")
		}
		if header.Flags&unix.DM_BUFFER_FULL_FLAG == 0 {
			return parseTargets(buffer[header.Data_start:], int(header.Target_count))
		}
	}
}

func parseTargets(data []byte, count int) ([]Target, error) {
	targets := make([]Target, count)
	var spec unix.DmTargetSpec
	for i := range targets {
		line := data[min(int(spec.Next), len(data)):]
		n, err := binary.Decode(line, binary.NativeEndian, &spec)
		if err != nil {
			return nil, err
		}
		targets[i] = Target{unix.ByteSliceToString(spec.Target_type[:]), strings.Fields(unix.ByteSliceToString(line[n:]))}
	}
	return targets, nil
}

// ZeroAfterUnmap reads LBPRZ from READ CAPACITY (16) (SBC-3, 5.16). For a SATA
// disk libata answers, and sets the bit only for the models that it trusts.
func (Node) ZeroAfterUnmap(d *discovery.BlockDevice) bool {
	const serviceActionIn, readCapacity16, length, flagsAt, lbprz = 0x9e, 0x10, 32, 14, 0x40
	return ask(d, func(fd int) bool {
		data, sense, err := kernel.SCSI(fd, []byte{0: serviceActionIn, 1: readCapacity16, 13: length, 15: 0}, length)
		answered := err == nil && len(sense) == 0 && len(data) > flagsAt
		return answered && data[flagsAt]&lbprz != 0
	})
}

// MapsFile asks the loop driver.
func (Node) MapsFile(d *discovery.BlockDevice) bool {
	return ask(d, func(fd int) bool {
		info, err := unix.IoctlLoopGetStatus64(fd)
		return err == nil && info.Rdevice == 0
	})
}

// ask gives false for a device that cannot be opened, or is no longer d.
func ask(d *discovery.BlockDevice, question func(fd int) bool) bool {
	fd, err := unix.Open(d.Node, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }() // it was only asked
	return discovery.Attachment{Device: d}.Verify(fd) == nil && question(fd)
}
