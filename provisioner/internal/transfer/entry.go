package transfer

import (
	"bytes"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

const (
	lostAndFound  = "lost+found"
	openDirectory = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// openFile does not wait for a FIFO that has taken a file's place.
	openFile = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
)

// settling is how old a ctime must be before it can vouch for a file. It covers
// filesystems that keep whole seconds, and a write that is under way. Tests lower it.
var settling = 2 * time.Second

// name is one step of a path, in any bytes.
type name []byte

func (n name) valid() bool {
	isDots := string(n) == "." || string(n) == ".."
	return len(n) > 0 && len(n) <= unix.NAME_MAX && !isDots && !bytes.ContainsAny(n, "/\x00")
}

// attributes is what lstat tells of a file, and a copy must keep.
type attributes struct {
	Mode uint32 `json:"m"`
	UID  uint32 `json:"u,omitempty"`
	GID  uint32 `json:"g,omitempty"`
	// Size is a regular file's, and Device a device node's number.
	Size   int64  `json:"s,omitempty"`
	Device uint64 `json:"d,omitempty"`
	Sec    int64  `json:"t"`
	Nsec   int64  `json:"n,omitempty"`
}

func attributesOf(st *unix.Stat_t) attributes {
	a := attributes{Mode: st.Mode, UID: st.Uid, GID: st.Gid, Device: st.Rdev, Sec: st.Mtim.Sec, Nsec: st.Mtim.Nsec}
	if a.isFile() {
		a.Size = st.Size
	}
	return a
}

func (a attributes) kind() uint32 { return a.Mode & unix.S_IFMT }
func (a attributes) isFile() bool { return a.kind() == unix.S_IFREG }
func (a attributes) isDir() bool  { return a.kind() == unix.S_IFDIR }

// mayHoldSameData is rsync's quick check. The spare may keep only whole seconds.
func (a attributes) mayHoldSameData(spare attributes) bool {
	sameTime := a.Sec == spare.Sec && (a.Nsec == spare.Nsec || spare.Nsec == 0)
	return sameTime && a.kind() == spare.kind() && a.Size == spare.Size
}

func (a attributes) keptBy(spare attributes) bool {
	if spare.Nsec == 0 {
		a.Nsec = 0
	}
	return a == spare
}

// stamp names one state of one source file: its ctime, which no tenant can set,
// and its inode, which tells it from another whose directory was renamed into its place.
//
// A spare's file that was read back and found equal gets the stamp as its atime,
// and need not be read again while the two agree. Whoever reads or replaces that
// file loses the stamp, which only costs time. The zero stamp vouches for nothing.
type stamp [2]int64

func (s stamp) asTime() unix.Timespec { return unix.Timespec{Sec: s[0], Nsec: s[1]} }

func (s stamp) isOn(spare *unix.Stat_t) bool { return s != stamp{} && s.asTime() == spare.Atim }

// stamper stamps the files that last changed before a time. The zero stamper stamps none.
type stamper struct {
	before time.Time
	epoch  Epoch
}

// newStamper trusts only filesystems on which a write through mmap to a clean page moves the ctime.
func newStamper(dir int, epoch Epoch) stamper {
	var fs unix.Statfs_t
	if unix.Fstatfs(dir, &fs) != nil {
		return stamper{}
	}
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		return stamper{time.Now().Add(-settling), epoch}
	}
	return stamper{}
}

func (s stamper) stamp(st *unix.Stat_t) stamp {
	if !time.Unix(st.Ctim.Unix()).Before(s.before) {
		return stamp{}
	}
	mixed := xxhash.Sum64(fmt.Appendf(nil, "%d %d %s", st.Ino, st.Ctim.Nsec, s.epoch))
	return stamp{st.Ctim.Sec, int64(mixed % uint64(time.Second))}
}

// entry is a name in one of the source's directories.
type entry struct {
	Name       name       `json:"n"`
	Attributes attributes `json:"a"`
	Stamp      stamp      `json:"s,omitzero"`
	// Fault says that it could not be looked at.
	Fault bool `json:"f,omitempty"`
}

// listing is a directory's next entries. A subdirectory is always its last, so
// that a deep tree does not hold a listing for each level.
type listing struct {
	Entries []entry
	// End says that there are no more, and Fault that the rest cannot be read.
	End, Fault bool
}

// maxListing keeps a listing within maxMessage.
const maxListing = 256
