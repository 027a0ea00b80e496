package move

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

const (
	// namedNodes bounds how many nodes an objection gives reasons for.
	namedNodes = 3
	// onOffer selects the PVs that may be spares, and offersPage is how many are read at once.
	onOffer    = marks.LabelState + "=" + string(marks.StateOffered) + "," + marks.LabelHealth + "=" + string(marks.Healthy)
	offersPage = 500
)

// spares finds the free volumes on which new pods could run.
type spares struct {
	*cluster
	// leaving are the PVs being given up. Nothing on their disks is a spare.
	leaving []*corev1.PersistentVolume
	// taken names the spares that earlier plans count on.
	taken []string
}

// search is the search for one plan's spares, which must all be on one node.
type search struct {
	*spares
	plan   *Plan
	pod    placement.Seeker
	claims []*corev1.PersistentVolumeClaim
	// fitting has each node's volumes that fit one of the claims, and barred the nodes that are ruled out.
	fitting map[string][]*corev1.PersistentVolume
	barred  map[string]bool
	reasons []string
	// unfit says of the volumes that fit a claim why they cannot take its copy.
	unfit []string
}

// find gives each volume of the plan a spare, or objects. It looks at the replica's own
// node first, and at others only until it has found one, so a large cluster costs no more.
func (s *spares) find(p *Plan, workloads []workload) {
	rules := workloads[0].nextPod
	if p.Replica.Pod == "" {
		rules = placement.RulesOn(s.node(marks.NodeOf(p.Volumes[0].PV)))
	}
	neighbours := placement.Neighbours{Namespace: p.Namespace, Pods: s.podsIn(p.Namespace), Node: s.node}
	q := &search{spares: s, plan: p, pod: neighbours.Seek(p.Replica.Pod, rules), fitting: map[string][]*corev1.PersistentVolume{}, barred: map[string]bool{}}
	for i, w := range workloads {
		q.claims = append(q.claims, nextClaim(w, p.Volumes[i]))
	}
	home := p.Volumes[0].PV.Labels[marks.LabelNode]
	if !p.order.WholeNode && q.among(s.pvsLabelled(onOffer+","+marks.LabelNode+"="+home)) {
		return
	}
	if len(p.Kept) > 0 {
		q.reasons = append(q.reasons, fmt.Sprintf("its other claim %s keeps it on its node", p.Kept[0].Spec.ClaimRef.Name))
	} else if q.elsewhere(home) {
		return
	}
	if len(q.fitting) > 0 {
		q.reasons = append(q.reasons, "no node has a fitting volume for each of the claims")
	}
	if p.Copies() {
		p.veto("%s", q.noRoomForCopy())
		return
	}
	wanted := q.claims[0].Spec
	lack := fmt.Sprintf("there is no spare for %s: no free, Healthy volume of class %s and at least %s fits its claim",
		p.Replica.Pod, *wanted.StorageClassName, wanted.Resources.Requests.Storage())
	if len(q.reasons) > 0 {
		lack += " where its pod may run (" + strings.Join(q.reasons[:min(len(q.reasons), namedNodes)], "; ") + ")"
	}
	p.object(NoSpare, "", "%s", lack)
}

func (q *search) noRoomForCopy() string {
	v := q.plan.Volumes[0]
	lack := fmt.Sprintf("there is no spare to copy %s to: no free, Healthy volume of class %s on another disk can take it", v.ClaimName, v.PV.Spec.StorageClassName)
	if reasons := slices.Concat(q.reasons, q.unfit); len(reasons) > 0 {
		lack += " (" + strings.Join(reasons[:min(len(reasons), namedNodes)], "; ") + ")"
	}
	return lack
}

func nextClaim(w workload, v Volume) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{}
	if w.nextClaim != nil {
		claim.Spec = *w.nextClaim
	} else if v.Claim != nil {
		claim.Spec = v.Claim.Spec
		claim.Spec.VolumeName = ""
	}
	// A template with no class got the default one, which the old volume shows.
	claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, &v.PV.Spec.StorageClassName)
	return claim
}

