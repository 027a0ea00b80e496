package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/teardown"
)

// This file has the one rule for taking down the maps and arrays on a volume: every way
// down from them must end on a volume whose wipe a live read has just confirmed.

// Overlays takes down what lies on a device. It may hang.
type Overlays interface {
	Clear(ctx context.Context, device *discovery.BlockDevice, permit teardown.Permit) (removed discovery.Overlay, err error)
}

func (s *step) observeOverlay() {
	o := &s.seen
	mayBeWiped := o.PV != nil && marks.BindingOf(o.PV) != marks.Bound
	if mayBeWiped && o.Volume.PathState == decide.Here && s.place.Volume.Mount == nil {
		o.Overlay = s.judgeOverlay(s.view, s.place.Volume.Device)
	}
}

// judgeOverlay takes the wipe of the device itself for granted.
func (r *Reconciler) judgeOverlay(v *nodeview.View, device *discovery.BlockDevice) (verdict decide.Overlay) {
	overlay := device.Overlay()
	if len(overlay) == 0 {
		return verdict
	}
	verdict.Names = overlay.String()
	if slices.ContainsFunc(overlay, func(layer *discovery.BlockDevice) bool { return layout.NamesVolume(layer.MapName()) }) {
		verdict.Stays = "that stack has a volume that the agent prepared"
	}
	known := func(d *discovery.BlockDevice) bool { return d == device || v.InLayout(d) || len(v.PathsOf(d)) > 0 }
	for _, foot := range overlay.Footing(known) {
		stays, awaits := r.judgeFoot(v, foot, foot == device)
		if slices.Contains(overlay, foot) {
			stays = discovery.Overlay{foot}.String() + " is a volume itself (remove one of the two entries)"
		}
		verdict.Stays, verdict.Awaits = cmp.Or(verdict.Stays, stays), cmp.Or(verdict.Awaits, awaits)
	}
	return verdict
}

// judgeFoot gives the fields Stays and Awaits for one device that an overlay rests on.
func (r *Reconciler) judgeFoot(v *nodeview.View, foot *discovery.BlockDevice, own bool) (stays, awaits string) {
	if v.InLayout(foot) {
		return "that stack lies on " + foot.Name + ", which the agent has prepared", ""
	}
	if own {
		return "", ""
	}
	var pvs []*corev1.PersistentVolume
	for _, path := range v.PathsOf(foot) {
		for _, known := range r.PVs.At(path) {
			if marks.BindingOf(known.PV) == marks.Bound {
				return "that stack also lies on the Bound PV " + known.PV.Name + " (release that too, or take the stack down on the node)", ""
			}
			if known.Identity.Matches(foot.Identity()) {
				pvs = append(pvs, known.PV)
			}
		}
	}
	if len(pvs) == 0 {
		return "that stack also lies on " + foot.Name + ", which has no PV (see lsblk on the node, and take the stack down there)", ""
	}
	for _, pv := range pvs {
		if !r.wipeConfirmed(pv) {
			return "", pv.Name
		}
	}
	return "", ""
}

// noteWipeConfirmed follows every decision on a PV, so that any other step takes the confirmation back.
func (s *step) noteWipeConfirmed(d decide.Decision) {
	due := d.Action == decide.Wipe || d.Action == decide.StandBy
	if due && !s.live() {
		return
	}
	s.notes.edit(s.seen.PV.UID, func(n *notes) {
		n.wipeConfirmed = time.Time{}
		if due {
			n.wipeConfirmed = s.readAt
		}
	})
}

func (r *Reconciler) wipeConfirmed(pv *corev1.PersistentVolume) bool {
	at := r.notes.get(pv.UID).wipeConfirmed
	return pv.Annotations[marks.AnnWiping] != "" && !at.IsZero() && r.Now().Sub(at) < schedule.ConfirmationLifetime
}

// takeDown clears the device of a running wipe, whose ctx ends when its own confirmation does.
func (r *Reconciler) takeDown(ctx context.Context, job *wipeJob, device *discovery.BlockDevice) error {
	if job.volume.Mount != nil || len(device.Overlay()) == 0 {
		return nil
	}
	removed, err := r.Overlays.Clear(ctx, device, func(now *discovery.BlockDevice) string {
		verdict := r.judgeOverlay(r.View(), now)
		if verdict.Stays == "" && verdict.Awaits != "" {
			return "that stack also lies on the PV " + verdict.Awaits + ", which is not being wiped"
		}
		return verdict.Stays
	})
	if len(removed) > 0 {
		r.Log.Info("stack taken down", "pv", job.pv.Name, "layers", removed.String())
		r.Cluster.Event(job.pv, decide.Event{Reason: decide.StackRemoved, Message: "Took down " + removed.String() + ", which lay only on volumes that are being wiped."})
		r.Rescan()
	}
	return err
}

// outlastOverlay holds a finished wipe back until no scan from before its end shows an
// overlay, since one that is seen beside a proof voids that proof.
func (r *Reconciler) outlastOverlay(ctx context.Context, job *wipeJob) {
	const tick = 100 * time.Millisecond
	for ended := r.Now(); ctx.Err() == nil; time.Sleep(tick) {
		v := r.View()
		if len(v.Places[marks.PathOf(job.pv)].Volume.Device.Overlay()) == 0 || v.ScannedAt.After(ended) {
			return
		}
		r.Rescan()
	}
}
