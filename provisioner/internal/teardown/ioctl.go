package teardown

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// stopArray is STOP_ARRAY of linux/raid/md_u.h.
const stopArray = 0x932

// ioctls is the Driver of the real kernel. mdadm would not do, since it opens an array anew
// by its name, and an image that prepares no disks need not have mdadm or dmsetup.
type ioctls struct{ control string }

func (k ioctls) Idle(layer *discovery.BlockDevice) error {
	if layer.Kind == discovery.KindRAID {
		return explain(layer, idleArray(layer))
	}
	status, err := k.status(layer)
	// Each layer on top has it open once.
	if err == nil && int(status.Open_count) > len(layer.Above) {
		err = unix.EBUSY
	}
	return explain(layer, err)
}

func (k ioctls) Remove(layer *discovery.BlockDevice) error {
	if layer.Kind == discovery.KindRAID {
		return explain(layer, withArray(layer, func(fd int) error { return unix.IoctlSetInt(fd, stopArray, 0) }))
	}
	status, err := k.status(layer)
	if err != nil {
		return explain(layer, err)
	}
	// The kernel hands a map's number to the next map at once, so it is not removed by that.
	request := unix.DmIoctl{Uuid: status.Uuid}
	if status.Uuid[0] == 0 {
		request.Name = status.Name
	}
	return explain(layer, k.mapper(unix.DM_DEV_REMOVE, &request))
}

func explain(layer *discovery.BlockDevice, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("something has %s open (see fuser -v /dev/%s on the node)", discovery.Overlay{layer}, layer.Name)
	default:
		return fmt.Errorf("%s cannot be removed: %w", discovery.Overlay{layer}, err)
	}
}

// idleArray sees only an exclusive open, since md does not tell of others until it is stopped.
func idleArray(array *discovery.BlockDevice) error {
	if len(array.Overlay()) > 0 {
		return nil // the layers on top have that claim
	}
	return withArray(array, func(int) error { return nil })
}

// withArray runs use on a descriptor that is proven to be the array's. While that is open,
// nobody else can stop the array and put another in its place.
func withArray(array *discovery.BlockDevice, use func(fd int) error) error {
	attachment, err := discovery.Attachment{Device: array}.Confirm()
	if err != nil {
		return err
	}
	fd, err := unix.Open(array.Node, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }() // nothing was written through it
	if err := errors.Join(attachment.Verify(fd), sameMembers(array)); err != nil {
		return err
	}
	return use(fd)
}

// status asks about the map that has the layer's number now, and proves that it is the layer.
func (k ioctls) status(layer *discovery.BlockDevice) (unix.DmIoctl, error) {
	status := unix.DmIoctl{Dev: unix.Mkdev(layer.Num.Major, layer.Num.Minor)}
	if err := k.mapper(unix.DM_DEV_STATUS, &status); err != nil {
		return status, err
	}
	text := func(field []byte) string { return discovery.Printable(unix.ByteSliceToString(field)) }
	if text(status.Uuid[:]) != layer.Disk.DMUUID || text(status.Name[:]) != layer.MapName() {
		return status, errChanged
	}
	return status, sameMembers(layer)
}

// mapper follows linux/dm-ioctl.h. Neither of its two commands has data after the header.
func (k ioctls) mapper(command uintptr, request *unix.DmIoctl) error {
	control, err := unix.Open(k.control, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", k.control, err)
	}
	defer func() { _ = unix.Close(control) }() // the command has been answered
	request.Version, request.Data_size = [3]uint32{unix.DM_VERSION_MAJOR}, unix.SizeofDmIoctl
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(control), command, uintptr(unsafe.Pointer(request))); errno != 0 {
		return errno
	}
	return nil
}
