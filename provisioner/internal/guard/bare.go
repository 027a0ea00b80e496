package guard

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

const (
	// immutable is FS_IMMUTABLE_FL (linux/fs.h).
	immutable = 0x10
	// ours tells the agent's flag from one that an admin has set, which is left alone.
	ours = "trusted.diskwarden.immutable"
)

// Lock makes the directory below the mount at path immutable, so that a pod which starts
// without the mount cannot write to the node's own disk.
func Lock(path string) error {
	bare, err := openBare(path)
	if err == nil {
		err = errors.Join(bare.lock(path), bare.Close())
	}
	if err != nil {
		return fmt.Errorf("a pod that starts without its mount could write to the directory below it: %w", errno(err))
	}
	return nil
}

// Unlock undoes Lock. A directory that cannot be reached is taken not to be locked.
func Unlock(path string) error {
	bare, err := openBare(path)
	if err != nil {
		return nil
	}
	if err := errors.Join(bare.unlock(), bare.Close()); err != nil {
		return fmt.Errorf("the directory below its mount is still immutable: %w", errno(err))
	}
	return nil
}

type bareDirectory struct{ *os.File }

// openBare goes through a private copy of the parent's mount, on which nothing is mounted.
// That takes Linux 5.2.
func openBare(path string) (bareDirectory, error) {
	parent, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return bareDirectory{}, err
	}
	defer func() { _ = unix.Close(parent) }() // nothing was written through it
	fd, err := unix.Openat(parent, filepath.Base(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return bareDirectory{}, err
	}
	return bareDirectory{os.NewFile(uintptr(fd), path)}, nil
}

func (b bareDirectory) fd() int { return int(b.Fd()) }

func (b bareDirectory) lock(path string) error {
	mounted, itself, err := b.against(path)
	if err != nil {
		return err
	}
	if mounted && itself {
		return b.unlock() // it is bind-mounted on itself, and so is the volume
	}
	flags, err := b.flags()
	if err != nil || flags&immutable != 0 {
		return err
	}
	// It may be such a volume, whose tenant has it before the mount is made.
	if _, err := b.ReadDir(1); !mounted && !errors.Is(err, io.EOF) {
		return errors.New("it holds files")
	}
	if err := unix.Fsetxattr(b.fd(), ours, nil, 0); err != nil {
		return err
	}
	return b.setFlags(flags | immutable)
}

// against reports whether anything is mounted at path, and whether path shows this very directory.
func (b bareDirectory) against(path string) (mounted, itself bool, err error) {
	shown, err := os.Open(path)
	if err != nil {
		return false, false, err
	}
	defer func() { _ = shown.Close() }() // it was only read
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return false, false, err
	}
	defer func() { _ = parent.Close() }() // it was only read
	own, ownErr := kernel.MountID("/proc", int(shown.Fd()))
	around, aroundErr := kernel.MountID("/proc", int(parent.Fd()))
	top, topErr := shown.Stat()
	bare, bareErr := b.Stat()
	return own != around, os.SameFile(top, bare), errors.Join(ownErr, aroundErr, topErr, bareErr)
}

func (b bareDirectory) unlock() error {
	if _, err := unix.Fgetxattr(b.fd(), ours, nil); err != nil {
		return nil
	}
	flags, err := b.flags()
	if err == nil {
		err = b.setFlags(flags &^ immutable)
	}
	if err != nil {
		return err
	}
	return unix.Fremovexattr(b.fd(), ours)
}

func (b bareDirectory) flags() (int, error) { return unix.IoctlGetInt(b.fd(), unix.FS_IOC_GETFLAGS) }

func (b bareDirectory) setFlags(flags int) error {
	if err := unix.IoctlSetPointerInt(b.fd(), unix.FS_IOC_SETFLAGS, flags); err != nil {
		return err
	}
	return b.Sync()
}
