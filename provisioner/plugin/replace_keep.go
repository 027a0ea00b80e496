package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// This file is replace --keep-data. It prevents wipes that are not ordered yet, and leaves
// the others to rescue.

func wipeOrdered(v volume.Volume) bool {
	return v.Wipe != nil || len(v.Approvals) > 0 || v.Claim != nil && v.Claim.Released && v.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func keptSince(shown, now *corev1.PersistentVolume) bool {
	return shown.Annotations[pvmeta.AnnKeptAt] != now.Annotations[pvmeta.AnnKeptAt]
}

func (r *replacement) cannotKeep(t target) error {
	return fmt.Errorf("--keep-data cannot keep %s, whose wipe is ordered already; see what can be saved with: %s", t.Name, r.shell.Plugin("describe", t.Ref()))
}

// retain protects all of the disk's claimed volumes at once. It comes before any wait,
// because a claim can go while another replica moves.
func (r *replacement) retain(ctx context.Context) error {
	var errs []error
	for _, t := range r.volumes {
		if !r.request.KeepData || t.pv == nil || t.Claim == nil {
			continue
		}
		found, err := r.mover.KeepData(ctx, t.pv)
		if err != nil || found == nil {
			errs = append(errs, err)
		} else if was := volume.FromPV(found); wipeOrdered(was) {
			errs = append(errs, r.cannotKeep(t))
		} else if was.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain || was.RetireOnRelease {
			r.resumed = true
			r.console.say(t.Name + " has the policy Retain now, and is not wiped on its release.")
		}
	}
	return errors.Join(errs...)
}

// keep ends a replacement that wipes nothing. It goes by what the node shows now.
func (r *replacement) keep(ctx context.Context) error {
	onNode, err := r.matching(ctx, Filter{Node: r.volumes[0].Node})
	if err != nil {
		return err
	}
	var errs []error
	for _, was := range r.volumes {
		switch i := slices.IndexFunc(onNode, func(t target) bool { return t.UID == was.UID && t.pv != nil }); {
		case was.pv == nil, was.PartlyWiped:
			r.console.warn(was.Name + " was wiped earlier, in full or in part, so its data is not kept")
		case was.Claim == nil:
		case i < 0 || onNode[i].PartlyWiped:
			errs = append(errs, fmt.Errorf("%s was removed or wiped while the replicas moved; see: %s", was.Name, r.shell.Plugin("list", "--node", was.Node)))
		case wipeOrdered(onNode[i].Volume):
			errs = append(errs, r.cannotKeep(was))
		}
	}
	errs = append(errs, r.cordon(ctx, true, func(t target) bool { return t.pv.Spec.ClaimRef != nil }))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	r.console.say("No claim uses the disk now. It keeps its data, so do not give it away. To erase it and free it for pulling: " +
		r.shell.Plugin("replace", r.volumes[0].Name))
	return nil
}
