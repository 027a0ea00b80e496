package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/internal/rollcall"
)

// Plan is what live reads say of an Order.
type Plan struct {
	Namespace string
	Replica   pvmeta.Replica
	Volumes   []Volume
	// Kept are the replica's other local volumes. They keep their data, and tie
	// the new pod to their node. Ephemeral ones go with the pod, as always.
	Kept, Ephemeral []*corev1.PersistentVolume
	Siblings        []Sibling
	// Begun says that a claim has been deleted for this move. That cannot be
	// undone, so nothing more is checked.
	Begun bool
	// Objections are what Force overrides.
	Objections []Objection
	// Veto is what nothing overrides: a disruption budget, or Order.Permit.
	Veto string

	order   Order
	holders []*corev1.Pod
}

// Objection is one failed check.
type Objection struct {
	Text  string
	about subject
}

// subject is what an objection is about. Force goes by it, because the objection's
// text may change from one check to the next.
type subject string

const (
	aboutOwner  subject = "owner"
	aboutSpare  subject = "spare"
	aboutCopies subject = "copies"
)

func aboutPod(name string) subject { return subject("pod " + name) }

// Volume is one PV that the replica gives up.
type Volume struct {
	PV *corev1.PersistentVolume
	// Claim is nil once it is gone.
	Claim *corev1.PersistentVolumeClaim
	// Spare is a free PV that fits the new claim, if there is one.
	Spare *corev1.PersistentVolume
}

// Sibling is another replica of the workload.
type Sibling struct {
	Pod   string
	Ready bool
	// PVs are its volumes that an agent looks after.
	PVs []*corev1.PersistentVolume
}

// Refusal is a *Refusal, or nil if the move may go ahead.
func (p *Plan) Refusal() error {
	r := &Refusal{Forcible: p.Veto == ""}
	for _, o := range p.Objections {
		if !slices.Contains(p.order.overridden, o.about) {
			r.Reasons = append(r.Reasons, o.Text)
		}
	}
	if p.Veto != "" {
		r.Reasons = append(r.Reasons, p.Veto)
	}
	if len(r.Reasons) == 0 {
		return nil
	}
	return r
}

// Force overrides the plan's objections, and gives the order to Begin. That may
// be hours later, so a replica that has come to harm meanwhile still stops it.
func (p *Plan) Force() Order {
	for _, o := range p.Objections {
		p.order.overridden = append(p.order.overridden, o.about)
	}
	return p.order
}

func (p *Plan) object(about subject, format string, args ...any) {
	p.Objections = append(p.Objections, Objection{fmt.Sprintf(format, args...), about})
}

// follow objects if an earlier plan will leave one of p's siblings without a volume.
func (p *Plan) follow(earlier []*Plan) {
	emptied := 0
	for _, e := range earlier {
		if e.Replica.UID == p.Replica.UID && !e.Begun && len(p.Siblings) > 0 && len(e.Volumes) > 0 && e.Volumes[0].Spare == nil {
			emptied++
			p.object(aboutPod(e.Replica.Pod), "the replica %s is moved before %s with no spare, so it will be down and without its data", e.Replica.Pod, p.Replica.Pod)
		}
	}
	if emptied > 0 && emptied >= len(p.Siblings) && !p.order.KeepData {
		p.object(aboutCopies, "no replica of the %s %s will be left with its data", p.Replica.Kind, p.Replica.Workload)
	}
}

func (p *Plan) move(v Volume) pvmeta.Move {
	if earlier := pvmeta.MoveOf(v.PV); earlier != nil && p.Begun {
		earlier.By = p.order.By
		return *earlier
	}
	ref := v.PV.Spec.ClaimRef
	move := pvmeta.Move{By: p.order.By, Namespace: ref.Namespace, Claim: ref.Name, ClaimUID: ref.UID, Replica: p.Replica}
	move.From = pvmeta.Origin{Name: v.PV.Name, UID: v.PV.UID, Node: pvmeta.NodeOf(v.PV), Class: v.PV.Spec.StorageClassName}
	if v.Spare != nil {
		move.Spare = v.Spare.Name
	}
	return move
}

