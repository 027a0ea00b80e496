package uninstall

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// spareSuffix names the PV that holds a path while its own name is changing hands.
	spareSuffix = "-held"
	// vanishWait is for Kubernetes' own finalizer, which goes within milliseconds.
	vanishWait = 10 * time.Second
)

// replace lets a deleted PV go with no moment at which its path has no PV. The
// spare is all that succeed needs, in this run or a later one.
func (u *uninstaller) replace(ctx context.Context, pv *corev1.PersistentVolume, taints marks.Taints) error {
	_, err := u.client.CoreV1().PersistentVolumes().Create(ctx, successor(pv, pv.Name+spareSuffix, taints), metav1.CreateOptions{DryRun: u.dryRun})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return u.update(ctx, pv)
}

func isSpare(pv *corev1.PersistentVolume) bool {
	return strings.HasSuffix(pv.Name, spareSuffix) && len(marks.TaintsOf(pv)) > 0 && pv.DeletionTimestamp == nil
}

// succeed replaces a spare PV with one of the original name, which every version of
// upstream respects.
func (u *uninstaller) succeed(ctx context.Context, spare *corev1.PersistentVolume) error {
	pvs, name := u.client.CoreV1().PersistentVolumes(), strings.TrimSuffix(spare.Name, spareSuffix)
	if u.DryRun {
		u.say("pv %s: takes the place of %s", name, spare.Name)
		return nil
	}
	var next *corev1.PersistentVolume
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, vanishWait, true, func(context.Context) (done bool, err error) {
		next, err = pvs.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			next, err = pvs.Create(ctx, successor(spare, name, marks.TaintsOf(spare)), metav1.CreateOptions{})
		}
		return err == nil && next.DeletionTimestamp == nil, err
	})
	switch {
	case wait.Interrupted(err) && ctx.Err() == nil:
		return fmt.Errorf("the deleted PV %s, whose name it is to take, is kept by the finalizers %s; check that their controllers run", name, strings.Join(next.Finalizers, ", "))
	case err != nil:
		return err
	case len(marks.TaintsOf(next)) == 0 && len(taintsFor(spare, u.lift)) > 0:
		return fmt.Errorf("its volume is not proven clean, yet the PV %s offers it; stop the other provisioner, and delete that PV", name)
	}
	if err = pvs.Delete(ctx, spare.Name, u.exactly(spare, metav1.DeletePropagationBackground)); err != nil {
		return err
	}
	u.say("pv %s: takes the place of %s", name, spare.Name)
	return u.visit(ctx, name, u.pending, u.handOver)
}

// successor is a tainted PV to keep the place of one that is about to vanish.
func successor(pv *corev1.PersistentVolume, name string, taints marks.Taints) *corev1.PersistentVolume {
	old := pv.DeepCopy()
	next := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: old.Labels, Annotations: old.Annotations}, Spec: old.Spec}
	next.Spec.ClaimRef = nil
	delete(next.Annotations, marks.AnnBoundByBinder)
	delete(next.Annotations, marks.AnnSavedClaim)
	standGuard(next, taints)
	return next
}
