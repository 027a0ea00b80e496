package move

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// Group sorts claimed PVs by the replica that has them, and leaves out any other. The volumes
// of one replica move together, since its pod could not become Ready with a bad one left.
func (m Mover) Group(ctx context.Context, pvs []*corev1.PersistentVolume) (groups [][]*corev1.PersistentVolume, err error) {
	c, byReplica := m.look(ctx), map[string][]*corev1.PersistentVolume{}
	for _, pv := range pvs {
		if kube.TenantOf(pv) == "" {
			continue
		}
		ref, replica := pv.Spec.ClaimRef, pv.Name
		if pod := c.workloadOf(ref.Namespace, ref.Name).Pod; pod != "" {
			replica = ref.Namespace + "/" + pod
		}
		byReplica[replica] = append(byReplica[replica], pv)
	}
	for _, replica := range slices.Sorted(maps.Keys(byReplica)) {
		groups = append(groups, byReplica[replica])
	}
	return groups, c.err
}

// Check gives a plan for each order, to be carried out in turn, and counts no
// spare twice. It has the API server try each write, and stores nothing.
func (m Mover) Check(ctx context.Context, orders ...Order) (plans []*Plan, err error) {
	c := m.look(ctx)
	spares := &spares{cluster: c}
	for _, o := range orders {
		spares.leaving = append(spares.leaving, o.PVs...)
	}
	for _, o := range orders {
		plan := c.plan(o, spares, plans)
		if c.err != nil {
			return nil, c.err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (c *cluster) plan(o Order, spares *spares, earlier []*Plan) *Plan {
	p := &Plan{order: o, at: time.Now().UTC().Truncate(time.Second)}
	c.findVolumes(p)
	if len(p.Vetoes) > 0 {
		return p
	}
	var workloads []workload
	for _, v := range p.Volumes {
		workloads = append(workloads, c.workloadOf(p.Namespace, v.ClaimName))
	}
	w := workloads[0]
	p.Replica = w.Replica
	c.findOtherVolumes(p, w)
	c.checkApplication(p, w, earlier)
	switch {
	case o.Copy:
		c.checkCopy(p, workloads, spares)
	case p.Begun:
		p.Objections = nil
		c.resume(p)
		return p
	default:
		c.checkOwner(p, workloads)
		if p.Replica.Kind != "" {
			spares.find(p, workloads)
		}
	}
	if o.ThenErase && (p.lacksSpare() || p.Replica.Kind == "") {
		p.veto("%s is erased only once a new pod is Ready, which takes a spare and an owner; keep the data for now, and retire the disk afterwards", p.Volumes[0].PV.Name)
	}
	c.checkPodsCanEnd(p)
	c.rehearse(p, w)
	return p
}

// findVolumes reads the order's PVs, their claims and the pods that use them.
func (c *cluster) findVolumes(p *Plan) {
	for _, shown := range p.order.PVs {
		if kube.TenantOf(shown) == "" {
			p.veto("%s is no longer Bound", shown.Name)
			return
		}
		ref, pv := shown.Spec.ClaimRef, c.pv(shown.Name)
		claim := c.claim(ref.Namespace, ref.Name)
		if claim != nil && claim.UID != ref.UID {
			claim = nil
		}
		switch p.Namespace = ref.Namespace; {
		case pv != nil && CopyOf(pv) != nil:
			p.veto("a copy off %s is unfinished; finish it, or give it up", pv.Name)
			return
		case claim == nil && !sameTenancy(shown, pv):
			pv = shown // released, and removed or rescued already
		case !sameTenancy(shown, pv), claim != nil && claim.Spec.VolumeName != pv.Name:
			p.veto("%s is no longer Bound to the claim %s/%s", shown.Name, ref.Namespace, ref.Name)
			return
		}
		p.Volumes = append(p.Volumes, Volume{PV: pv, ClaimName: ref.Name, Claim: claim})
		if claim == nil {
			continue // a pod that names the claim is using the new one
		}
		for _, pod := range c.holders(ref.Namespace, ref.Name) {
			if !slices.Contains(p.holders, pod) {
				p.holders = append(p.holders, pod)
			}
		}
	}
	p.Begun = slices.ContainsFunc(p.Volumes, Volume.deleted) && !slices.ContainsFunc(p.Volumes, needsChecks)
}

// needsChecks holds for a claim that no mover has just passed for deletion. It may have been someone
// else who deleted the replica's other claim, or this one.
func needsChecks(v Volume) bool {
	switch mark := MarkOf(v.PV); {
	case v.Claim == nil:
		return false
	case mark == nil:
		return true
	default:
		return !v.deleted() && !AtWork(*mark)
	}
}

// resume keeps a hand-off one, though its owner has begun. The controller leaves it alone.
func (c *cluster) resume(p *Plan) {
	handedOff := slices.ContainsFunc(p.Volumes, func(v Volume) bool { return p.Move(v).Mark.HandOff })
	if handedOff || p.agreedHandOff() != nil {
		p.HandOff = &HandOff{Why: "its claims are being deleted already"}
	}
	if p.HandOff != nil && p.unattended() {
		p.veto("its move is handed off to its owner")
	}
}

// findOtherVolumes fills in Kept and Ephemeral.
func (c *cluster) findOtherVolumes(p *Plan, w workload) {
	for _, name := range p.otherClaims(w) {
		claim := c.claim(p.Namespace, name)
		if claim == nil {
			continue
		}
		switch pv := c.pv(claim.Spec.VolumeName); {
		case kube.TenantOf(pv) == "" || pv.Spec.Local == nil:
		case slices.ContainsFunc(p.holders, func(pod *placement.Pod) bool { return pod.Ephemeral[name] != nil }):
			p.Ephemeral = append(p.Ephemeral, pv)
		default:
			p.Kept = append(p.Kept, pv)
		}
	}
}

// checkPodsCanEnd vetoes a move that would wait for a kubelet which is not there. Once a
// NotReady Node is tainted out of service, Kubernetes ends its pods without one.
func (c *cluster) checkPodsCanEnd(p *Plan) {
	for _, pod := range p.holders {
		if node := c.node(pod.Node); keepsPods(node) {
			p.DownNode = node.Name
			p.veto("the Node %s is NotReady, so the pod %s cannot end, and its claim could not go", node.Name, pod.Name)
		}
	}
}

func keepsPods(node *corev1.Node) bool {
	outOfService := func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }
	return agentstatus.StateOf(node) == agentstatus.NodeDown && !slices.ContainsFunc(node.Spec.Taints, outOfService)
}

// rehearse finds a missing permission or a forbidding budget before the first write.
func (c *cluster) rehearse(p *Plan, w workload) {
	if c.err != nil {
		return
	}
	if p.order.Permit != nil {
		if err := p.order.Permit(p); err != nil {
			p.veto("%v", err)
		}
	}
	if len(p.Vetoes) > 0 {
		return
	}
	if p.HandOff == nil {
		c.rehearseEvictions(p, w)
	}
	switch {
	case c.err != nil:
	case p.Copies():
		c.err = c.rehearseCopy(p)
	default:
		c.err = c.mark(c.ctx, p, dryRun)
	}
	for _, v := range p.Volumes {
		if c.err == nil && p.HandOff == nil {
			c.err = c.deleteClaim(c.ctx, v.Claim, dryRun)
		}
	}
}

func (c *cluster) rehearseEvictions(p *Plan, w workload) {
	for _, pod := range p.holders {
		answer, err := c.evict(c.ctx, pod, dryRun)
		if err != nil {
			c.err = err
			return
		}
		if !answer.refused() {
			continue
		}
		op := c.operatorOf(p.Namespace, w.lineage)
		mayShield := op != nil && op.shieldsPods
		shielded := answer.byOwner || mayShield && c.neverEvicted(pod)
		if shielded && !p.unattended() && !p.Copies() {
			p.HandOff = &HandOff{Why: answer.why, Procedure: op.procedureFor(p, w)}
		} else {
			p.veto("%s", answer.why)
		}
	}
}
