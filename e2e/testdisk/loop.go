package testdisk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const loopControl = "/dev/loop-control"

// Loop is the descriptor, opened for direct IO, that owns a loop device. The
// kernel detaches the device when its last descriptor is closed, and not before.
type Loop struct {
	*os.File
	number int
}

// NewLoop maps a file with that logical block size. The device is a new one,
// since the kernel remembers what an earlier file could not do.
func NewLoop(file string, block int) (*Loop, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	// Not os.OpenFile: polling a file that this process serves can deadlock.
	backing, err := unix.Open(file, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: file, Err: err}
	}
	defer unix.Close(backing)
	config := unix.LoopConfig{Fd: uint32(backing), Size: uint32(block), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}}
	copy(config.Info.File_name[:unix.LO_NAME_SIZE-1], file)
	for range 1000 {
		var loop *Loop
		if loop, err = addLoop(control, &config); err == nil {
			return loop, nil
		}
		// Somebody else has taken or removed the new device.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return nil, fmt.Errorf("attach a loop device to %s: %w", file, err)
}

func addLoop(control *os.File, config *unix.LoopConfig) (*Loop, error) {
	number, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), unix.LOOP_CTL_ADD, ^uintptr(0))
	if errno != 0 {
		return nil, errno
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return &Loop{device, int(number)}, nil
}

// Release closes the descriptor and removes the device, which the kernel refuses
// while it has another user. A second call does nothing.
func (l *Loop) Release() {
	if l.Close() != nil {
		return
	}
	if control, err := os.OpenFile(loopControl, os.O_RDWR, 0); err == nil {
		_ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, l.number)
		_ = control.Close()
	}
}
