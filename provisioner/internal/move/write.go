package move

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// marking sets a move's mark, and with it the policy Retain.
func marking(mark Mark) *kube.Patch {
	return &kube.Patch{
		Annotations: kube.Values{marks.AnnMoving: new(mark.JSON())}, Labels: kube.Values{marks.LabelMoving: new(string(mark.By))},
		Policy: corev1.PersistentVolumeReclaimRetain,
	}
}

func unmarking() *kube.Patch {
	return &kube.Patch{Annotations: kube.Values{marks.AnnMoving: nil}, Labels: kube.Values{marks.LabelMoving: nil}}
}

// write changes the PV of that name, if there is one, on the condition that it is
// as change saw it. change gives nil if there is nothing to write.
func (m Mover) write(ctx context.Context, name string, dryRun []string, change func(*corev1.PersistentVolume) *kube.Patch) error {
	pvs := m.client.CoreV1().PersistentVolumes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now, err := pvs.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		patch := change(now)
		if patch == nil {
			return nil
		}
		patch.Version = now.ResourceVersion
		_, err = kube.Apply(ctx, pvs, name, *patch, metav1.PatchOptions{DryRun: dryRun})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot write the PV %s: %w", name, err)
	}
	return nil
}

// patch conflicts unless pv is the current version.
func (m Mover) patch(ctx context.Context, pv *corev1.PersistentVolume, patch *kube.Patch) error {
	patch.Version = pv.ResourceVersion
	if _, err := kube.Apply(ctx, m.client.CoreV1().PersistentVolumes(), pv.Name, *patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("cannot write the PV %s: %w", pv.Name, err)
	}
	return nil
}

// rewrite is patch for a change that a kube.Patch cannot hold.
func (m Mover) rewrite(ctx context.Context, pv *corev1.PersistentVolume, change func(*corev1.PersistentVolume)) error {
	want := pv.DeepCopy()
	change(want)
	body, err := Difference(pv, want)
	if err == nil {
		_, err = m.client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("cannot write the PV %s: %w", pv.Name, err)
	}
	return nil
}

// Difference is the strategic merge patch that makes was into want, and conflicts on any other version.
func Difference(was, want runtime.Object) ([]byte, error) {
	// The patch holds only what differs, so this puts the resourceVersion into it.
	old := was.DeepCopyObject()
	if meta, ok := old.(metav1.Object); ok {
		meta.SetResourceVersion("")
	}
	before, _ := json.Marshal(old) // an API object can always be encoded
	after, _ := json.Marshal(want)
	return strategicpatch.CreateTwoWayMergePatch(before, after, was)
}

// mark is step 2. A PV whose tenancy has ended, or that is being copied, is left to the next check.
func (m Mover) mark(ctx context.Context, plan *Plan, dryRun []string) error {
	for _, pv := range plan.alsoAtRisk() {
		if err := m.retain(ctx, pv, dryRun); err != nil {
			return err
		}
	}
	for _, v := range plan.Volumes {
		err := m.write(ctx, v.PV.Name, dryRun, func(now *corev1.PersistentVolume) *kube.Patch {
			if !sameTenancy(v.PV, now) || CopyOf(now) != nil {
				return nil
			}
			return marking(plan.Move(v).Mark)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// alsoAtRisk are the other volumes that get Retain, since an owner's procedure may delete all of the pod's claims.
func (p *Plan) alsoAtRisk() []*corev1.PersistentVolume {
	if p.HandOff == nil {
		return nil
	}
	return p.Kept
}

func retained(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

// Retain gives a claimed PV the policy Retain, unless that tenancy has ended.
func (m Mover) Retain(ctx context.Context, pv *corev1.PersistentVolume) error {
	return m.retain(ctx, pv, nil)
}

func (m Mover) retain(ctx context.Context, pv *corev1.PersistentVolume, dryRun []string) error {
	return m.write(ctx, pv.Name, dryRun, func(now *corev1.PersistentVolume) *kube.Patch {
		if !sameTenancy(pv, now) || retained(now) {
			return nil
		}
		return &kube.Patch{Policy: corev1.PersistentVolumeReclaimRetain}
	})
}

// withdraw takes back the mark of a move that was refused, unless it is another mover's.
func (m Mover) withdraw(ctx context.Context, pv *corev1.PersistentVolume, by Actor) error {
	return m.write(ctx, pv.Name, nil, func(now *corev1.PersistentVolume) *kube.Patch {
		if move := MarkOf(now); move == nil || move.By != by || !sameTenancy(pv, now) {
			return nil
		}
		if CopyOf(now) != nil {
			return nil
		}
		return unmarking()
	})
}

// End is step 7. It first notes on the replica's new volumes that they may still be empty.
// With the zero Progress, it gives the move up.
func (m Mover) End(ctx context.Context, move Move, progress Progress) error {
	for _, claim := range progress.claims {
		err := m.write(ctx, claim.Spec.VolumeName, nil, func(now *corev1.PersistentVolume) *kube.Patch {
			if marks.NodeOf(now) == "" {
				return nil
			}
			return &kube.Patch{Annotations: kube.Values{marks.AnnMovedIn: new(time.Now().UTC().Format(time.RFC3339))}}
		})
		if err != nil {
			return err
		}
	}
	return m.write(ctx, move.PV, nil, func(now *corev1.PersistentVolume) *kube.Patch {
		if mark := markOn(now); mark == nil || mark.ClaimUID != move.Mark.ClaimUID || mark.Copy.ID() != move.Mark.Copy.ID() {
			return nil
		}
		return unmarking()
	})
}

func sameTenancy(was, now *corev1.PersistentVolume) bool {
	if kube.TenantOf(was) == "" || now == nil {
		return false
	}
	change := kube.Compare(was, now)
	return !change.Replaced && !change.Tenant
}

func among(pvs []*corev1.PersistentVolume, pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(pvs, func(other *corev1.PersistentVolume) bool { return other.UID == pv.UID })
}
