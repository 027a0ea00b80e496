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

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// namedNodes bounds how many nodes an objection gives reasons for.
const namedNodes = 3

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

// find gives each volume of the plan a spare, all on one node, or objects.
func (s *spares) find(p *Plan, workloads []workload) {
	var claims []*corev1.PersistentVolumeClaim
	for i, w := range workloads {
		claim := &corev1.PersistentVolumeClaim{Spec: w.nextClaim}
		// A template with no class got the default one, which the old claim shows.
		claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, &p.Volumes[i].PV.Spec.StorageClassName)
		claims = append(claims, claim)
	}
	fits := func(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
		return match([]*corev1.PersistentVolumeClaim{claim}, []*corev1.PersistentVolume{pv}, nil) != nil
	}
	free, promised := s.free()
	var tried, reasons []string
	for _, pv := range promised {
		if slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return fits(claim, pv) }) {
			reasons = append(reasons, fmt.Sprintf("%s is kept for the move off %s; if that is over, remove its annotation %s", pv.Name, pvmeta.Vacated(pv).Name, pvmeta.AnnMoving))
		}
	}
	for _, pv := range free {
		name := pvmeta.NodeOf(pv)
		if slices.Contains(tried, name) || !fits(claims[0], pv) {
			continue
		}
		tried = append(tried, name)
		why := cmp.Or(s.silence(pv), s.bars(p, workloads[0], s.node(name)))
		if why == "" {
			found := match(claims, free, s.node(name))
			for i, spare := range found {
				p.Volumes[i].Spare, s.taken = spare, append(s.taken, spare.Name)
			}
			if found != nil {
				return
			}
			why = name + " lacks a fitting volume for one of the claims"
		}
		reasons = append(reasons, why)
	}
	wanted := claims[0].Spec
	lack := fmt.Sprintf("there is no spare for %s: no free, Healthy volume of class %s and at least %s fits its claim",
		p.Replica.Pod, *wanted.StorageClassName, wanted.Resources.Requests.Storage())
	if len(reasons) > 0 {
		lack += " where its pod may run (" + strings.Join(reasons[:min(len(reasons), namedNodes)], "; ") + ")"
	}
	p.object(aboutSpare, "%s", lack)
}

// free lists the PVs that may serve as spares, smallest first. promised says which are left
// out for a move whose old PV is gone, since nothing else would show that.
func (s *spares) free() (free, promised []*corev1.PersistentVolume) {
	among := func(pvs []*corev1.PersistentVolume, pv *corev1.PersistentVolume) bool {
		return slices.ContainsFunc(pvs, func(other *corev1.PersistentVolume) bool { return other.UID == pv.UID })
	}
	taken := slices.Clone(s.taken)
	for _, pv := range s.managedPVs() {
		if move := pvmeta.MoveOf(pv); move != nil && !among(s.leaving, pv) {
			taken = append(taken, move.Spare)
		}
	}
	for _, pv := range s.managedPVs() {
		_, cordoned := pv.Annotations[pvmeta.AnnCordon]
		switch old := pvmeta.Vacated(pv); {
		case pv.Spec.ClaimRef != nil, pvmeta.HealthOf(pv) != pvmeta.Healthy, cordoned, slices.Contains(taken, pv.Name):
		case slices.ContainsFunc(s.leaving, func(left *corev1.PersistentVolume) bool { return pvmeta.ShareDisk(left, pv) }):
		case old != nil && !among(s.leaving, old) && !among(s.managedPVs(), old):
			promised = append(promised, pv)
		default:
			free = append(free, pv)
		}
	}
	slices.SortStableFunc(free, func(a, b *corev1.PersistentVolume) int {
		return a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage())
	})
	return free, promised
}

// match gives each claim a PV of its own, or nil if one goes without.
func match(claims []*corev1.PersistentVolumeClaim, free []*corev1.PersistentVolume, node *corev1.Node) (found []*corev1.PersistentVolume) {
	chosen := map[string]*corev1.PersistentVolume{}
	for _, claim := range claims {
		pv, _ := volume.FindMatchingVolume(claim, free, node, chosen, false, true) // a broken selector matches nothing
		// A template that names its volume binds that one alone.
		if pv == nil || claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name {
			return nil
		}
		chosen[pv.Name], found = pv, append(found, pv)
	}
	return found
}

// bars says why the replica's next pod could not run on a node, or "".
func (s *spares) bars(p *Plan, w workload, node *corev1.Node) string {
	if node == nil {
		return "its Node is gone"
	}
	pod := &corev1.Pod{Spec: w.nextPod.Spec}
	for _, kept := range p.Kept {
		if volume.CheckNodeAffinity(kept, node.Labels) != nil {
			return fmt.Sprintf("its other claim %s keeps it off %s", kept.Spec.ClaimRef.Name, node.Name)
		}
	}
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
	if rival := s.rival(p, pod, node); rival != "" {
		return fmt.Sprintf("its anti-affinity to %s keeps it off %s", rival, node.Name)
	}
	return ""
}

// rival names a pod that the required anti-affinity of pod keeps it away from on node.
func (s *spares) rival(p *Plan, pod *corev1.Pod, node *corev1.Node) string {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return ""
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		domain, inDomain := node.Labels[term.TopologyKey]
		if err != nil || !inDomain || len(term.Namespaces) > 0 && !slices.Contains(term.Namespaces, p.Namespace) {
			continue
		}
		for _, other := range s.podsIn(p.Namespace) {
			if other.Name == p.Replica.Pod || finished(other) || !selector.Matches(labels.Set(other.Labels)) {
				continue
			}
			if theirs := s.node(other.Spec.NodeName); theirs != nil && theirs.Labels[term.TopologyKey] == domain {
				return other.Name
			}
		}
	}
	return ""
}
