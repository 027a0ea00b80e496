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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// edit is a merge patch of a PV. A nil label or annotation is removed.
type edit struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Policy corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy,omitempty"`
	} `json:"spec,omitzero"`
}

// marking sets a move's mark, or with nil takes it off.
func marking(move *Mark) *edit {
	var text, by *string
	if move != nil {
		encoded, _ := json.Marshal(move) // a Move can always be encoded
		text, by = new(string(encoded)), new(string(move.By))
	}
	e := &edit{}
	e.Metadata.Annotations, e.Metadata.Labels = map[string]*string{marks.AnnMoving: text}, map[string]*string{marks.LabelMoving: by}
	return e
}

func (e *edit) retaining() *edit {
	e.Spec.Policy = corev1.PersistentVolumeReclaimRetain
	return e
}

// write changes the PV of that name, if there is one, on the condition that it is
// as change saw it. change gives nil if there is nothing to write.
func (m Mover) write(ctx context.Context, name string, dryRun []string, change func(*corev1.PersistentVolume) *edit) error {
	pvs := m.client.CoreV1().PersistentVolumes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now, err := pvs.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		e := change(now)
		if e == nil {
			return nil
		}
		e.Metadata.ResourceVersion = now.ResourceVersion
		body, _ := json.Marshal(e) // strings can always be encoded
		_, err = pvs.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{DryRun: dryRun})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot write the PV %s: %w", name, err)
	}
	return nil
}

// mark is step 2. A PV whose tenancy has ended is left to the next check.
func (m Mover) mark(ctx context.Context, plan *Plan, dryRun []string) error {
	for _, pv := range plan.alsoAtRisk() {
		if err := m.retain(ctx, pv, dryRun); err != nil {
			return err
		}
	}
	for _, v := range plan.Volumes {
		err := m.write(ctx, v.PV.Name, dryRun, func(now *corev1.PersistentVolume) *edit {
			if !sameTenancy(v.PV, now) {
				return nil
			}
			return marking(new(plan.Move(v).Mark)).retaining()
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
	return m.write(ctx, pv.Name, dryRun, func(now *corev1.PersistentVolume) *edit {
		if !sameTenancy(pv, now) || retained(now) {
			return nil
		}
		return new(edit).retaining()
	})
}

// withdraw takes back the mark of a move that was refused, unless it is another mover's.
func (m Mover) withdraw(ctx context.Context, pv *corev1.PersistentVolume, by Actor) error {
	return m.write(ctx, pv.Name, nil, func(now *corev1.PersistentVolume) *edit {
		if move := MarkOf(now); move == nil || move.By != by || !sameTenancy(pv, now) {
			return nil
		}
		return marking(nil)
	})
}

// End is step 7. It first notes on the replica's new volumes that they may still be empty.
// With the zero Progress, it gives the move up.
func (m Mover) End(ctx context.Context, move Move, progress Progress) error {
	for _, claim := range progress.claims {
		err := m.write(ctx, claim.Spec.VolumeName, nil, func(now *corev1.PersistentVolume) *edit {
			if marks.NodeOf(now) == "" {
				return nil
			}
			e := &edit{}
			e.Metadata.Annotations = map[string]*string{marks.AnnMovedIn: new(time.Now().UTC().Format(time.RFC3339))}
			return e
		})
		if err != nil {
			return err
		}
	}
	return m.write(ctx, move.PV, nil, func(now *corev1.PersistentVolume) *edit {
		if mark := markOn(now); mark == nil || mark.ClaimUID != move.Mark.ClaimUID {
			return nil
		}
		return marking(nil)
	})
}

// claimOn gives the UID of the claim that has pv, or has released it. It is empty if there is none, or no pv.
func claimOn(pv *corev1.PersistentVolume) types.UID {
	if pv == nil || marks.BindingOf(pv) == marks.Unbound {
		return ""
	}
	return pv.Spec.ClaimRef.UID
}

func sameTenancy(was, now *corev1.PersistentVolume) bool {
	return claimOn(now) != "" && claimOn(now) == claimOn(was) && was.UID == now.UID
}

func among(pvs []*corev1.PersistentVolume, pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(pvs, func(other *corev1.PersistentVolume) bool { return other.UID == pv.UID })
}
