package drive

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// transport carries commands to one drive.
type transport interface {
	// scsi sends a command that reads up to size bytes.
	scsi(cdb []byte, size int) (reply, error)
	// nvmeLog reads a controller-wide log page.
	nvmeLog(page uint8, size int) ([]byte, error)
	// nvmeController reads the Identify Controller data.
	nvmeController() ([]byte, error)
}

// reply is how a SCSI command ended. Sense is empty if its status was GOOD.
type reply struct {
	data  []byte
	sense sense
}

// descriptor is a transport over an open block device.
type descriptor int

const (
	sgIO          = 0x2285
	sgNoTransfer  = -1
	sgFromDevice  = -3
	sgTimeoutMS   = 60_000 // when it runs out the kernel resets the drive, so it is generous
	sgDriverSense = 0x08

	statusGood           = 0x00
	statusCheckCondition = 0x02
)

// sgHeader is struct sg_io_hdr of scsi/sg.h.
type sgHeader struct {
	interfaceID, direction     int32
	cdbLength, senseRoom       uint8
	_                          uint16
	dataLength                 uint32
	data, cdb, sense           *byte
	timeout, _                 uint32
	_                          int32
	_                          uintptr
	status, _, _, senseWritten uint8
	hostStatus, driverStatus   uint16
	residue                    int32
	_, _                       uint32
}

func (fd descriptor) scsi(cdb []byte, size int) (reply, error) {
	data, senseData := make([]byte, size), make([]byte, 64)
	h := sgHeader{
		interfaceID: 'S', direction: sgNoTransfer, timeout: sgTimeoutMS,
		cdbLength: uint8(len(cdb)), cdb: &cdb[0], senseRoom: uint8(len(senseData)), sense: &senseData[0],
	}
	if size > 0 {
		h.direction, h.dataLength, h.data = sgFromDevice, uint32(size), &data[0]
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), sgIO, uintptr(unsafe.Pointer(&h))); errno != 0 {
		return reply{}, ioctlError(errno, "CAP_SYS_RAWIO")
	}
	return h.reply(data, senseData)
}

func (h *sgHeader) reply(data, senseData []byte) (reply, error) {
	// Bits 0 and 7 of the status are reserved.
	switch status := h.status & 0x7e; {
	case h.hostStatus != 0:
		return reply{}, fmt.Errorf("the host adapter failed the command with status 0x%02x", h.hostStatus)
	case h.senseWritten > 0 && (status == statusCheckCondition || h.driverStatus&sgDriverSense != 0):
		return reply{data: data, sense: senseData[:min(int(h.senseWritten), len(senseData))]}, nil
	case status != statusGood:
		return reply{}, fmt.Errorf("the command ended with SCSI status 0x%02x", status)
	default:
		return reply{data: data[:len(data)-min(max(int(h.residue), 0), len(data))]}, nil
	}
}

func (fd descriptor) nvmeLog(page uint8, size int) ([]byte, error) {
	data := make([]byte, size)
	return data, nvmeError(nvmeadmin.Device(fd).Admin(nvmeadmin.GetLogPage(page, data)))
}

func (fd descriptor) nvmeController() ([]byte, error) {
	const identify, controller, size = 0x06, 0x01, 4096 // NVMe Base 2.0, 5.17
	data := make([]byte, size)
	return data, nvmeError(nvmeadmin.Device(fd).Admin(nvmeadmin.Command{Opcode: identify, Dword10: controller, Data: data}))
}

func nvmeError(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return ioctlError(errno, "CAP_SYS_ADMIN")
	}
	if status, ok := errors.AsType[nvmeadmin.StatusError](err); ok && status.Unsupported() {
		return fact.ErrUnsupported
	}
	return err
}

func ioctlError(errno unix.Errno, capability string) error {
	switch {
	case errors.Is(errno, unix.ENOTTY):
		return fact.ErrUnsupported
	case errors.Is(errno, unix.EPERM), errors.Is(errno, unix.EACCES):
		return fmt.Errorf("%w; run as root, with %s", errno, capability)
	default:
		return errno
	}
}
