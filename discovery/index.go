package discovery

import (
	"path"
	"slices"
)

// Index finds, among named volumes, those that overlap a given one, in time
// that does not grow with the number of unrelated volumes. The zero value is
// empty. It is not safe for concurrent writes.
type Index[Name ~string] struct {
	identities map[Name]Identity
	buckets    map[bucket]map[Name]struct{}
}

// bucket groups the volumes that stand in one relation to one disk.
type bucket struct {
	disk     string
	relation relation
	dir      string
}

type relation int

const (
	isDevice relation = iota
	isBuiltOn
	isFilesystem
	isRootedAt
	isRootedBelow
)

func ownKeys(id Identity) []string {
	if fs := id.Filesystem; id.IsFilesystem() && id.Disk == (DiskID{}) {
		return []string{"fs:" + fs.Type + fs.UUID + fs.Source}
	}
	return id.Disk.lookupKeys()
}

func ancestors(dir string) []string {
	var dirs []string
	for parent := path.Dir(dir); parent != dir; dir, parent = parent, path.Dir(parent) {
		dirs = append(dirs, parent)
	}
	return dirs
}

// anyDisk is a key under which every volume is filed too, for when its disk may have other identifiers.
const anyDisk = "*"

// filedIn lists the buckets of a volume.
func filedIn(id Identity) (filed []bucket) {
	root := id.Filesystem.Root
	above := ancestors(root)
	for _, key := range append(ownKeys(id), anyDisk) {
		if !id.IsFilesystem() {
			filed = append(filed, bucket{key, isDevice, ""})
			continue
		}
		filed = append(filed, bucket{key, isFilesystem, ""}, bucket{key, isRootedAt, root})
		for _, dir := range above {
			filed = append(filed, bucket{key, isRootedBelow, dir})
		}
	}
	for _, r := range id.Below {
		for _, key := range r.Disk.lookupKeys() {
			filed = append(filed, bucket{key, isBuiltOn, ""})
		}
	}
	return filed
}

// near names the volumes of the disks with these keys that could overlap id. That
// leaves out the directories that lie beside it.
func (x *Index[Name]) near(id Identity, keys []string) (names []Name) {
	root := id.Filesystem.Root
	above := ancestors(root)
	for _, key := range keys {
		names = x.appendFiled(names, bucket{key, isDevice, ""}, bucket{key, isBuiltOn, ""})
		if !id.IsFilesystem() {
			names = x.appendFiled(names, bucket{key, isFilesystem, ""})
			continue
		}
		names = x.appendFiled(names, bucket{key, isRootedAt, root}, bucket{key, isRootedBelow, root})
		for _, dir := range above {
			names = x.appendFiled(names, bucket{key, isRootedAt, dir})
		}
	}
	return names
}

func (x *Index[Name]) appendFiled(names []Name, buckets ...bucket) []Name {
	for _, b := range buckets {
		for name := range x.buckets[b] {
			names = append(names, name)
		}
	}
	return names
}

// those gives, in order and once each, the candidates for which related holds.
func (x *Index[Name]) those(candidates []Name, related func(Identity) bool) []Name {
	slices.Sort(candidates)
	return slices.DeleteFunc(slices.Compact(candidates), func(name Name) bool { return !related(x.identities[name]) })
}

// Set files a volume under name, in place of any earlier one.
func (x *Index[Name]) Set(name Name, id Identity) {
	if old, ok := x.identities[name]; ok && old.Equal(id) {
		return
	}
	x.Delete(name)
	if x.identities == nil {
		x.identities, x.buckets = map[Name]Identity{}, map[bucket]map[Name]struct{}{}
	}
	x.identities[name] = id
	for _, b := range filedIn(id) {
		if x.buckets[b] == nil {
			x.buckets[b] = map[Name]struct{}{}
		}
		x.buckets[b][name] = struct{}{}
	}
}

// Delete drops the volume of that name, if there is one.
func (x *Index[Name]) Delete(name Name) {
	for _, b := range filedIn(x.identities[name]) {
		delete(x.buckets[b], name)
		if len(x.buckets[b]) == 0 {
			delete(x.buckets, b)
		}
	}
	delete(x.identities, name)
}

// Overlapping names, in order, the volumes that overlap id or match it.
func (x *Index[Name]) Overlapping(id Identity) []Name {
	candidates := x.near(id, ownKeys(id))
	for _, r := range id.Below {
		for _, key := range r.Disk.lookupKeys() {
			candidates = x.appendFiled(candidates, bucket{key, isDevice, ""})
			if !id.IsFilesystem() {
				candidates = x.appendFiled(candidates, bucket{key, isFilesystem, ""})
			}
		}
	}
	return x.those(candidates, id.Overlaps)
}

// MayOverlap names, in order, the volumes for which Identity.MayOverlap holds.
// It looks at those of every disk.
func (x *Index[Name]) MayOverlap(id Identity) []Name {
	return x.those(x.near(id, []string{anyDisk}), id.MayOverlap)
}
