package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// Owns reports whether pv is this node's to manage. One that has lost its annotations
// counts if the ledger has its UID.
func (r *Reconciler) Owns(pv *corev1.PersistentVolume) bool {
	if pv.Annotations[marks.AnnProvisionedBy] == "" {
		return r.linkedRecord(pv).Stored()
	}
	n := r.node.Load()
	return marks.BelongsTo(pv, n.Name, n.Hostname())
}

func (r *Reconciler) linkedRecord(pv *corev1.PersistentVolume) ledger.Record {
	if pv.Spec.Local != nil {
		for _, record := range r.Ledger.LinkedTo(string(marks.PathOf(pv))) {
			if record.PV.UID == pv.UID {
				return record
			}
		}
	}
	return ledger.Record{}
}

func (r *Reconciler) identify(pv *corev1.PersistentVolume) discovery.Identity {
	if id := marks.JSON[discovery.Identity](pv, marks.AnnIdentity); !id.IsZero() {
		return id
	}
	return r.linkedRecord(pv).Identity
}

// Listed takes the PVs with this node's label, as a new watch begins. Anything
// may have happened since the last one, even a restore of the API server.
func (r *Reconciler) Listed(pvs []*corev1.PersistentVolume) {
	for _, pv := range r.PVs.All() {
		r.notes.edit(pv.PV.UID, func(n *notes) { n.sampled = false })
	}
	r.Foreign.Forget()
	r.PVs.Listed(slices.DeleteFunc(pvs, r.disowns))
}

// Watched takes an event of the watch on the PVs with this node's label.
func (r *Reconciler) Watched(pv *corev1.PersistentVolume, gone bool) {
	if gone || r.disowns(pv) {
		r.PVs.Unwatched(pv)
	} else {
		r.PVs.Watched(pv)
	}
}

// disowns notes a PV that has this node's label and yet is someone else's.
func (r *Reconciler) disowns(pv *corev1.PersistentVolume) bool {
	ours := r.Owns(pv)
	if !ours {
		r.Foreign.Note(pv.Name, pv)
	}
	return !ours
}

func (r *Reconciler) pvChanged(pv pvcache.Known, gone bool) {
	path := marks.PathOf(pv.PV)
	if gone {
		r.notes.forget(pv.PV.UID)
	} else if tried := r.attempts.get(path); tried.record.PV.Stage == ledger.Creating && tried.record.PV.Name == pv.PV.Name {
		r.attempts.forget(path) // the PV was made after all
		r.spendDoor(path)
	}
	r.Enqueue(path)
	if v := r.View(); v != nil {
		r.enqueueOverlapping(pv.Identity)
		r.enqueueOverlapping(v.Places[path].Volume.Identity)
		if v.Places[path].Raw() {
			r.enqueueRaw()
		}
	}
}

// Resync repairs the ledger and asks for a pass over every path, in case an event was
// missed. It makes no API call.
func (r *Reconciler) Resync() {
	known := map[types.UID]bool{}
	for _, pv := range r.PVs.All() {
		known[pv.PV.UID] = true
	}
	r.notes.keep(known)
	_ = r.Ledger.Repair() // each pass reports the ledger's fault
	r.EnqueueAll()
}
