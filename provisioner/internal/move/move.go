// Package move takes a replica off a volume, for the plugin's replace and for
// the controller. It never touches a disk, and never deletes a pod: it evicts.
//
// A move has these steps. Each follows live reads and can be repeated, and what
// has been done shows on the objects, so a move goes on after a crash.
//
//  1. Check. A refusal changes nothing.
//  2. Mark the PV with the move, and with what is to become of its data.
//  3. Check again. Of two movers in one workload, one now sees the other's mark.
//  4. Copy the mark to the spare, and evict the pod. Up to here, all can be taken back.
//  5. Delete the claim.
//  6. Evict each new pod that is stuck on the old claim, and wait for one to be Ready.
//
// The eviction comes before the deletion, so that no claim is lost to a move
// that the disruption budget then forbids.
package move

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// Mover moves replicas in one cluster. It keeps no state.
type Mover struct{ Client kubernetes.Interface }

// Order asks that one replica give up some of its volumes.
type Order struct {
	// PVs are Bound to claims of one replica, as Group finds them. The order
	// holds for these very PVs and claims, and no successor of either.
	PVs []*corev1.PersistentVolume
	By  pvmeta.Mover
	// KeepData sets the PVs to Retain. Otherwise they are marked to retire on
	// their release, in the name of Approver if that is set.
	KeepData bool
	Approver string
	// Permit, if set, can veto a move at each check before its claim is deleted.
	Permit func(*Plan) error

	// overridden is set by Plan.Force.
	overridden []subject
}

// Refusal is why a move was not begun.
type Refusal struct {
	Reasons []string
	// Forcible says that Plan.Force would override every reason.
	Forcible bool
}

func (r *Refusal) Error() string { return strings.Join(r.Reasons, "; ") }

// Begin takes a move through step 5, and returns one Move for each PV, to be
// passed to Finish. If it is refused, it leaves no mark.
func (m Mover) Begin(ctx context.Context, o Order) ([]pvmeta.Move, error) {
	moves, err := m.begin(ctx, o)
	if _, refused := errors.AsType[*Refusal](err); refused {
		for _, pv := range o.PVs {
			if undoErr := m.withdraw(ctx, pv, o); undoErr != nil {
				return nil, fmt.Errorf("%w; and its mark is still on %s: %w", err, pv.Name, undoErr)
			}
		}
	}
	return moves, err
}

func (m Mover) begin(ctx context.Context, o Order) (moves []pvmeta.Move, err error) {
	plan, err := m.permitted(ctx, o)
	if err != nil {
		return nil, err
	}
	for _, v := range plan.Volumes {
		move := plan.move(v)
		if earlier := pvmeta.MoveOf(v.PV); earlier != nil && earlier.Spare != move.Spare {
			if err := m.unmark(ctx, earlier.Spare, *earlier); err != nil {
				return nil, err
			}
		}
		moves = append(moves, move)
		if err := m.mark(ctx, plan, v, nil); err != nil {
			return nil, err
		}
	}
	if plan, err = m.permitted(ctx, o); err != nil {
		return nil, err
	}
	for _, v := range plan.Volumes {
		if o.KeepData && v.PV.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			return nil, &Refusal{Reasons: []string{"the reclaim policy of " + v.PV.Name + " was set to Retain, and something has changed it back"}}
		}
	}
	for _, move := range moves {
		if err := m.copyToSpare(ctx, move); err != nil {
			return nil, err
		}
	}
	for _, pod := range plan.holders {
		switch budget, err := m.evict(ctx, pod, nil); {
		case err != nil:
			return nil, err
		case budget != "" && !plan.Begun:
			return nil, &Refusal{Reasons: []string{budget}}
		}
	}
	for _, v := range plan.Volumes {
		if err := m.deleteClaim(ctx, v.Claim, nil); err != nil {
			return nil, err
		}
	}
	return moves, nil
}

func (m Mover) permitted(ctx context.Context, o Order) (*Plan, error) {
	plans, err := m.Check(ctx, o)
	if err != nil {
		return nil, err
	}
	return plans[0], plans[0].Refusal()
}

var dryRun = []string{metav1.DryRunAll}

// edit is a merge patch of a PV. A nil annotation is removed.
type edit struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Policy corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy,omitempty"`
	} `json:"spec,omitzero"`
}

// write changes the PV of that name, if there is one, on the condition that it is
// as change saw it. change leaves the edit empty if it is not the PV that is meant.
func (m Mover) write(ctx context.Context, name string, dryRun []string, change func(*corev1.PersistentVolume, *edit)) error {
	if name == "" {
		return nil
	}
	pvs := m.Client.CoreV1().PersistentVolumes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now, err := pvs.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var e edit
		e.Metadata.ResourceVersion, e.Metadata.Annotations = now.ResourceVersion, map[string]*string{}
		if change(now, &e); len(e.Metadata.Annotations) == 0 {
			return nil
		}
		body, _ := json.Marshal(e) // strings can always be encoded
		_, err = pvs.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{DryRun: dryRun})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot write the PV %s: %w", name, err)
	}
	return nil
}

