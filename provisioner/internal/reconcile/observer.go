package reconcile

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// Observe stands in for Reconcile where nothing may be written. It keeps the
// probes on the path's volume, and gives each PV there as the metrics are to
// show it. A volume with no PV gets a stand-in.
func (r *Reconciler) Observe(ctx context.Context, path Path) (shown []*corev1.PersistentVolume) {
	for _, pv := range r.atOrNone(path) {
		// No annotation tells which disk another provisioner's PV was on.
		if pv.PV != nil && pv.Identity.IsZero() {
			pv.Identity = r.notes.get(pv.PV.UID).firstSeen
		}
		s := r.locate(path, pv, time.Time{})
		s.track()
		_ = s.observe(ctx) // only a live read can fail
		if pv.PV != nil {
			r.notes.edit(pv.PV.UID, func(n *notes) { n.firstSeen = s.identity })
			shown = append(shown, s.observed(pv.PV.DeepCopy()))
		} else if s.seen.Class != nil && s.seen.Volume.PathState == decide.Here && !decide.Outranked(s.seen) {
			shown = append(shown, s.observed(s.standIn()))
		}
	}
	return shown
}

func (s *step) standIn() *corev1.PersistentVolume {
	pv, class := &corev1.PersistentVolume{}, s.seen.Class
	pv.Name, pv.Spec.StorageClassName = marks.Name(s.place.Name, s.node.Load().Name, class.Name), class.Name
	pv.Spec.VolumeMode, pv.Spec.Capacity = &class.VolumeMode, corev1.ResourceList{corev1.ResourceStorage: *marks.Capacity(s.place.Volume.Size)}
	return pv
}

func (s *step) observed(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	state := marks.StateObserved
	if marks.BindingOf(pv) == marks.Bound {
		state = marks.StateBound
	}
	pv.Labels = map[string]string{marks.LabelState: string(state), marks.LabelHealth: decide.Decide(s.seen).Marks.Health}
	if s.seen.Volume.PathState == decide.Here {
		marks.SetJSON(pv, marks.AnnDisks, s.view.describeDisks(s.place.Volume))
	}
	return pv
}

// Named takes in the PV that has a name, or nil if none has.
func (r *Reconciler) Named(name string, pv *corev1.PersistentVolume) {
	if pv != nil && !r.Owns(pv) {
		pv = nil
	}
	_, _ = r.PVs.Ask(name, func() (*corev1.PersistentVolume, error) { return pv, nil })
}

// atOrNone lists the PVs at a path, or the zero PV if it has none.
func (r *Reconciler) atOrNone(path Path) []pvcache.Known {
	if pvs := r.PVs.At(path); len(pvs) > 0 {
		return pvs
	}
	return []pvcache.Known{{}}
}
