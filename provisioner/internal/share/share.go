// Package share owns the capacities of directories that share a filesystem. Together they
// promise no more than it has room for. Each scan divides that room, so that a pass need
// not look at the other directories.
package share

import (
	"cmp"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

const (
	// A free directory is given givenPercent of its fair share, which leaves room for the
	// filesystem's own blocks. It keeps that until it is over the share or under keptPercent
	// of it, so that small changes in the free space write no PV.
	givenPercent, keptPercent = 95, 80
	// leastShare is the smallest capacity that is offered.
	leastShare = 1 << 20
)

// poolID names a filesystem, or a project quota on it.
type poolID struct {
	disk       string
	start      int64
	filesystem discovery.FilesystemID
	project    discovery.Project
}

func poolOf(id discovery.Identity, project discovery.Project) poolID {
	id.Filesystem.Root = ""
	return poolID{id.Disk.Key(), id.Partition.Start, id.Filesystem, project}
}

// pool is the directories that draw on one filesystem or quota.
type pool struct {
	size, available int64
	system          bool
	// volumes counts them all, and sharers has those whose class says Share.
	volumes int64
	sharers []marks.Path
	// free has the capacity that each sharer with nobody's data is offered with, or 0.
	free map[marks.Path]int64
	// promised is the capacity of the rest, and usedByOthers the most that their PVs say of that.
	promised, usedByOthers int64
}

func (p *pool) promise(pv *corev1.PersistentVolume) {
	used, _ := strconv.ParseInt(pv.Annotations[marks.AnnUsedByOthers], 10, 64) // 0 if it has none
	p.promised, p.usedByOthers = p.promised+pv.Spec.Capacity.Storage().Value(), max(p.usedByOthers, used)
}

// room is what the volumes have together: the free space, and what they have written.
// The latter is not known, but is within their promises and what they once had.
func (p *pool) room() int64 {
	return max(p.available, min(p.size-p.usedByOthers, p.available+p.promised))
}

// divide gives a free directory more only when no other has too much, so the sum
// holds in whichever order their PVs are written.
func (p *pool) divide(shares map[marks.Path]decide.Share) {
	if p.volumes < 2 && !p.system {
		return
	}
	room := p.room()
	fair := max(min(room/p.volumes, (room-p.promised)/int64(max(len(p.free), 1))), 0)
	given := marks.Capacity(fair / 100 * givenPercent).Value()
	if given < leastShare {
		given = 0
	}
	crowded := false
	for _, offered := range p.free {
		crowded = crowded || offered > fair
	}
	for _, path := range p.sharers {
		offered, free := p.free[path]
		share := decide.Share{Even: max(p.size/p.volumes, 1), Allotted: free, UsedByOthers: p.size - room}
		switch {
		case !free:
		case offered > fair, !crowded && offered < fair/100*keptPercent:
			share.Bytes = given
		default:
			share.Bytes = offered
		}
		shares[path] = share
	}
}

// IsSubdirectory holds for a volume that is only a part of its filesystem.
func IsSubdirectory(id discovery.Identity) bool {
	return id.IsFilesystem() && id.Filesystem.Root != "/"
}

// Records tells what the node knows of a volume's contents.
type Records interface {
	Lookup(discovery.Identity) ledger.Record
}

// Allot gives the share of each directory in a scan that has one.
func Allot(v *nodeview.View, pvs nodeview.PVs, records Records) map[marks.Path]decide.Share {
	pools := map[poolID]*pool{}
	for path, place := range v.Places {
		volume := place.Volume
		if place.Usable() && place.Class != nil && IsSubdirectory(volume.Identity) {
			id := poolOf(volume.Identity, volume.Project)
			p := cmp.Or(pools[id], &pool{size: volume.Size, available: volume.Free, free: map[marks.Path]int64{}})
			pools[id], p.available, p.system = p, min(p.available, volume.Free), volume.System && volume.Project == 0
			p.join(path, place, pvs.At(path), records.Lookup(volume.Identity).Usage)
		}
	}
	if len(pools) == 0 {
		return nil
	}
	// A directory that is not mounted just now has its data on the filesystem all the same.
	for _, pv := range pvs.All() {
		place := v.Places[marks.PathOf(pv.PV)]
		if p, ok := pools[poolOf(pv.Identity, 0)]; ok && !place.Volume.Identity.Matches(pv.Identity) && marks.BindingOf(pv.PV) != marks.Unbound {
			p.volumes++
			p.promise(pv.PV)
		}
	}
	for id, quota := range pools {
		whole := id
		whole.project = 0
		if id.project != 0 && pools[whole] != nil {
			pools[whole].volumes++
			pools[whole].promised += quota.size
		}
	}
	shares := map[marks.Path]decide.Share{}
	for _, p := range pools {
		p.divide(shares)
	}
	return shares
}

func (p *pool) join(path marks.Path, place nodeview.Place, pvs []pvcache.Known, contents usage.Usage) {
	var pv *corev1.PersistentVolume
	if len(pvs) > 0 {
		pv = pvs[0].PV
	}
	unclaimed := pv == nil || marks.BindingOf(pv) == marks.Unbound
	offered := pv != nil && len(marks.TaintsOf(pv)) == 0
	unused := unclaimed && (contents.Clean() || contents.Is(usage.Unconfirmed))
	shares := place.Class.Capacity == config.Share
	p.volumes++
	if shares {
		p.sharers = append(p.sharers, path)
	}
	switch {
	case shares && unused && offered:
		p.free[path] = pv.Spec.Capacity.Storage().Value()
	case shares && unused:
		p.free[path] = 0
	case pv != nil:
		p.promise(pv)
	case !shares:
		p.promised += place.Volume.Size
	}
}
