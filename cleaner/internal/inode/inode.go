// Package inode reads and sets the attributes of one open file that chattr and
// xfs_io show. It opens nothing.
package inode

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Flags are the FS_*_FL bits of linux/fs.h.
type Flags uint32

// The flags that have a name here.
const (
	Immutable      Flags = 0x10
	AppendOnly     Flags = 0x20
	Encrypted      Flags = 0x800
	ProjectInherit Flags = 0x20000000
	// Settable is what chattr can change on a directory: suc, S, i, a, d, A, m,
	// j, t, D, T, C, x, P and F. The rest describes how it is stored.
	Settable Flags = 0xff | 0x400 | 0x4000 | 0x8000 | 0x10000 | 0x20000 | 0x800000 | 0x2000000 | ProjectInherit | 0x40000000
)

// Extended is struct fsxattr of linux/fs.h.
type Extended struct {
	Flags, ExtentSize, _, Project, CowExtentSize uint32
	_                                            [8]byte
}

// XProjectInherit is ProjectInherit as a bit of Extended.Flags.
const XProjectInherit = 0x200

// The direction bits of an ioctl number depend on the architecture, so they
// are taken from numbers that x/sys knows.
const (
	directionBits = 0xe0000000
	reads         = unix.FS_IOC_GETFLAGS & directionBits
	writes        = unix.FS_IOC_SETFLAGS & directionBits

	getExtended       = reads | 28<<16 | 'X'<<8 | 31
	setExtended       = writes | 28<<16 | 'X'<<8 | 32
	getSubvolumeFlags = reads | 8<<16 | 0x94<<8 | 25
	setSubvolumeFlags = writes | 8<<16 | 0x94<<8 | 26
)

func ioctl[T any](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

// get leaves arg zero on a filesystem that has no such attribute.
func get[T any](fd int, request uintptr, arg *T) error {
	err := ioctl(fd, request, arg)
	if errors.Is(err, unix.ENOTTY) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// ChangeFlags sets the bits of mask to those of want, if they differ.
func ChangeFlags(fd int, mask, want Flags) error {
	flags, err := GetFlags(fd)
	if err != nil || flags&mask == want&mask {
		return err
	}
	// The ioctl's number declares a long, though the kernel reads an int. FUSE copies the
	// declared size, so the buffer has room for a long.
	return ioctl(fd, unix.FS_IOC_SETFLAGS, &[2]Flags{flags&^mask | want&mask})
}

// GetFlags gives 0 on a filesystem without flags.
func GetFlags(fd int) (Flags, error) {
	var flags [2]Flags
	err := get(fd, unix.FS_IOC_GETFLAGS, &flags)
	return flags[0], err
}

// GetExtended gives the zero value on a filesystem without such attributes.
func GetExtended(fd int) (Extended, error) {
	var x Extended
	err := get(fd, getExtended, &x)
	return x, err
}

// SetExtended sets them.
func SetExtended(fd int, x Extended) error { return ioctl(fd, setExtended, &x) }

// ThawSubvolume makes a read-only btrfs subvolume writable. On btrfs, it does
// nothing to any other directory.
func ThawSubvolume(fd int) error {
	const readOnly = 1 << 1
	var flags uint64
	if err := get(fd, getSubvolumeFlags, &flags); err != nil || flags&readOnly == 0 {
		return err
	}
	flags &^= readOnly
	return ioctl(fd, setSubvolumeFlags, &flags)
}
