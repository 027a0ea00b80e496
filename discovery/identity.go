package discovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Extent is a range of bytes on a disk.
type Extent struct {
	Start int64 `json:"start"`
	Size  int64 `json:"size"`
}

// intersects treats the zero Extent as the whole disk.
func (e Extent) intersects(o Extent) bool {
	if e == (Extent{}) || o == (Extent{}) {
		return true
	}
	return e.Start < o.Start+o.Size && o.Start < e.Start+e.Size
}

// FilesystemID identifies a mounted directory.
type FilesystemID struct {
	Type string `json:"type"`
	UUID string `json:"uuid,omitempty"`
	// Root is the directory within the filesystem that is mounted.
	Root string `json:"root"`
	// Source tells apart filesystems that have neither a disk nor a UUID.
	Source string `json:"source,omitempty"`
}

func (f FilesystemID) same(o FilesystemID) bool {
	return f.Type == o.Type && f.Source == o.Source && !conflict(f.UUID, o.UUID)
}

// Region is a whole block device, or one partition of it.
type Region struct {
	Disk      DiskID `json:"disk,omitzero"`
	Partition Extent `json:"partition,omitzero"`
}

func (r Region) matches(o Region) bool {
	// A partition may be grown in place; its start is what names it.
	return r.Disk.Matches(o.Disk) && r.Partition.Start == o.Partition.Start
}

func (r Region) intersects(o Region) bool {
	if f := r.Disk.BackingFile; f != "" && f == o.Disk.BackingFile {
		return r.inBackingFile().intersects(o.inBackingFile())
	}
	// Equal in every identifier and in size: two paths to one LUN.
	twoPaths := r.Disk.WWID != "" && r.Disk.twinOf(o.Disk) && r.Disk.Size == o.Disk.Size
	return (twoPaths || r.Disk.resembles(o.Disk)) && r.Partition.intersects(o.Partition)
}

func (r Region) mayIntersect(o Region) bool {
	return r.Disk.mayBe(o.Disk) && r.Partition.intersects(o.Partition)
}

func (r Region) inBackingFile() Extent {
	return Extent{r.Disk.BackingOffset + r.Partition.Start, cmp.Or(r.Partition.Size, r.Disk.Size)}
}

// Identity says which bytes a volume is. A path or a kernel name never does.
type Identity struct {
	Region
	// Filesystem is set for a mount point only: on a device, kubelet and
	// tenants rewrite those bytes.
	Filesystem FilesystemID `json:"filesystem,omitzero"`
	// Below lists what a dm, md or btrfs volume is built on. Such a volume is
	// not absent while any of it remains.
	Below []Region `json:"below,omitempty"`
}

// IsZero reports whether the volume was never identified.
func (id Identity) IsZero() bool { return id.Region == Region{} && id.Filesystem == FilesystemID{} }

// IsFilesystem reports whether the volume is a mounted directory.
func (id Identity) IsFilesystem() bool { return id.Filesystem != FilesystemID{} }

// Weak reports whether the volume could be mistaken for another, or has no
// hardware whose absence could be confirmed.
func (id Identity) Weak() bool { return id.Disk.Weak || id.Disk == DiskID{} && len(id.Below) == 0 }

// Equal reports whether both say exactly the same, which is more than a match.
func (id Identity) Equal(o Identity) bool {
	return id.Region == o.Region && id.Filesystem == o.Filesystem && slices.Equal(id.Below, o.Below)
}

// Matches reports whether both describe the same volume.
func (id Identity) Matches(o Identity) bool {
	switch {
	case id.IsZero(), !id.matches(o.Region):
		return false
	case !id.Filesystem.same(o.Filesystem), id.Filesystem.Root != o.Filesystem.Root:
		return false
	case id.unnamedArrays(o):
		return id.sharesMember(o)
	default:
		return true
	}
}

// unnamedArrays holds for two md or bcache devices that nothing but their members
// tells apart, since kernel names such as md126 and md127 change places.
func (id Identity) unnamedArrays(o Identity) bool {
	array := func(v Identity) bool {
		return len(v.Below) > 0 && v.Disk.stacked() && !strings.HasPrefix(v.Disk.Slot, "dm/")
	}
	unnamed := id.Disk.label() == "" || o.Disk.label() == ""
	return array(id) && array(o) && unnamed
}

