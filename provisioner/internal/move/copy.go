package move

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// annCopiedFrom is put on a spare by the write that commits a copy, and so proves that the
// copy is whole. It holds the UID of the claim whose data that is.
const annCopiedFrom = "diskwarden.io/copied-from"

// Phase is how far a copy has come. It is written before anything is done in its name.
type Phase string

// A copy goes through the first five in turn, or turns to Returning from one of the first three.
const (
	// Warming: the agents make the first pass, and the pod runs.
	Warming Phase = "Warming"
	// Stopping: the pod is evicted, and its claims are deleted and held.
	Stopping Phase = "Stopping"
	// Completing: the agents make the final pass, and each spare is then reserved for its claim's name.
	Completing Phase = "Completing"
	// Switching: the claims are made again on the spares.
	Switching Phase = "Switching"
	// Arrived: the claims are Bound to the spares.
	Arrived Phase = "Arrived"
	// Returning: the claims stay on their old volumes, or are made again there.
	Returning Phase = "Returning"
)

// MayTurnBack holds until the claims are about to get their spares.
func (p Phase) MayTurnBack() bool { return p == Warming || p == Stopping || p == Completing }

// Copy is the record of one replica's copy. The mark of each source has all of it, and
// the first source that has a mark is the one that counts.
type Copy struct {
	Phase Phase  `json:"phase"`
	Parts []Part `json:"parts"`
	// Waived are the objections to its siblings that a person has seen and allowed.
	Waived []waiver `json:"waived,omitempty"`
	// Why is the clause that says why it is Returning.
	Why   string `json:"why,omitempty"`
	Cause Cause  `json:"cause,omitempty"`
	// Early says that it turned back before it had touched any claim.
	Early bool `json:"early,omitempty"`
}

// Cause is set for the reasons to go back that a caller has an answer to.
type Cause string

// The causes.
const (
	// SpareTaken: something else took a spare before the pod was stopped, so another may do.
	SpareTaken Cause = "SpareTaken"
	// AgentFailed: an agent has reported that the pass cannot be finished.
	AgentFailed Cause = "AgentFailed"
)

// Part is the copy of one volume.
type Part struct {
	// Order is that of the first pass.
	Order marks.CopyOrder `json:"order"`
	// Manifest is the claim as it is to be made again, but for its volume.
	Manifest corev1.PersistentVolumeClaim `json:"manifest"`
	// Retained says that the source had the policy Retain before the move.
	Retained bool `json:"retained,omitempty"`
	// Lost is what the final pass could not read.
	Lost string `json:"lost,omitempty"`
}

type waiver struct {
	About string `json:"about"`
	Grave bool   `json:"grave,omitempty"`
}

// ID tells one copy from another. It is empty for a move that copies nothing.
func (c *Copy) ID() marks.CopyID {
	if c == nil || len(c.Parts) == 0 {
		return ""
	}
	return c.Parts[0].Order.ID
}

func (c *Copy) isOff(pv *corev1.PersistentVolume) bool {
	return c != nil && slices.ContainsFunc(c.Parts, func(p Part) bool { return p.Order.Source == marks.CopyEndOf(pv) })
}

// CopyOf gives the unfinished copy off pv, or nil.
func CopyOf(pv *corev1.PersistentVolume) *Copy {
	if mark := MarkOf(pv); mark != nil && mark.Copy.ID() != "" {
		return mark.Copy
	}
	return nil
}

func holdsCopyOf(pv *corev1.PersistentVolume, claim types.UID) bool {
	return pv != nil && claim != "" && pv.Annotations[annCopiedFrom] == string(claim)
}

// BeginCopy checks an order and marks its first PV, and gives the mark to pass to Copier.
// If one of the PVs is being copied already, it gives that copy's mark.
func (m Mover) BeginCopy(ctx context.Context, o Order) (Mark, error) {
	c := m.look(ctx)
	for _, shown := range o.PVs {
		if pv := c.pv(shown.Name); pv != nil && CopyOf(pv) != nil {
			return *MarkOf(pv), nil
		}
	}
	if c.err != nil {
		return Mark{}, c.err
	}
	plan, err := m.permitted(ctx, o)
	if err != nil {
		return Mark{}, err
	}
	// On the very version that was checked, so that no other mover's mark is overwritten.
	mark := plan.copyMark()
	return mark, m.patch(ctx, plan.Volumes[0].PV, marking(mark))
}

// copyMark is the mark of the plan's first volume. Each call gives another copy.
func (p *Plan) copyMark() Mark {
	mark := p.Move(p.Volumes[0]).Mark
	mark.Copy = &Copy{Phase: Warming}
	for i, v := range p.Volumes {
		mark.Copy.Parts = append(mark.Copy.Parts, Part{
			Order: marks.CopyOrder{
				ID: marks.CopyID(strings.ToLower(rand.Text())), Claim: p.Namespace + "/" + v.ClaimName, ClaimUID: kube.TenantOf(v.PV),
				Source: marks.CopyEndOf(v.PV), Spare: marks.CopyEndOf(v.Spare), Pass: marks.WarmPass, AllowUnreadable: p.order.AllowUnreadable,
			},
			// The order has the PV as it was shown, before the caller gave it Retain.
			Manifest: manifestOf(v.Claim), Retained: retained(p.order.PVs[i]),
		})
	}
	for _, o := range p.Objections {
		if o.Check == Siblings {
			mark.Copy.Waived = append(mark.Copy.Waived, waiver{o.about, o.grave})
		}
	}
	return mark
}

// bindingAnnotations are what the binder and the scheduler have noted of a claim's old volume.
var bindingAnnotations = []string{
	volume.AnnBindCompleted, volume.AnnBoundByController, volume.AnnSelectedNode,
	volume.AnnStorageProvisioner, volume.AnnBetaStorageProvisioner, volume.AnnMigratedTo,
}

func manifestOf(claim *corev1.PersistentVolumeClaim) corev1.PersistentVolumeClaim {
	old := claim.DeepCopy()
	maps.DeleteFunc(old.Annotations, func(key, _ string) bool { return slices.Contains(bindingAnnotations, key) })
	old.Spec.VolumeName, old.Spec.DataSource, old.Spec.DataSourceRef = "", nil, nil
	return corev1.PersistentVolumeClaim{Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: old.Namespace, Name: old.Name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}}
}
