package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

type (
	filter func(*corev1.PersistentVolume) bool
	change func(context.Context, *corev1.PersistentVolume) error
)

// volumes names the PVs that match. The label is not asked for, since a PV
// that has lost it still has the finalizer.
func (u *uninstaller) volumes(ctx context.Context, match filter) (names []string, err error) {
	err = kube.Each(ctx, u.client.CoreV1().PersistentVolumes().List, metav1.ListOptions{}, func(pv *corev1.PersistentVolume) {
		if match(pv) {
			names = append(names, pv.Name)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PVs: %w", err)
	}
	return names, nil
}

// checkNoCopy keeps a copy's mark from being removed, which would leave its claim held for good.
func (u *uninstaller) checkNoCopy(ctx context.Context) error {
	names, err := u.volumes(ctx, func(pv *corev1.PersistentVolume) bool { return move.CopyOf(pv) != nil })
	if err != nil || len(names) == 0 {
		return err
	}
	return fmt.Errorf("the copy off %s is unfinished; finish it, or give it up with: kubectl diskwarden replace %s --give-up", strings.Join(names, ", "), names[0])
}

// pending holds for a PV that an earlier run has not dealt with. The agent can
// put no finalizer on one that it first saw deleted, but does label it.
func (u *uninstaller) pending(pv *corev1.PersistentVolume) bool {
	if held(pv) || pv.Labels[marks.LabelHealth] != "" {
		return true
	}
	return slices.ContainsFunc(marks.TaintsOf(pv), u.liftFor(pv).Has)
}

// liftFor leaves a spare PV tainted, since it would otherwise not be recognised as a
// spare. The taints are lifted on its successor.
func (u *uninstaller) liftFor(pv *corev1.PersistentVolume) marks.Taints {
	if isSpare(pv) {
		return nil
	}
	return u.lift
}

func (u *uninstaller) handOverVolumes(ctx context.Context) error {
	return errors.Join(u.each(ctx, u.pending, u.handOver), u.each(ctx, isSpare, u.succeed))
}

func (u *uninstaller) each(ctx context.Context, match filter, do change) error {
	names, err := u.volumes(ctx, match)
	errs := []error{err}
	for _, name := range names {
		if err := u.visit(ctx, name, match, do); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			errs = append(errs, fmt.Errorf("pv %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// visit calls do with a live read of the PV, if that matches.
func (u *uninstaller) visit(ctx context.Context, name string, match filter, do change) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pv, err := u.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil || !match(pv):
			return err
		default:
			return do(ctx, pv)
		}
	})
}

func (u *uninstaller) handOver(ctx context.Context, pv *corev1.PersistentVolume) (err error) {
	deleted, bound := pv.DeletionTimestamp != nil, marks.BindingOf(pv) == marks.Bound
	awaitsRelease := deleted && bound && held(pv)
	if awaitsRelease && !u.Force {
		return fmt.Errorf("it was deleted while Bound, and without the finalizer its data would be offered once the claim %s/%s goes; delete that claim first, or accept this with --force",
			pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)
	}
	lift := u.liftFor(pv)
	taints := taintsFor(pv, lift)
	if _, wiping := pv.Annotations[marks.AnnWiping]; wiping && len(marks.TaintsOf(pv)) > 0 && taints.Shown() != marks.TaintsOf(pv).Shown() {
		// The admission policy lets the claimRef change only once the wipe is called off.
		// The taints then have to say what the intent said.
		delete(pv.Annotations, marks.AnnWiping)
		marks.SetAnnotation(pv, marks.AnnTaints, marks.TaintsOf(pv).With(marks.HoldsData).String())
		if pv, err = u.client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{DryRun: u.dryRun}); err != nil {
			return err
		}
		if u.DryRun {
			u.say("pv %s: %s", pv.Name, prepare(pv, lift))
			return nil
		}
	}
	note := prepare(pv, lift)
	if deleted && !bound && len(taints) > 0 {
		note, err = "it was deleted, so a new PV stands in its place, tainted "+taints.String(), u.replace(ctx, pv, taints)
	} else {
		err = u.update(ctx, pv)
	}
	if err == nil {
		u.say("pv %s: %s", pv.Name, note)
		u.warnIfPrepared(pv)
	}
	return err
}

func (u *uninstaller) warnIfPrepared(pv *corev1.PersistentVolume) {
	if l := marks.JSON[*layout.Layout](pv, marks.AnnLayout); l != nil {
		u.say("pv %s: WARNING: the agent prepared it as %s, and without the agent it will not come back after a reboot; open it by hand as docs/preparing.md says. "+
			"Its raw disks are linked in %s too, so keep any other provisioner out of that directory.", pv.Name, l.Shape, discovery.Printable(l.Dir))
	}
}

func (u *uninstaller) update(ctx context.Context, pv *corev1.PersistentVolume) error {
	_, err := u.client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{DryRun: u.dryRun})
	return err
}

// confirm catches an agent that the chart did not start, which puts the
// finalizer back as soon as its watch tells it.
func (u *uninstaller) confirm(ctx context.Context) error {
	kube.Sleep(ctx, time.Second)
	names, err := u.volumes(ctx, func(pv *corev1.PersistentVolume) bool { return held(pv) })
	if err != nil || len(names) == 0 {
		return err
	}
	return fmt.Errorf("an agent still runs, and has put its finalizer back on %s; stop it", strings.Join(names, ", "))
}
