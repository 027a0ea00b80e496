package tree

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/inode"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

var errMounted = errors.New("another filesystem is mounted there; unmount it")

const directory = unix.O_RDONLY | unix.O_DIRECTORY

// Reopen gives a readable descriptor, with a position of its own, of the
// directory that fd has open.
func Reopen(fd int) (int, error) {
	dir, err := unix.Openat(fd, ".", directory|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("cannot open the top directory: %w", err)
	}
	return dir, nil
}

// Close closes a descriptor that holds no unwritten data.
func Close(fd int) { _ = unix.Close(fd) }

// fence opens names without following a link or leaving one mount.
type fence struct {
	// mount is compared after each open on kernels without openat2. It is empty
	// where the kernel keeps the fence itself.
	mount      string
	btrfs, xfs bool
}

func newFence(root int) (fence, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(root, &fs); err != nil {
		return fence{}, fmt.Errorf("cannot stat the filesystem: %w", err)
	}
	f := fence{btrfs: uint32(fs.Type) == unix.BTRFS_SUPER_MAGIC, xfs: uint32(fs.Type) == unix.XFS_SUPER_MAGIC}
	// Any failure counts: a seccomp filter answers EPERM for calls new to it.
	fd, err := f.open(root, ".", unix.O_PATH)
	if err != nil {
		f.mount, err = mountID(root)
		return f, err
	}
	Close(fd)
	return f, nil
}

// mountID is never empty.
func mountID(fd int) (string, error) {
	id, err := kernel.MountID("/proc", fd)
	if err != nil {
		return "", fmt.Errorf("cannot tell mounts apart: %w", err)
	}
	return strconv.Itoa(id), nil
}

func (f fence) open(dir int, name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC
	if f.mount == "" {
		fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
		if errors.Is(err, unix.EXDEV) {
			err = errMounted
		}
		return fd, err
	}
	fd, err := unix.Openat(dir, name, flags, 0)
	if err != nil {
		return -1, err
	}
	mount, err := mountID(fd)
	if err == nil && mount != f.mount {
		err = errMounted
	}
	if err != nil {
		Close(fd)
		return -1, err
	}
	return fd, nil
}

// enter opens a directory in order to empty it.
func (f fence) enter(dir int, name string) (int, error) {
	fd, err := f.open(dir, name, directory)
	if errors.Is(err, unix.EACCES) {
		f.unlock(dir, name)
		fd, err = f.open(dir, name, directory)
	}
	if err == nil && f.btrfs {
		if err := inode.ThawSubvolume(fd); err != nil {
			Close(fd)
			return -1, fmt.Errorf("cannot make the subvolume writable: %w", err)
		}
	}
	return fd, err
}

// unlock lifts what can stop the removal of name from dir. Its failures show
// when the caller tries again.
func (f fence) unlock(dir int, name string) {
	unlockOpen(dir)
	handle, err := f.open(dir, name, unix.O_PATH)
	if err != nil {
		return
	}
	defer Close(handle)
	var st unix.Stat_t
	if unix.Fstat(handle, &st) != nil {
		return
	}
	// Through /proc it is the inode that was checked, whatever the name is by
	// now. Opening a FIFO could block, and opening a device could act on it.
	path := "/proc/self/fd/" + strconv.Itoa(handle)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		_ = unix.Chmod(path, 0o700)
	case unix.S_IFREG:
	default:
		return
	}
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = inode.ChangeFlags(fd, inode.Immutable|inode.AppendOnly, 0)
		Close(fd)
	}
}

func unlockOpen(dir int) {
	_ = inode.ChangeFlags(dir, inode.Immutable|inode.AppendOnly, 0)
	var st unix.Stat_t
	if unix.Fstat(dir, &st) == nil && st.Mode&0o700 != 0o700 {
		_ = unix.Fchmod(dir, st.Mode&0o7777|0o700)
	}
}

// errFilled is a directory that must be emptied first.
var errFilled = errors.New("the directory is not empty")

// unlink removes a file of any kind, or an empty directory. isDir is a guess.
func (f fence) unlink(dir int, name string, isDir bool) error {
	var err error
	for range 4 {
		flags := 0
		if isDir {
			flags = unix.AT_REMOVEDIR
		}
		switch err = unix.Unlinkat(dir, name, flags); {
		case err == nil, errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
			return errFilled
		case errors.Is(err, unix.EBUSY):
			return errMounted
		case errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENOTDIR):
			isDir = !isDir
		case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
			f.unlock(dir, name)
		case errors.Is(err, unix.ENOSPC):
			// A full copy-on-write filesystem frees space only when it commits.
			_ = unix.Syncfs(dir)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return err
}
