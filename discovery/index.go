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

// filedIn lists the buckets of a volume.
func filedIn(id Identity) (filed []bucket) {
	root := id.Filesystem.Root
	for _, key := range ownKeys(id) {
		if !id.IsFilesystem() {
			filed = append(filed, bucket{key, isDevice, ""})
			continue
		}
		filed = append(filed, bucket{key, isFilesystem, ""}, bucket{key, isRootedAt, root})
		for _, dir := range ancestors(root) {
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

// eachNear visits the buckets in which whatever overlaps a volume is filed.
func eachNear(id Identity, visit func(bucket)) {
	root := id.Filesystem.Root
	for _, key := range ownKeys(id) {
		visit(bucket{key, isDevice, ""})
		visit(bucket{key, isBuiltOn, ""})
		if !id.IsFilesystem() {
			visit(bucket{key, isFilesystem, ""})
			continue
		}
		visit(bucket{key, isRootedAt, root})
		visit(bucket{key, isRootedBelow, root})
		for _, dir := range ancestors(root) {
			visit(bucket{key, isRootedAt, dir})
		}
	}
	for _, r := range id.Below {
		for _, key := range r.Disk.lookupKeys() {
			visit(bucket{key, isDevice, ""})
			if !id.IsFilesystem() {
				visit(bucket{key, isFilesystem, ""})
			}
		}
	}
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
	var candidates []Name
	eachNear(id, func(b bucket) {
		for name := range x.buckets[b] {
			candidates = append(candidates, name)
		}
	})
	slices.Sort(candidates)
	return slices.DeleteFunc(slices.Compact(candidates), func(name Name) bool { return !id.Overlaps(x.identities[name]) })
}

// MayOverlap names, in order, the volumes for which Identity.MayOverlap holds.
// It looks at every one.
func (x *Index[Name]) MayOverlap(id Identity) (names []Name) {
	for name, other := range x.identities {
		if id.MayOverlap(other) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
