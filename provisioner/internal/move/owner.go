package move

import (
	"fmt"
	"slices"
	"strings"
)

// checkOwner settles who deletes the claims: the mover, if that is how the owner has a
// replica rebuilt, or else the owner.
func (c *cluster) checkOwner(p *Plan, workloads []workload) {
	for _, pod := range p.holders {
		if pod.Name != p.Replica.Pod && !pod.Finished {
			p.object(Owner, pod.Name, "the pod %s uses a claim of %s too, and would lose it", pod.Name, p.Replica.Pod)
		}
	}
	for i, w := range workloads {
		if claim := p.Volumes[i].ClaimName; w.unwanted != "" {
			p.object(Owner, claim, "nothing would make a new claim in place of %s/%s, as %s", p.Namespace, claim, w.unwanted)
		}
	}
	w := workloads[0]
	if w.unwanted != "" {
		return
	}
	op := c.operatorOf(p.Namespace, w.lineage)
	p.checkPrimary(op, w)
	switch why := c.whyHandOff(p, op, workloads); {
	case p.agreedHandOff() != nil:
		p.HandOff = p.agreedHandOff()
	case why == "":
	case p.unattended() || slices.Contains(p.order.Allow, Owner):
		p.object(Owner, "procedure", "%s", why)
	default:
		p.HandOff = &HandOff{Why: why, Procedure: op.procedureFor(p, w)}
	}
}

func (p *Plan) checkPrimary(op *operator, w workload) {
	if op != nil && op.primary.on(w.labels) {
		p.object(Owner, "primary", "%s is the primary; first make another replica the primary, with %s", w.Pod, op.switchover)
	}
}

// whyHandOff says why deleting the claims is not known to get the replica rebuilt, or "".
func (c *cluster) whyHandOff(p *Plan, op *operator, workloads []workload) string {
	w := workloads[0]
	owners := c.ownersAbove(p.Namespace, w.owner)
	keeper := slices.IndexFunc(owners, isCustom)
	switch {
	case op == nil && keeper >= 0:
		return fmt.Sprintf("%s belongs to the %s %s, whose way to rebuild a replica is not known", w.Pod, owners[keeper].Kind, owners[keeper].Name)
	case op != nil && op.harm != "":
		return fmt.Sprintf("%s belongs to %s, and %s", w.Pod, op.name, op.harm)
	}
	for i, w := range workloads {
		claim := p.Volumes[i].ClaimName
		// An operator that owns its pods names their claims after them.
		if byOperator := op != nil && keeper == 0 && strings.Contains(claim, w.Pod); !w.templated && !byOperator {
			return fmt.Sprintf("the %s %s is not known to make a new claim in place of %s", w.Kind, w.Workload, claim)
		}
	}
	if op == nil || !op.allClaims {
		return ""
	}
	for _, name := range p.otherClaims(w) {
		if c.boundClaim(p.Namespace, name) != nil {
			return fmt.Sprintf("%s rebuilds %s only if all of its claims go, and %s is on another disk", op.name, w.Pod, name)
		}
	}
	return ""
}