func (id Identity) sharesMember(o Identity) bool {
	return slices.ContainsFunc(id.Below, func(r Region) bool { return slices.ContainsFunc(o.Below, r.matches) })
}

// MayOverlap reports whether the two would overlap if one is the other's disk,
// array or filesystem under new identifiers. Two sound disks can look so, so it
// means something only if one of the two cannot be found.
func (id Identity) MayOverlap(o Identity) bool {
	if a, b := id.Filesystem, o.Filesystem; id.IsFilesystem() && o.IsFilesystem() {
		// Two mounted directories can overlap only within one filesystem, whatever its disk.
		nested := within(a.Root, b.Root) || within(b.Root, a.Root)
		if conflict(a.UUID, b.UUID) || a.Type != b.Type || !nested {
			return false
		} else if a.UUID != "" && a.UUID == b.UUID {
			return !id.matches(o.Region)
		}
	}
	if id.mayIntersect(o.Region) || slices.ContainsFunc(o.Below, id.mayIntersect) || slices.ContainsFunc(id.Below, o.mayIntersect) {
		return true
	}
	return id.unnamedArrays(o) && id.sharesMember(o) && !id.Disk.Matches(o.Disk)
}

// Overlaps reports whether writing to one volume can change the other. Two
// logical volumes on one disk do not overlap; each overlaps the disk.
func (id Identity) Overlaps(o Identity) bool {
	if id.IsFilesystem() && o.IsFilesystem() {
		a, b := id.Filesystem.Root, o.Filesystem.Root
		return id.SharesFilesystem(o) && (within(a, b) || within(b, a))
	}
	return id.intersects(o.Region) || slices.ContainsFunc(o.Below, id.intersects) || slices.ContainsFunc(id.Below, o.intersects)
}

// Reformats reports whether this volume stands on the very hardware of old
// while being another filesystem, so that old no longer exists.
func (id Identity) Reformats(old Identity) bool {
	if !id.IsFilesystem() || !old.IsFilesystem() || id.Filesystem.same(old.Filesystem) {
		return false
	}
	if old.Disk == (DiskID{}) {
		return len(old.Below) > 0 && slices.EqualFunc(id.Below, old.Below, Region.matches)
	}
	return id.matches(old.Region)
}

// SharesFilesystem reports whether both are directories of one filesystem.
func (id Identity) SharesFilesystem(o Identity) bool {
	return id.IsFilesystem() && id.matches(o.Region) && id.Filesystem.same(o.Filesystem)
}

// Hardware lists the disks that the volume occupies.
func (id Identity) Hardware() []DiskID {
	var disks []DiskID
	for _, r := range append([]Region{id.Region}, id.Below...) {
		d := r.Disk
		if d != (DiskID{}) && !d.stacked() && !slices.ContainsFunc(disks, d.Matches) {
			disks = append(disks, d)
		}
	}
	return disks
}

// HardwareKey is the same for volumes that occupy exactly the same disks, and "" for those on none.
type HardwareKey string

// HardwareKey groups volumes. It does not tell whether two are on one disk, as DiskID.Matches does.
func (id Identity) HardwareKey() HardwareKey {
	var keys []string
	for _, disk := range id.Hardware() {
		keys = append(keys, disk.Key(), disk.Serial)
	}
	return HardwareKey(strings.Join(keys, "\x00"))
}

// String describes the volume for people.
func (id Identity) String() string {
	var text string
	switch fs := id.Filesystem; {
	case id.IsZero():
		return "unidentified"
	case id.Disk == DiskID{}:
		return fmt.Sprintf("%s %s at %s", fs.Type, cmp.Or(fs.UUID, fs.Source), Printable(fs.Root))
	case id.IsFilesystem():
		text = fmt.Sprintf("%s %s at %s on ", fs.Type, fs.UUID, Printable(fs.Root))
	}
	if id.Partition != (Extent{}) {
		text += fmt.Sprintf("partition at byte %d of ", id.Partition.Start)
	}
	text += cmp.Or(id.Disk.Label, id.Disk.Key())
	if id.Disk.Machine != "" {
		text += " of machine " + id.Disk.Machine
	}
	return text
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
