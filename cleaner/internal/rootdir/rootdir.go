// Package rootdir records and restores what a volume's top directory carries
// apart from its entries. It touches nothing below it.
package rootdir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/inode"
)

// State is a directory's attributes. The zero value means "not recorded".
type State struct {
	// Mode includes the file type, so it is never zero in a recorded State.
	Mode uint32 `json:"mode,omitempty"`
	UID  uint32 `json:"uid,omitempty"`
	GID  uint32 `json:"gid,omitempty"`
	// Flags are those of chattr.
	Flags     uint32 `json:"flags,omitempty"`
	Encrypted bool   `json:"encrypted,omitempty"`
	// These four are the fields of struct fsxattr.
	XFlags        uint32 `json:"xflags,omitempty"`
	Project       uint32 `json:"project,omitempty"`
	ExtentSize    uint32 `json:"extentSize,omitempty"`
	CowExtentSize uint32 `json:"cowExtentSize,omitempty"`
	// Xattrs holds the extended attributes, ACLs among them, as a URL query.
	Xattrs string `json:"xattrs,omitempty"`
	// NoLostAndFound is set for the top of an ext filesystem that has none.
	NoLostAndFound bool `json:"noLostAndFound,omitempty"`
}

// hasAttr is the bit of fsxattr that only reports that attributes exist.
const hasAttr = 1 << 31

// Read records the directory.
func Read(dir int) (State, error) {
	s, err := readInode(dir)
	if err == nil {
		s.Xattrs, err = readXattrs(dir)
	}
	if err != nil {
		return State{}, fmt.Errorf("cannot read the top directory's attributes: %w", err)
	}
	return s, nil
}

func readInode(dir int) (State, error) {
	var st unix.Stat_t
	statErr := unix.Fstat(dir, &st)
	flags, flagsErr := inode.GetFlags(dir)
	x, extendedErr := inode.GetExtended(dir)
	return State{
		Mode: st.Mode, UID: st.Uid, GID: st.Gid,
		Flags: uint32(flags & inode.Settable), Encrypted: flags&inode.Encrypted != 0,
		XFlags: x.Flags &^ hasAttr, Project: x.Project, ExtentSize: x.ExtentSize, CowExtentSize: x.CowExtentSize,
	}, errors.Join(statErr, flagsErr, extendedErr)
}

// Kind is what the defaults depend on.
type Kind struct {
	// Whole is set for the top of a filesystem, as against a directory in one.
	Whole bool
	// Memory is set for tmpfs, which starts out open to all.
	Memory bool
}

// defaults is what a new filesystem or directory would have.
func (k Kind) defaults(dir int, now State) State {
	s := State{Mode: unix.S_IFDIR | 0o755, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if k.Whole && k.Memory {
		s.Mode = unix.S_IFDIR | unix.S_ISVTX | 0o777
	}
	if !k.Whole {
		// Project quotas are how admins size the directories of a shared disk.
		s.Project, s.Flags, s.XFlags = now.Project, now.Flags&uint32(inode.ProjectInherit), now.XFlags&inode.XProjectInherit
	}
	// A policy whose key is loaded is taken for the admin's.
	s.Encrypted = now.Encrypted && hasKey(dir)
	return s
}

func hasKey(dir int) bool {
	fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

// Restore gives the empty directory the recorded state, or defaults if there
// is none. If those change who may use it, it says so in a sentence.
func Restore(dir int, want State, kind Kind) (changed string, err error) {
	now, err := readInode(dir)
	if err != nil {
		return "", fmt.Errorf("cannot read the top directory's attributes: %w", err)
	}
	if want == (State{}) {
		want = kind.defaults(dir, now)
		if now.Mode != want.Mode || now.UID != want.UID || now.GID != want.GID {
			changed = fmt.Sprintf("the top directory was never seen unused, so its owner and mode went from %s to %s", now.access(), want.access())
		}
	}
	if now.Encrypted && !want.Encrypted {
		return "", errors.New("the top directory was given an fscrypt policy, which Linux cannot remove; make the directory anew and mount it again")
	}
	if err := restore(dir, want); err != nil {
		return "", fmt.Errorf("cannot reset the top directory: %w", err)
	}
	return changed, nil
}

func (s State) access() string { return fmt.Sprintf("%d:%d %04o", s.UID, s.GID, s.Mode&0o7777) }

func restore(dir int, want State) error {
	// The flags immutable and append-only are not restored, even if an admin set them.
	// They would keep the wipe from finishing and the next tenant from writing.
	const locks, xLocks = inode.Immutable | inode.AppendOnly, 0x8 | 0x10
	if err := inode.ChangeFlags(dir, inode.Settable, inode.Flags(want.Flags)&^locks); err != nil {
		return fmt.Errorf("flags: %w", err)
	}
	now, err := readInode(dir)
	if err != nil {
		return err
	}
	x := inode.Extended{Flags: want.XFlags &^ xLocks, Project: want.Project, ExtentSize: want.ExtentSize, CowExtentSize: want.CowExtentSize}
	if x != (inode.Extended{Flags: now.XFlags, Project: now.Project, ExtentSize: now.ExtentSize, CowExtentSize: now.CowExtentSize}) {
		if err := inode.SetExtended(dir, x); err != nil {
			return fmt.Errorf("project and extent hints: %w", err)
		}
	}
	if now.UID != want.UID || now.GID != want.GID {
		if err := unix.Fchown(dir, int(want.UID), int(want.GID)); err != nil {
			return fmt.Errorf("owner: %w", err)
		}
	}
	if err := restoreXattrs(dir, want.Xattrs); err != nil {
		return err
	}
	// After the ACLs, since setting one changes the mode.
	if err := unix.Fchmod(dir, want.Mode&0o7777); err != nil {
		return fmt.Errorf("mode: %w", err)
	}
	if err := unix.UtimesNanoAt(dir, ".", nil, 0); err != nil {
		return fmt.Errorf("times: %w", err)
	}
	return nil
}
