//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// sighting is what looking at one path showed. A hung filesystem can block
// the making of one.
type sighting struct {
	err error
	// missing is where a link that leads nowhere ends.
	missing  string
	link     Link
	isDevice bool
	device   DevNum
	// devName is the first name in /dev on the way to the device.
	devName string

	realPath   string
	mountID    int
	inode      uint64
	uuid, fsid string
	size       int64
	project    Project
	contents
}

// contents is what changes in a directory that stays the same one.
type contents struct {
	changed time.Time
	free    int64
	top     Top
}

func (h Host) sight(path string) sighting {
	link := ReadLink(path)
	if link.Closed {
		path = link.Destination(path)
	}
	seen := h.follow(path)
	seen.link = link
	return seen
}

func (h Host) follow(path string) sighting {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); errors.Is(err, unix.EIO) {
		// An XFS that has shut down answers stat with EIO, so it cannot be identified.
		return sighting{err: StoppedError{fmt.Errorf("the filesystem at %s has shut down; unmount and repair it: %w", Printable(path), err)}}
	} else if mount.IsCorruptedMnt(os.NewSyscallError("stat", err)) && !errors.Is(err, os.ErrPermission) {
		return sighting{err: fmt.Errorf("the mount at %s has lost its server or device; unmount it and mount it again: %w", Printable(path), err)}
	} else if err != nil {
		if target, linkErr := os.Readlink(path); linkErr == nil {
			chain := hops(path)
			return sighting{err: fmt.Errorf("the link %s leads to %s: %w", Printable(path), Printable(target), err), missing: chain[len(chain)-1]}
		}
		return sighting{err: fmt.Errorf("cannot reach %s: %w", Printable(path), err)}
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFBLK:
		return sighting{isDevice: true, device: devNumOf(st.Rdev), devName: h.firstInDev(path)}
	case unix.S_IFDIR:
		fd, err := openDirectory(path)
		if err != nil {
			return sighting{err: err}
		}
		defer closeFD(fd)
		seen := h.sightDirectory(fd, path)
		seen.top = readTop(fd)
		return seen
	default:
		return sighting{err: fmt.Errorf("%s is neither a block device nor a mount point; remove it, or leave it out with namePattern", Printable(path))}
	}
}

func openDirectory(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return -1, fmt.Errorf("path %q %w; it is a link to a directory: bind-mount that directory instead", path, ErrNotMounted)
	}
	if err != nil {
		return -1, fmt.Errorf("cannot open %s: %w", Printable(path), err)
	}
	return fd, nil
}

// sightDirectory takes every fact from the one descriptor, so that all of
// them are about the same mount.
func (h Host) sightDirectory(fd int, path string) sighting {
	var seen sighting
	var st unix.Stat_t
	var fs unix.Statfs_t
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err == nil {
		seen.realPath = filepath.Join(parent, filepath.Base(path))
		seen.mountID, err = kernel.MountID(h.Proc, fd)
	}
	if err == nil {
		err = errors.Join(unix.Fstat(fd, &st), unix.Fstatfs(fd, &fs))
	}
	if err == nil {
		seen.uuid, err = h.filesystemUUID(fd, uint32(fs.Type))
	}
	if err != nil {
		return sighting{err: fmt.Errorf("cannot identify the filesystem at %s: %w", Printable(path), err)}
	}
	seen.inode, seen.size, seen.changed = st.Ino, int64(fs.Blocks)*fs.Frsize, time.Unix(st.Ctim.Unix())
	seen.free = int64(fs.Bavail) * fs.Frsize
	if fs.Type == unix.XFS_SUPER_MAGIC || fs.Type == unix.EXT4_SUPER_MAGIC {
		seen.project = h.limitedProject(fd, devNumOf(st.Dev))
	}
	if fs.Fsid.Val != [2]int32{} {
		seen.fsid = fmt.Sprintf("%08x%08x", uint32(fs.Fsid.Val[0]), uint32(fs.Fsid.Val[1]))
	}
	return seen
}

// uuidIoctl is a request whose reply holds a filesystem's UUID.
type uuidIoctl struct {
	request uintptr
	offset  int
}

var (
	// FS_IOC_GETFSUUID (linux/fs.h, since 6.9): a length byte, then the UUID.
	genericUUID = uuidIoctl{0x80111500, 1}
	// XFS_IOC_FSGEOMETRY_V1 (xfs_fs.h): struct xfs_fsop_geom_v1, field uuid.
	xfsUUID = uuidIoctl{0x80705864, 64}
	// BTRFS_IOC_FS_INFO (linux/btrfs.h): struct btrfs_ioctl_fs_info_args, field fsid.
	btrfsUUID = uuidIoctl{0x8400941f, 16}
)

// ext4UUIDOffset is s_uuid in the superblock, which starts at byte 1024.
const ext4UUIDOffset = 1024 + 0x68

func (u uuidIoctl) read(fd int) (string, error) {
	var reply [1024]byte
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), u.request, uintptr(unsafe.Pointer(&reply))); errno != 0 {
		return "", errno
	}
	return formatUUID(reply[u.offset:]), nil
}

// filesystemUUID gives "" for a type of filesystem that has none to tell.
func (h Host) filesystemUUID(fd int, magic uint32) (string, error) {
	switch magic {
	case unix.XFS_SUPER_MAGIC:
		return xfsUUID.read(fd)
	case unix.BTRFS_SUPER_MAGIC:
		return btrfsUUID.read(fd)
	}
	uuid, err := genericUUID.read(fd)
	if err != nil && magic == unix.EXT4_SUPER_MAGIC {
		return h.ext4UUID(fd)
	}
	return uuid, nil
}

// ext4UUID reads the superblock, which the mount keeps in the page cache.
func (h Host) ext4UUID(dir int) (string, error) {
	var st, node unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return "", err
	}
	num := devNumOf(st.Dev)
	sysDir, err := os.Readlink(h.Sys + "/dev/block/" + num.String())
	if err != nil {
		return "", fmt.Errorf("its device %s is gone; unmount it", num)
	}
	fd, err := unix.Open(h.Dev+"/"+filepath.Base(sysDir), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("cannot open its device; mount the node's /dev at %s: %w", h.Dev, err)
	}
	defer closeFD(fd)
	if err := unix.Fstat(fd, &node); err != nil || node.Rdev != st.Dev {
		return "", fmt.Errorf("%s is out of date; mount the node's /dev there", h.Dev)
	}
	var uuid [16]byte
	if _, err := unix.Pread(fd, uuid[:], ext4UUIDOffset); err != nil {
		return "", fmt.Errorf("cannot read its superblock: %w", err)
	}
	return formatUUID(uuid[:]), nil
}

func formatUUID(b []byte) string {
	return meaningful(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]))
}
