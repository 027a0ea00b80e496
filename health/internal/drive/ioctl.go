package drive

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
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

func (fd descriptor) scsi(cdb []byte, size int) (reply, error) {
	data, senseData, err := kernel.SCSI(int(fd), cdb, size)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = ioctlError(errno, "CAP_SYS_RAWIO")
	}
	return reply{data, senseData}, err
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
