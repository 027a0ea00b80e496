package move

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// namedNodes bounds how many nodes an objection gives reasons for.
	namedNodes = 3
	// onOffer selects the PVs that may be spares, and offersPage is how many are read at once.
	onOffer    = marks.LabelState + "=" + string(marks.StateOffered) + "," + marks.LabelHealth + "=" + string(marks.Healthy)
	offersPage = 500
)

// spares finds the free volumes on which new pods could run. It applies the
// scheduler's own rules for volumes, node affinity and taints, and its rule for
// required pod anti-affinity within the namespace. It does not weigh CPU, memory
// or topology spread.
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
	pod    *corev1.Pod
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
	q := &search{spares: s, plan: p, pod: &corev1.Pod{Spec: workloads[0].nextPod}, fitting: map[string][]*corev1.PersistentVolume{}, barred: map[string]bool{}}
	for i, w := range workloads {
		q.claims = append(q.claims, nextClaim(w, p.Volumes[i]))
	}
	if p.Replica.Pod == "" {
		q.pod.Spec.Tolerations = tolerationsFor(s.node(marks.NodeOf(p.Volumes[0].PV)))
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

// tolerationsFor are those that a claim's pod, which is not there to be read, needs on its present node.
func tolerationsFor(node *corev1.Node) (tolerations []corev1.Toleration) {
	for _, taint := range cmp.Or(node, &corev1.Node{}).Spec.Taints {
		tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	return tolerations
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
		return bestMatch(claim, []*corev1.PersistentVolume{pv}, nil) != nil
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
	why := q.bars(q.node(name))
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
		pv := bestMatch(claim, slices.DeleteFunc(slices.Clone(free), ruledOut), node)
		if pv == nil {
			return nil
		}
		found = append(found, pv)
	}
	return found
}

func bestMatch(claim *corev1.PersistentVolumeClaim, free []*corev1.PersistentVolume, node *corev1.Node) *corev1.PersistentVolume {
	pv, _ := volume.FindMatchingVolume(claim, free, node, nil, false, true) // a broken selector matches nothing
	// A template that names its volume binds that one alone.
	if pv == nil || claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name {
		return nil
	}
	return pv
}

// bars says why the replica's next pod could not run on a node, or "".
func (q *search) bars(node *corev1.Node) string {
	if node == nil {
		return "its Node is gone"
	}
	pod := q.pod
	hard := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	taint, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, hard, true)
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // a broken selector matches nothing
	switch {
	case node.Spec.Unschedulable:
		return node.Name + " is cordoned"
	case tainted:
		return node.Name + " has the taint " + taint.Key
	case !selected:
		return node.Name + " does not match its node selector or affinity"
	}
	if rival := q.rival(node); rival != "" {
		return fmt.Sprintf("its anti-affinity to %s keeps it off %s", rival, node.Name)
	}
	return ""
}

// rival names a pod that the required anti-affinity of the next pod keeps it away from on node.
func (q *search) rival(node *corev1.Node) string {
	p, pod := q.plan, q.pod
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return ""
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		domain, inDomain := node.Labels[term.TopologyKey]
		elsewhere := len(term.Namespaces) > 0 && !slices.Contains(term.Namespaces, p.Namespace)
		if err != nil || !inDomain || elsewhere {
			continue
		}
		for _, other := range q.podsIn(p.Namespace) {
			if other.Name == p.Replica.Pod || finished(other) || !selector.Matches(labels.Set(other.Labels)) {
				continue
			}
			if theirs := q.node(other.Spec.NodeName); theirs != nil && theirs.Labels[term.TopologyKey] == domain {
				return other.Name
			}
		}
	}
	return ""
}
