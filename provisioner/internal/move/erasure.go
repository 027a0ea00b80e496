package move

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// Vacated is a volume that keeps the data of a deleted claim.
type Vacated struct {
	PV *corev1.PersistentVolume
	// Moved says that a move may have deleted that claim, so that a successor is owed.
	Moved bool
	// Successor is the claim that a move saw take its place. Empty means one of the same name.
	Successor string
}

// CheckErasure gives a plan for each volume whose replica should be running elsewhere. A plan is
// refused unless that pod is Ready now, and its application sound. It goes by the cluster alone,
// and not by how a move ended. Unless shown is nil, only the objections in those plans are waived.
func (m Mover) CheckErasure(ctx context.Context, volumes []Vacated, allow []Check, shown []*Plan) (plans []*Plan, err error) {
	c, order := m.look(ctx), Order{By: ByPlugin, ThenErase: true, Allow: allow}
	if shown != nil {
		order.agreed = &Plan{}
		for _, p := range shown {
			order.agreed.Objections = append(order.agreed.Objections, p.Objections...)
		}
	}
	for _, v := range volumes {
		if kube.TenantOf(v.PV) == "" {
			continue
		}
		ref := v.PV.Spec.ClaimRef
		name := cmp.Or(v.Successor, ref.Name)
		w := c.workloadOf(ref.Namespace, name)
		if w.Kind == "" && !v.Moved {
			continue
		}
		p := &Plan{order: order, Namespace: ref.Namespace, Replica: w.Replica, Volumes: []Volume{{PV: v.PV, ClaimName: ref.Name}}, Begun: true}
		if !c.runsElsewhere(v.PV, w, name) {
			p.veto("no new pod is Ready on a sound volume in place of the claim %s/%s; to erase %s all the same, retire it", ref.Namespace, ref.Name, v.PV.Name)
		}
		if claim := c.boundClaim(ref.Namespace, name); claim != nil {
			p.order.Copy = holdsCopyOf(c.pv(claim.Spec.VolumeName), ref.UID)
		}
		c.checkApplication(p, w, nil)
		plans = append(plans, p)
	}
	return plans, c.err
}

func (c *cluster) runsElsewhere(old *corev1.PersistentVolume, w workload, claimName string) bool {
	namespace := old.Spec.ClaimRef.Namespace
	claim := c.boundClaim(namespace, claimName)
	if claim == nil || claim.Spec.VolumeName == old.Name {
		return false
	}
	pv := c.pv(claim.Spec.VolumeName)
	if pv == nil || lost(pv) || ShareDisk(pv, old) {
		return false
	}
	return slices.ContainsFunc(c.holders(namespace, claimName), func(pod *placement.Pod) bool { return pod.Name == w.Pod && pod.Ready })
}

func lost(pv *corev1.PersistentVolume) bool {
	return marks.HealthOf(pv) == marks.Failed || marks.HealthOf(pv) == marks.Missing
}
