// Package move takes a replica off a volume, for the plugin's replace and for the
// controller. It never orders a wipe, and never deletes a pod: it evicts.
//
// A move has these steps. Each follows live reads and can be repeated, and the mark
// on the old PV holds all that is needed, so a move goes on after a crash.
//
//  1. Check. A refusal changes nothing.
//  2. Mark the PV, and give it the policy Retain.
//  3. Check again. Of two movers in one application, one now sees the other's mark.
//  4. Evict the pod.
//  5. Delete the claim.
//  6. Evict each new pod that is stuck on the old claim, and wait for one to be Ready.
//  7. Take the mark off.
//
// The eviction comes before the deletion, so that no claim is lost to a move that
// the disruption budget then forbids. A hand-off leaves steps 4 to 6 to the owner.
//
// A move that copies shares the checks and the mark. Its own steps are the phases of a Copier.
package move

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// beginLimit bounds steps 1 to 5.
	beginLimit = 30 * time.Second
	// markLease is how long a mark whose claim is not deleted keeps other movers away. It
	// outlasts beginLimit by what two clocks may differ, so an older mark's mover has stopped.
	markLease = 45 * time.Second
)

// Mover moves replicas in one cluster. It keeps no state.
type Mover struct {
	client kubernetes.Interface
	// anyKind reads the owners of pods.
	anyKind dynamic.Interface
}

// NewMover makes no request yet.
func NewMover(client kubernetes.Interface, api *rest.Config) (Mover, error) {
	anyKind, err := dynamic.NewForConfig(api)
	return Mover{client, anyKind}, err
}

// Order asks that one replica give up some of its volumes.
type Order struct {
	// PVs are Bound to claims of one replica, as Group finds them. The order
	// holds for these very PVs and claims, and no successor of either.
	PVs []*corev1.PersistentVolume
	By  Actor
	// WholeNode says that no volume of their node is a spare.
	WholeNode bool
	// ThenErase says that the caller will erase the volumes once the new pod is Ready.
	ThenErase bool
	// Copy says that the replica takes its data along. Such an order is for BeginCopy.
	Copy bool
	// AllowUnreadable lets a copy go without what cannot be read.
	AllowUnreadable bool
	// Allow waives these checks.
	Allow []Check
	// Permit, if set, can veto a move at each check before its claim is deleted.
	Permit func(*Plan) error

	// agreed is the plan that a person was shown, if there is one.
	agreed *Plan
}

// AtWork reports whether the mover of a move whose claim is not deleted may be about to delete it.
func AtWork(move Mark) bool { return time.Since(move.At).Abs() < markLease }

// Begin takes a move through step 5. The plan that it returns has the Moves to pass to
// Finish. If it is refused with every claim in place, it leaves no mark, but Retain stays.
func (m Mover) Begin(ctx context.Context, o Order) (*Plan, error) {
	if o.Copy {
		return nil, errors.New("an order to copy was given as a plain move")
	}
	ctx, cancel := context.WithTimeout(ctx, beginLimit)
	defer cancel()
	plan, err := m.begin(ctx, o)
	if refusal, refused := errors.AsType[*Refusal](err); refused && !refusal.midway {
		for _, pv := range o.PVs {
			if undoErr := m.withdraw(ctx, pv, o.By); undoErr != nil {
				return nil, fmt.Errorf("%w; and its mark is still on %s: %w", err, pv.Name, undoErr)
			}
		}
	}
	return plan, err
}

func (m Mover) begin(ctx context.Context, o Order) (*Plan, error) {
	marked, err := m.permitted(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := m.mark(ctx, marked, nil); err != nil {
		return nil, err
	}
	plan, err := m.permitted(ctx, o)
	if err != nil {
		return nil, err
	}
	if why := plan.departsFrom(marked); why != "" {
		return nil, &Refusal{Reasons: []string{why}}
	}
	if marked.HandOff != nil {
		return marked, nil
	}
	for _, pod := range plan.holders {
		switch answer, err := m.evict(ctx, pod, nil); {
		case err != nil:
			return nil, err
		case answer.refused() && !plan.Begun:
			return nil, &Refusal{Reasons: []string{answer.why}}
		}
	}
	for _, v := range plan.Volumes {
		if err := m.deleteClaim(ctx, v.Claim, nil); err != nil {
			return nil, err
		}
	}
	return marked, nil
}

func (m Mover) permitted(ctx context.Context, o Order) (*Plan, error) {
	plans, err := m.Check(ctx, o)
	if err != nil {
		return nil, err
	}
	return plans[0], plans[0].Refusal()
}

// departsFrom says what has changed since an earlier plan's marks were written, or "".
func (p *Plan) departsFrom(marked *Plan) string {
	if p.HandOff != nil && marked.HandOff == nil {
		return p.HandOff.Why
	}
	atRisk := marked.alsoAtRisk()
	for _, pv := range p.Kept {
		if among(atRisk, pv) && !retained(pv) {
			return unretained(pv)
		}
	}
	for _, v := range p.Volumes {
		switch {
		case v.Claim == nil:
		case !retained(v.PV):
			return unretained(v.PV)
		case MarkOf(v.PV) == nil:
			return "something has taken the annotation " + marks.AnnMoving + " off " + v.PV.Name
		}
	}
	return ""
}

func unretained(pv *corev1.PersistentVolume) string {
	return "the reclaim policy of " + pv.Name + " was set to Retain, and something has changed it back"
}

var dryRun = []string{metav1.DryRunAll}

func (m Mover) deleteClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, dryRun []string) error {
	if deleted(claim) {
		return nil
	}
	err := m.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{
		DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion},
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete the claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return nil
}
