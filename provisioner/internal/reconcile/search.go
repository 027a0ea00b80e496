package reconcile

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
)

// Search adopts upstream's PVs of this node, and notes those that others made.
// It also serves every entry that has no PV yet.
func (r *Reconciler) Search(ctx context.Context) error {
	var paths []Path
	for path := range r.View().Places {
		if len(r.PVs.At(path)) == 0 {
			paths = append(paths, path)
		}
	}
	return r.Foreign.Search(ctx, paths)
}

// adopt takes in a PV that a search has found, and reports whether it is this node's to manage.
func (r *Reconciler) adopt(pv *corev1.PersistentVolume) bool {
	if !r.Owns(pv) {
		return false
	}
	if _, known := r.PVs.Get(pv.Name); !known {
		r.Log.Info("found a PV of this node that has no label yet", "pv", pv.Name, "phase", pv.Status.Phase)
		r.PVs.Watched(pv.DeepCopy()) // a copy, or the whole page would stay in memory
	}
	return true
}

// spareSearch lets a path get its next PV without a search, if the agent has just
// wiped and removed its last one, and the path still has that volume.
func (r *Reconciler) spareSearch(path Path, id discovery.Identity, reason decide.RemovalReason) {
	if reason != decide.WipeVerified {
		return
	}
	// In this order, a scan that comes in between still ends the exemption.
	r.Foreign.Spare(path)
	if !r.View().Places[path].Holds(id) {
		r.Foreign.Spend(path)
	}
}

// confirmForeign reads the foreign PVs that stand in the way of a path, if they
// were not read lately. The ledger remembers them over a restart.
func (r *Reconciler) confirmForeign(ctx context.Context, path Path) error {
	v, pvs := r.View(), r.PVs.At(path)
	place := v.Places[path]
	id := place.Volume.Identity
	if id.IsZero() && len(pvs) > 0 {
		id = pvs[0].Identity
	}
	names := r.Foreign.At(v, path, id)
	// A layout waits for a PV on any of its disks, and those may have no entry of their own.
	if !place.Prepared.IsZero() {
		for _, member := range place.Prepared.Status.Members {
			names = append(names, r.Foreign.At(v, "", member)...)
		}
	}
	if !id.IsZero() {
		names = append(names, r.Ledger.Lookup(id).Foreign...)
	}
	for _, name := range names {
		if !r.Foreign.Stale(name) {
			continue
		}
		if _, err := r.Read(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
