package blockdev

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// ReadFilesystem looks at a mounted volume without writing to it or keeping it
// open. It blocks for as long as a hung filesystem does.
func ReadFilesystem(host discovery.Host, v discovery.Volume) fact.Filesystem {
	var st unix.Stat_t
	if err := unix.Stat(v.Path, &st); err != nil {
		// XFS refuses even this once it has shut down.
		return fact.Filesystem{Mounted: errors.Is(err, unix.EIO), Shutdown: errors.Is(err, unix.EIO)}
	}
	if num := v.Mount.Num; num.Major != 0 && st.Dev != unix.Mkdev(num.Major, num.Minor) {
		return fact.Filesystem{}
	}
	// A stopped ext4 answers stat and statfs from memory, but not this.
	_, err := unix.Getxattr(v.Path, "user.diskwarden", nil)
	fs := fact.Filesystem{Mounted: true, Shutdown: errors.Is(err, unix.EIO)}

	var stat unix.Statfs_t
	mountedWritable := len(v.Mount.Options) > 0 && v.Mount.Options[0] == "rw"
	fs.ReadOnly = mountedWritable && unix.Statfs(v.Path, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
	if v.Device != nil && strings.HasPrefix(v.Mount.Type, "ext") {
		fs.Errors = kernel.Number(host.Sys+"/fs/ext4/"+v.Device.Name, "errors_count")
		options := strings.Fields(kernel.Attribute(host.Proc+"/fs/ext4/"+v.Device.Name, "options"))
		fs.ReadOnly = fs.ReadOnly || slices.Contains(options, "emergency_ro")
	}
	return fs
}
