package blockdev

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Filesystem is a mounted filesystem, with the kernel's names for its devices. The
// kernel's log calls it by one of them.
type Filesystem struct {
	fact.Filesystem
	Devices []string
}

// OwnFilesystem looks at a volume that is a mount point, without writing to it or
// keeping it open. It blocks for as long as a hung filesystem does, and gives nothing
// if the path no longer leads to it.
func (sys Sysfs) OwnFilesystem(v discovery.Volume) []Filesystem {
	shown, mounted := troubleAt(v.Path, *v.Mount)
	if !mounted {
		return nil
	}
	var fs Filesystem
	var listed bool
	if v.Device != nil {
		fs, listed = sys.filesystemOn(v.Device.Name)
	} else {
		fs, listed = sys.btrfs(v.Identity.Filesystem.UUID)
	}
	if !listed {
		fs.Type, fs.Mount = v.Mount.Type, sys.boot+"/"+strconv.Itoa(v.Mount.ID)
	}
	fs.Shown |= shown
	return []Filesystem{fs}
}

func troubleAt(path string, m discovery.Mount) (trouble fact.Trouble, mounted bool) {
	var st unix.Stat_t
	switch err := unix.Stat(path, &st); {
	case errors.Is(err, unix.EIO): // XFS refuses even this once it has shut down
		return fact.Shutdown, true
	case err != nil, m.Num.Major != 0 && st.Dev != unix.Mkdev(m.Num.Major, m.Num.Minor):
		return 0, false
	}
	// A stopped ext4 answers stat and statfs from memory, but not this.
	if _, err := unix.Getxattr(path, "user.diskwarden", nil); errors.Is(err, unix.EIO) {
		trouble |= fact.Shutdown
	}
	var stat unix.Statfs_t
	if slices.Index(m.Options, "rw") == 0 && unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0 {
		trouble |= fact.ReadOnly
	}
	return trouble, true
}

// filesystemOn finds the filesystem that is mounted from a device, in any mount
// namespace. It reads only sysfs and procfs, which do not keep a filesystem busy.
func (sys Sysfs) filesystemOn(device string) (Filesystem, bool) {
	if fs, ok := sys.listed("ext4", device); ok {
		fs.Errors = kernel.Number(sys.host.Sys+"/fs/ext4/"+device, "errors_count")
		// The option "ro" says nothing, since a tenant may ask for it.
		for option := range strings.FieldsSeq(kernel.Attribute(sys.host.Proc+"/fs/ext4/"+device, "options")) {
			fs.Shown |= ext4Troubles[option]
		}
		return fs, true
	}
	if fs, ok := sys.listed("xfs", device); ok {
		return fs, true
	}
	for _, uuid := range kernel.Children(sys.host.Sys, "fs/btrfs") {
		if unix.Access(sys.host.Sys+"/fs/btrfs/"+uuid+"/devices/"+device, unix.F_OK) == nil {
			return sys.btrfs(uuid)
		}
	}
	return Filesystem{}, false
}

// ext4Troubles is from _ext4_show_options in fs/ext4/super.c. Linux 6.12 has neither.
var ext4Troubles = map[string]fact.Trouble{"emergency_ro": fact.ReadOnly, "shutdown": fact.Shutdown}

// listed finds a filesystem's directory in sysfs. Each mount makes that anew, and
// sysfs does not use an inode number twice.
func (sys Sysfs) listed(kind, name string) (Filesystem, bool) {
	var st unix.Stat_t
	if unix.Stat(sys.host.Sys+"/fs/"+kind+"/"+name, &st) != nil {
		return Filesystem{}, false
	}
	return Filesystem{fact.Filesystem{Type: kind, Mount: fmt.Sprintf("%s/%d", sys.boot, st.Ino)}, []string{name}}, true
}

// btrfs leaves out the counts of failed reads, writes and flushes. They outlast a
// passing fault of a cable, and the disk's own probe sees those errors.
func (sys Sysfs) btrfs(uuid string) (Filesystem, bool) {
	fs, ok := sys.listed("btrfs", uuid)
	if !ok {
		return fs, false
	}
	dir := sys.host.Sys + "/fs/btrfs/" + uuid
	fs.Devices = kernel.Children(dir, "devices")
	for _, member := range kernel.Children(dir, "devinfo") {
		for line := range strings.Lines(kernel.Bytes(dir+"/devinfo/"+member, "error_stats")) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name == "corruption_errs" || name == "generation_errs" {
				count, _ := strconv.ParseInt(value, 10, 64)
				fs.Errors += count
			}
		}
	}
	return fs, true
}