func (m Mover) mark(ctx context.Context, plan *Plan, v Volume, dryRun []string) error {
	o := plan.order
	return m.write(ctx, v.PV.Name, dryRun, func(now *corev1.PersistentVolume, e *edit) {
		if !sameTenancy(v.PV, now) {
			return // the next check refuses the move
		}
		move, notes := plan.move(v), e.Metadata.Annotations
		if earlier := pvmeta.MoveOf(now); earlier != nil {
			move.Retires, move.Signs = earlier.Retires, earlier.Signs
		}
		switch {
		case o.KeepData:
			e.takeBack(&move)
			e.Spec.Policy = corev1.PersistentVolumeReclaimRetain
		case !pvmeta.RetiresOnRelease(now):
			notes[pvmeta.AnnRetireOnRelease], move.Retires = new(string(now.UID)), true
			e.sign(&move, o.Approver)
		case now.Annotations[pvmeta.AnnApprovedBy] == "":
			e.sign(&move, o.Approver)
		}
		e.setMove(move)
	})
}

// KeepData sets a claimed PV to Retain, and takes back its mark to retire, whether or not it is
// being moved. A PV that is released under Delete keeps both, as its wipe may have begun.
// It returns the PV as it was before the write, or nil if that tenancy has ended.
func (m Mover) KeepData(ctx context.Context, pv *corev1.PersistentVolume) (found *corev1.PersistentVolume, err error) {
	err = m.write(ctx, pv.Name, nil, func(now *corev1.PersistentVolume, e *edit) {
		if found = nil; !sameTenancy(pv, now) {
			return
		}
		found, e.Metadata.Annotations[pvmeta.AnnKeptAt] = now, new(time.Now().UTC().Format(time.RFC3339Nano))
		if pvmeta.BindingOf(now) == pvmeta.Released && now.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			return
		}
		e.Metadata.Annotations[pvmeta.AnnRetireOnRelease], e.Spec.Policy = nil, corev1.PersistentVolumeReclaimRetain
		if move := pvmeta.MoveOf(now); move != nil {
			e.takeBack(move)
			e.setMove(*move)
		}
	})
	return found, err
}

// copyToSpare lets the move be finished after a crash even if the old PV has been
// removed by then, as that of a lost disk may be.
func (m Mover) copyToSpare(ctx context.Context, move pvmeta.Move) error {
	return m.write(ctx, move.Spare, nil, func(now *corev1.PersistentVolume, e *edit) {
		if pvmeta.MoveOf(now) == nil {
			e.setMove(move)
		}
	})
}

func (e *edit) setMove(move pvmeta.Move) {
	text, _ := json.Marshal(move) // a Move can always be encoded
	e.Metadata.Annotations[pvmeta.AnnMoving] = new(string(text))
}

// sign writes the approver's name. With no name, it removes an earlier approver's.
func (e *edit) sign(move *pvmeta.Move, name string) {
	if e.Metadata.Annotations[pvmeta.AnnApprovedBy], move.Signs = nil, name != ""; move.Signs {
		e.Metadata.Annotations[pvmeta.AnnApprovedBy] = &name
	}
}

// takeBack removes what the move has said of the volume's data.
func (e *edit) takeBack(move *pvmeta.Move) {
	if move.Retires {
		e.Metadata.Annotations[pvmeta.AnnRetireOnRelease] = nil
	}
	if move.Signs {
		e.Metadata.Annotations[pvmeta.AnnApprovedBy] = nil
	}
	move.Retires, move.Signs = false, false
}

// withdraw takes back a mark of the order's mover. The policy Retain stays,
// because an admin may have come to rely on it.
func (m Mover) withdraw(ctx context.Context, pv *corev1.PersistentVolume, o Order) error {
	var withdrawn pvmeta.Move
	err := m.write(ctx, pv.Name, nil, func(now *corev1.PersistentVolume, e *edit) {
		if move := pvmeta.MoveOf(now); move != nil && move.By == o.By && sameTenancy(pv, now) {
			withdrawn, e.Metadata.Annotations[pvmeta.AnnMoving] = *move, nil
			e.takeBack(move)
		}
	})
	if err != nil {
		return err
	}
	return m.unmark(ctx, withdrawn.Spare, withdrawn)
}

// Unmark takes the mark of a finished move off its spare, and then off its old PV, where
// the next try would look for it.
func (m Mover) Unmark(ctx context.Context, move pvmeta.Move) error {
	if err := m.unmark(ctx, move.Spare, move); err != nil {
		return err
	}
	return m.unmark(ctx, move.From.Name, move)
}

func (m Mover) unmark(ctx context.Context, name string, move pvmeta.Move) error {
	return m.write(ctx, name, nil, func(now *corev1.PersistentVolume, e *edit) {
		if carries(now, move) {
			e.Metadata.Annotations[pvmeta.AnnMoving] = nil
		}
	})
}

// carries reports whether the PV has the mark of that move, as its old PV or as its spare.
func carries(pv *corev1.PersistentVolume, move pvmeta.Move) bool {
	marked := pvmeta.JSON[*pvmeta.Move](pv, pvmeta.AnnMoving)
	return marked != nil && marked.ClaimUID == move.ClaimUID && marked.By == move.By
}

func sameTenancy(was, now *corev1.PersistentVolume) bool {
	return was.UID == now.UID && pvmeta.BindingOf(now) != pvmeta.Unbound && was.Spec.ClaimRef.UID == now.Spec.ClaimRef.UID
}

// evict asks for the pod's eviction. If a disruption budget forbids it, budget says why.
func (m Mover) evict(ctx context.Context, pod *corev1.Pod, dryRun []string) (budget string, err error) {
	if pod.DeletionTimestamp != nil {
		return "", nil
	}
	err = m.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	})
	if cause, forbids := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); forbids {
		return fmt.Sprintf("the pod %s may not be evicted now (%s)", pod.Name, cause.Message), nil
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("cannot evict the pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return "", nil
}

func (m Mover) deleteClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, dryRun []string) error {
	if claim == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	err := m.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{
		DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion},
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete the claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return nil
}