// Group sorts Bound PVs by the replica that has them. The volumes of one replica
// move together, since its pod could not become Ready with a bad one left.
func (m Mover) Group(ctx context.Context, pvs []*corev1.PersistentVolume) (groups [][]*corev1.PersistentVolume, err error) {
	c, places := m.look(ctx), map[string]int{}
	for _, pv := range pvs {
		ref, replica := pv.Spec.ClaimRef, pv.Name
		if pod := c.workloadOf(ref.Namespace, ref.Name).Pod; pod != "" {
			replica = ref.Namespace + "/" + pod
		}
		if _, known := places[replica]; !known {
			places[replica], groups = len(groups), append(groups, nil)
		}
		groups[places[replica]] = append(groups[places[replica]], pv)
	}
	return groups, c.err
}

// Check gives a plan for each order, to be carried out in turn, and counts no
// spare twice. It has the API server try each write, and stores nothing.
func (m Mover) Check(ctx context.Context, orders ...Order) (plans []*Plan, err error) {
	c := m.look(ctx)
	spares := spares{cluster: c}
	for _, o := range orders {
		spares.leaving = append(spares.leaving, o.PVs...)
	}
	for _, o := range orders {
		plan := c.plan(o, &spares)
		if c.err != nil {
			return nil, c.err
		}
		plan.follow(plans)
		if err := m.rehearse(ctx, plan); err != nil {
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func (c *cluster) plan(o Order, spares *spares) *Plan {
	p := &Plan{order: o, Namespace: o.PVs[0].Spec.ClaimRef.Namespace}
	var workloads []workload
	for _, shown := range o.PVs {
		pv, ref := c.pv(shown.Name), shown.Spec.ClaimRef
		claim := c.claim(ref.Namespace, ref.Name)
		if claim != nil && claim.UID != ref.UID {
			claim = nil
		}
		switch {
		case claim == nil && (pv == nil || pv.UID != shown.UID):
			pv = shown // released, and removed already
		case pv == nil || !sameTenancy(shown, pv) || claim != nil && claim.Spec.VolumeName != pv.Name:
			p.Veto = fmt.Sprintf("%s is no longer Bound to the claim %s/%s", shown.Name, ref.Namespace, ref.Name)
			return p
		}
		p.Volumes, workloads = append(p.Volumes, Volume{PV: pv, Claim: claim}), append(workloads, c.workloadOf(ref.Namespace, ref.Name))
		p.Begun = p.Begun || claim == nil || claim.DeletionTimestamp != nil && pvmeta.MoveOf(pv) != nil
		for _, pod := range c.holders(ref.Namespace, ref.Name) {
			// Once the old claim is gone, a pod that names it is using the new one.
			if claim != nil && !slices.Contains(p.holders, pod) {
				p.holders = append(p.holders, pod)
			}
		}
	}
	// If someone else deleted one claim, the replica's other claims must still pass the checks.
	if slices.ContainsFunc(p.Volumes, func(v Volume) bool { return v.Claim != nil && pvmeta.MoveOf(v.PV) == nil }) {
		p.Begun = false
	}
	if p.Replica = workloads[0].Replica; !p.Begun {
		c.checkReplica(p, workloads, spares)
	}
	return p
}

func (c *cluster) checkReplica(p *Plan, workloads []workload, spares *spares) {
	for _, pod := range p.holders {
		if pod.Name != p.Replica.Pod && !finished(pod) {
			p.object(aboutPod(pod.Name), "the pod %s uses a claim of %s too, and would lose it", pod.Name, p.Replica.Pod)
		}
	}
	c.findOtherVolumes(p, workloads[0])
	for i, w := range workloads {
		if w.doubt != "" {
			p.object(aboutOwner, "nothing would make a new claim in place of %s/%s, as %s", p.Namespace, p.Volumes[i].PV.Spec.ClaimRef.Name, w.doubt)
		}
	}
	if !slices.ContainsFunc(workloads, func(w workload) bool { return w.doubt != "" }) {
		c.checkSiblings(p, workloads[0])
		spares.find(p, workloads)
	}
}

// findOtherVolumes fills in Kept and Ephemeral. It reads the StatefulSet's templates
// too, because the pod may not exist just now.
func (c *cluster) findOtherVolumes(p *Plan, w workload) {
	var claims []string
	for _, pod := range p.holders {
		claims = append(claims, ClaimsOf(pod)...)
	}
	if set := c.statefulSet(p.Namespace, w.Replica); set != nil {
		for _, template := range set.Spec.VolumeClaimTemplates {
			claims = append(claims, template.Name+"-"+w.Pod)
		}
	}
	slices.Sort(claims)
	for _, name := range slices.Compact(claims) {
		claim := c.claim(p.Namespace, name)
		if claim == nil || slices.ContainsFunc(p.Volumes, func(v Volume) bool { return v.PV.Name == claim.Spec.VolumeName }) {
			continue
		}
		switch pv := c.pv(claim.Spec.VolumeName); {
		case pv == nil || pv.Spec.Local == nil || pv.Spec.ClaimRef == nil:
		case slices.ContainsFunc(p.holders, func(pod *corev1.Pod) bool { return ephemeralSource(pod, name) != nil }):
			p.Ephemeral = append(p.Ephemeral, pv)
		default:
			p.Kept = append(p.Kept, pv)
		}
	}
}

func (c *cluster) checkSiblings(p *Plan, w workload) {
	pods := slices.DeleteFunc(c.podsOf(p.Namespace, w.Replica), func(pod *corev1.Pod) bool { return pod.Name == w.Pod })
	for _, pod := range pods {
		p.Siblings = append(p.Siblings, c.checkSibling(p, pod))
	}
	for _, name := range w.podNames {
		if name != w.Pod && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }) {
			p.Siblings = append(p.Siblings, Sibling{Pod: name})
			p.object(aboutPod(name), "the replica %s has no running pod", name)
		}
	}
	switch {
	case len(p.Siblings) < w.replicas-1:
		p.object(aboutCopies, "the %s %s has only %d of its %d other replicas", w.Kind, w.Workload, len(p.Siblings), w.replicas-1)
	case len(p.Siblings) == 0 && !p.order.KeepData:
		p.object(aboutCopies, "%s is the only replica, so no other has its data", w.Pod)
	}
}

func (c *cluster) checkSibling(p *Plan, pod *corev1.Pod) Sibling {
	s, about := Sibling{Pod: pod.Name, Ready: rollcall.Ready(pod)}, aboutPod(pod.Name)
	if !s.Ready {
		p.object(about, "the replica %s is not Ready", pod.Name)
	}
	for _, name := range ClaimsOf(pod) {
		claim := c.claim(pod.Namespace, name)
		if claim == nil || claim.DeletionTimestamp != nil {
			p.object(about, "the replica %s is losing its claim %s", pod.Name, name)
			continue
		}
		pv := c.pv(claim.Spec.VolumeName)
		if pv == nil && claim.Spec.VolumeName != "" {
			p.object(about, "the replica %s has lost its volume %s", pod.Name, claim.Spec.VolumeName)
		}
		if pv == nil || pvmeta.NodeOf(pv) == "" {
			continue
		}
		s.PVs = append(s.PVs, pv)
		switch health := pvmeta.HealthOf(pv); {
		case health == pvmeta.Failed || health == pvmeta.Missing:
			p.object(about, "the replica %s is on a disk that is %s (%s)", pod.Name, health, pv.Name)
		case pvmeta.MoveOf(pv) != nil:
			p.object(about, "the replica %s is being moved off %s; finish that, or remove its annotation %s", pod.Name, pv.Name, pvmeta.AnnMoving)
		case c.silence(pv) != "":
			p.object(about, "the health of the replica %s's disk may be stale, as %s", pod.Name, c.silence(pv))
		case health == pvmeta.Unknown:
			// A disk that merely has no SMART is Healthy. This one has not answered a probe.
			why := cmp.Or(strings.Join(pvmeta.JSON[[]string](pv, pvmeta.AnnEvidence), "; "), "it has not been probed yet")
			p.object(about, "the replica %s may be on a bad disk, as the health of %s is Unknown (%s)", pod.Name, pv.Name, why)
		}
	}
	return s
}

// rehearse finds a missing permission or a forbidding budget before the first write.
func (m Mover) rehearse(ctx context.Context, p *Plan) error {
	marked := !slices.ContainsFunc(p.Volumes, func(v Volume) bool { return pvmeta.MoveOf(v.PV) == nil })
	if p.Veto != "" || p.Begun && marked {
		return nil
	}
	if p.order.Permit != nil {
		if err := p.order.Permit(p); err != nil {
			p.Veto = err.Error()
			return nil
		}
	}
	for _, pod := range p.holders {
		budget, err := m.evict(ctx, pod, dryRun)
		if p.Veto = budget; err != nil || budget != "" {
			return err
		}
	}
	for _, v := range p.Volumes {
		if err := m.mark(ctx, p, v, dryRun); err != nil {
			return err
		}
		if err := m.deleteClaim(ctx, v.Claim, dryRun); err != nil {
			return err
		}
	}
	return nil
}