func (q *search) elsewhere(home string) bool {
	only := metav1.ListOptions{LabelSelector: onOffer + "," + marks.LabelNode + "!=" + home, Limit: offersPage}
	for {
		offers := read(q.cluster, "the PVs", func() (offers []*corev1.PersistentVolume, err error) {
			offers, only.Continue, err = q.listPVs(only)
			return offers, err
		})
		if found := q.among(offers); found || only.Continue == "" || q.err != nil {
			return found
		}
	}
}

// among takes in more offers, and reports whether some node now has the spares.
func (q *search) among(offers []*corev1.PersistentVolume) bool {
	var nodes []string
	for _, pv := range offers {
		if node := marks.NodeOf(pv); !q.barred[node] && q.serves(pv) {
			q.fitting[node], nodes = append(q.fitting[node], pv.DeepCopy()), append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return slices.ContainsFunc(slices.Compact(nodes), q.settleOn)
}

// serves reports whether a PV is free, and fits one of the claims.
func (q *search) serves(pv *corev1.PersistentVolume) bool {
	fits := func(claim *corev1.PersistentVolumeClaim) bool {
		return placement.BestMatch(claim, []*corev1.PersistentVolume{pv}, nil) != nil
	}
	switch {
	case !offered(pv), slices.Contains(q.taken, pv.Name), !slices.ContainsFunc(q.claims, fits):
		return false
	case slices.ContainsFunc(q.leaving, func(left *corev1.PersistentVolume) bool { return ShareDisk(left, pv) }):
		return false
	}
	for _, old := range q.pvsLabelled(marks.LabelMoving) {
		if move := MarkOf(old); move != nil && move.Spare == pv.Name && q.yieldsSpare(old, *move) {
			q.reasons = append(q.reasons, fmt.Sprintf("%s is kept for the move off %s", pv.Name, old.Name))
			return false
		}
	}
	if slices.ContainsFunc(q.plan.Volumes, func(v Volume) bool { return q.suits(pv, v) }) {
		return true
	}
	q.unfit = append(q.unfit, cannotTake(pv, q.plan.Volumes[0]))
	return false
}

func (q *search) suits(spare *corev1.PersistentVolume, v Volume) bool {
	return !q.plan.Copies() || cannotTake(spare, v) == ""
}

// yieldsSpare reports whether the move off another PV is still going to need its spare.
func (q *search) yieldsSpare(old *corev1.PersistentVolume, move Mark) bool {
	if among(q.leaving, old) {
		return false
	}
	if q.plan.yieldsTo(move) {
		return true
	}
	claim := q.claim(move.Namespace, move.Claim)
	if claim == nil {
		return !q.unwanted(move)
	}
	return claim.DeletionTimestamp != nil || claim.Spec.VolumeName == ""
}

// settleOn gives the plan its spares, if the node has them all and can take the pod.
func (q *search) settleOn(name string) bool {
	offers := q.fitting[name]
	if q.match(offers, nil) == nil {
		return false
	}
	why := q.pod.Barred(q.node(name))
	if why == "" {
		why = q.silence(offers[0])
	}
	found := q.match(offers, q.node(name))
	if why != "" || found == nil {
		q.barred[name], q.reasons = true, append(q.reasons, cmp.Or(why, "the volumes of "+name+" do not match its labels"))
		delete(q.fitting, name)
		return false
	}
	for i, spare := range found {
		q.plan.Volumes[i].Spare, q.taken = spare, append(q.taken, spare.Name)
	}
	return true
}

// match gives each claim a PV of its own, or nil if one goes without.
func (q *search) match(free []*corev1.PersistentVolume, node *corev1.Node) (found []*corev1.PersistentVolume) {
	for i, claim := range q.claims {
		ruledOut := func(pv *corev1.PersistentVolume) bool { return among(found, pv) || !q.suits(pv, q.plan.Volumes[i]) }
		pv := placement.BestMatch(claim, slices.DeleteFunc(slices.Clone(free), ruledOut), node)
		if pv == nil {
			return nil
		}
		found = append(found, pv)
	}
	return found
}
