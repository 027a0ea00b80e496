package reconcile

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/share"
)

// Kubelet opens whatever is at a PV's path, at boot before the agent runs. This file
// keeps each entry such that it then leads to the PV's own volume, or nowhere.

// Guards changes entries. Its paths are as this process sees them.
type Guards interface {
	Relink(entry string, from, to discovery.Link) error
	// Unpin gives a link the kernel name that it had before Relink, if it had one.
	Unpin(entry string) error
	// Lock and Unlock are for the directory below a mount.
	Lock(entry string) error
	Unlock(entry string) error
}

const (
	// guardWait is how long a pass waits for a discovery directory, whose disk may hang.
	guardWait = time.Second
	// guardRetry is how long a failure stands before the next try.
	guardRetry = 30 * time.Second
)

// guardOrder is what an entry should be made into.
type guardOrder struct {
	entry string
	// from and to are for a link.
	from, to discovery.Link
	unpin    bool
	// locked and mountID are for a directory. Another mount is a reason to look again.
	locked  bool
	mountID int
}

// guarding is the last order for a path.
type guarding struct {
	order guardOrder
	call  *kernel.Call[error]
	at    time.Time
}

func (g guarding) fault() error {
	if g.call == nil || !g.call.Done() {
		return nil
	}
	return g.call.Wait()
}

// guardOrderFor gives the zero order where there is nothing to do.
func (r *Reconciler) guardOrderFor(path Path) guardOrder {
	v, pvs := r.View(), r.PVs.At(path)
	place := v.Places[path]
	switch link := place.Link; {
	case link != discovery.Link{} && place.Usable():
		link.Closed = slices.ContainsFunc(pvs, func(pv pvcache.Known) bool { return r.mustNotReach(pv, place.Volume.Identity) })
		named := slices.ContainsFunc(pvs, func(pv pvcache.Known) bool { return pv.Identity.Matches(place.Volume.Identity) })
		if name := v.LastingName(path); named && name != "" {
			link.Target = name
		}
		if link == place.Link {
			return guardOrder{}
		}
		return guardOrder{entry: place.Seen, from: place.Link, to: link}
	case link.Closed && len(pvs) == 0:
		return guardOrder{entry: place.Seen, from: link, to: discovery.Link{Target: link.Target}}
	case link != discovery.Link{} && len(pvs) == 0 && errors.Is(place.Err, fs.ErrNotExist):
		return guardOrder{entry: place.Seen, from: link, to: link, unpin: true} // its disk's successor may have that name
	case place.Volume.Mount != nil:
		return guardOrder{entry: place.Seen, locked: slices.ContainsFunc(pvs, namesMountPoint), mountID: place.Volume.Mount.ID}
	case link == discovery.Link{} && errors.Is(place.Err, discovery.ErrNotMounted) && !slices.ContainsFunc(pvs, mayBeSelfBound):
		return guardOrder{entry: place.Seen, locked: slices.ContainsFunc(pvs, namesMountPoint)}
	default:
		return guardOrder{}
	}
}

func namesMountPoint(pv pvcache.Known) bool { return marks.DoorOf(pv.PV) == "" }

// mayBeSelfBound holds for a bind mount. Without the mount, there is no telling whether
// the bare directory is the volume itself.
func mayBeSelfBound(pv pvcache.Known) bool { return share.IsSubdirectory(pv.Identity) }

// mustNotReach holds for a claimed PV whose path leads to another disk, or to a later tenancy.
func (r *Reconciler) mustNotReach(pv pvcache.Known, there discovery.Identity) bool {
	switch {
	case marks.BindingOf(pv.PV) == marks.Unbound:
		return false
	case !pv.Identity.IsZero() && !pv.Identity.Matches(there):
		return true
	}
	claim, link := pv.PV.Spec.ClaimRef.UID, r.Ledger.Lookup(there).PV
	return link.Doubt.ShutsOut(claim) || marks.LineageOf(pv.PV).Doubt.ShutsOut(claim)
}

// guard carries out the path's order, unless it has just done so. It says when a failed one is due again.
func (r *Reconciler) guard(path Path) (again time.Duration) {
	order, last := r.guardOrderFor(path), r.guards.get(path)
	switch left := last.at.Add(guardRetry).Sub(r.Now()); {
	case last.call != nil && !last.call.Done():
		return guardWait
	case order == guardOrder{}:
		r.guards.forget(path)
		return 0
	case order != last.order:
	case last.fault() != nil && left > 0:
		return left
	case last.fault() == nil && order.from == order.to:
		return 0 // no scan shows a lock
	}
	next := guarding{order: order, at: r.Now(), call: kernel.Start(func() error { return r.carryOut(order) })}
	r.guards.set(path, next)
	err, done := next.call.Within(guardWait)
	if errorText(err) != errorText(last.fault()) {
		r.Enqueue(path) // its PV tells of it
		if err != nil {
			r.Log.Warn("entry not guarded", "path", path, "reason", err)
		}
	}
	if !done || err != nil {
		return guardWait
	}
	return 0
}

func (r *Reconciler) carryOut(order guardOrder) error {
	switch {
	case order.from != order.to:
		r.Log.Info("changing a link", "link", order.entry, "target", order.to.Target, "closed", order.to.Closed)
		defer r.Rescan()
		return r.Guards.Relink(order.entry, order.from, order.to)
	case order.unpin:
		defer r.Rescan()
		return r.Guards.Unpin(order.entry)
	case order.locked:
		return r.Guards.Lock(order.entry)
	default:
		return r.Guards.Unlock(order.entry)
	}
}

// UnlockAll is for an agent that is being uninstalled, after its last pass. A link that is
// closed stays so, since nothing else keeps its claim from another's data.
func (r *Reconciler) UnlockAll() {
	for path, place := range r.View().Places {
		if place.Link != (discovery.Link{}) || place.Seen == "" {
			continue
		}
		if err, _ := kernel.Start(func() error { return r.Guards.Unlock(place.Seen) }).Within(guardWait); err != nil {
			r.Log.Warn("cannot release an entry", "path", path, "error", err)
		}
	}
}
