package reconcile

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

// Preview is a step that stops after its observation. Nothing that is done with it
// writes to a PV or a disk.
type Preview struct {
	Path  Path
	View  *nodeview.View
	Place nodeview.Place
	// Identity is that of the PV's volume, or with no PV, of the path's.
	Identity discovery.Identity
	// Seen may be changed, to ask what would follow then.
	Seen *decide.Observation
	step *step
}

func previewOf(s *step) Preview {
	return Preview{Path: s.path, View: s.view, Place: s.place, Identity: s.identity, Seen: &s.seen, step: s}
}

// Preview observes each PV at a path, or its volume if it has none, with live reads.
func (r *Reconciler) Preview(ctx context.Context, path Path) (previews []Preview, err error) {
	for _, pv := range r.atOrNone(path) {
		s := r.locate(path, pv, r.Now())
		s.foreseeing = true
		if err := s.observe(ctx); err != nil {
			return nil, err
		}
		if s.pauseUnaccounted() {
			// Only its end is taken in. The caller reads a pause that holds where that matters.
			pause := s.readPause(ctx, false)
			pause.Why, pause.Read = "", !pause.Set()
			s.seen.Pause = pause
		}
		previews = append(previews, previewOf(s))
	}
	return previews, nil
}

// Glance stands in for Reconcile where nothing may be written. It is Preview from memory,
// and keeps the probes on the path's volume.
func (r *Reconciler) Glance(ctx context.Context, path Path) (previews []Preview) {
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
		}
		previews = append(previews, previewOf(s))
	}
	return previews
}

// Sample looks at the volume's contents, without an exclusive open.
func (p Preview) Sample(ctx context.Context) (decide.Findings, error) {
	return p.step.Disks.Inspect(ctx, p.Place.Volume, p.step.inspection(cleaner.Sample))
}

// Decide asks the table about an observation of the volume, and words its answer.
func (p Preview) Decide(o decide.Observation) decide.Decision { return p.step.decideOn(o) }

// ReadPause asks the API server for the pause that applies to the volume.
func (p Preview) ReadPause(ctx context.Context) decide.Pause { return p.step.readPause(ctx, false) }

// PVName is the name that the volume's PV would get.
func (p Preview) PVName() string {
	return marks.Name(p.Place.Name, p.step.node.Load().Name, p.Seen.Class.Name)
}

// NewPV is the PV that a decision to publish would make.
func (p Preview) NewPV(class *storagev1.StorageClass, d decide.Decision) (*corev1.PersistentVolume, error) {
	return p.step.newPV(class, d)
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
