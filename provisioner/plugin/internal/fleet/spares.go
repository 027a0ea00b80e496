package fleet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// spares are the volumes that a move could count on.
type spares struct {
	stock      volume.Stock
	pods       map[string][]*placement.Pod
	neighbours map[string]*placement.Neighbours
	byNode     map[string]*shelf
	// shelves has those with the largest volumes first, and open those that suit a need.
	shelves []*shelf
	open    map[need][]*shelf
}

// shelf is the spares of one node.
type shelf struct {
	node    string
	volumes []*volume.Volume
	largest int64
}

// need is what many replicas have in common: all that they ask for, but for size and anti-affinity.
type need struct{ claim, pod string }

func isSpare(v *volume.Volume) bool {
	withheld := v.Cordoned || v.Claim != nil || v.ReservedFor != nil
	sound := v.Health == volume.Healthy && v.Stale == ""
	return v.State == marks.StateOffered && sound && !withheld
}

func newSpares(stock volume.Stock, pods map[string][]*placement.Pod) *spares {
	s := &spares{stock: stock, pods: pods, neighbours: map[string]*placement.Neighbours{}, byNode: map[string]*shelf{}, open: map[need][]*shelf{}}
	for i := range stock.Volumes {
		v := &stock.Volumes[i]
		if !isSpare(v) {
			continue
		}
		if s.byNode[v.Node] == nil {
			s.byNode[v.Node] = &shelf{node: v.Node}
			s.shelves = append(s.shelves, s.byNode[v.Node])
		}
		on := s.byNode[v.Node]
		on.volumes, on.largest = append(on.volumes, v), max(on.largest, v.CapacityBytes)
	}
	slices.SortStableFunc(s.shelves, func(a, b *shelf) int { return cmp.Compare(b.largest, a.largest) })
	return s
}

// take reports whether one node has a spare for each volume that a replica has lost, and counts them as taken.
func (s *spares) take(f *failure, r *replica, lost []*tenant, staysHome bool) bool {
	first := lost[0]
	pod := s.neighboursIn(first.Namespace).Seek(r.pod, r.rules)
	settles := func(on *shelf) bool { return s.stock.Barred(pod, on.node) == "" && s.takeFrom(on, f, lost) }
	if home := s.byNode[first.Node]; home != nil && settles(home) {
		return true
	}
	if staysHome {
		return false
	}
	for _, on := range s.openTo(*first.wants, r.rules) {
		if on.largest < first.RequestedBytes {
			return false
		}
		if settles(on) {
			return true
		}
	}
	return false
}

func (s *spares) takeFrom(on *shelf, f *failure, lost []*tenant) bool {
	free := s.pvsOn(on, func(v *volume.Volume) bool {
		sharesDisk := func(t *tenant) bool { return t.volume.SharesDisk(*v) }
		return !slices.Contains(f.taken, v.Name) && !slices.ContainsFunc(lost, sharesDisk)
	})
	var taken []string
	for _, t := range lost {
		spare := placement.BestMatch(&corev1.PersistentVolumeClaim{Spec: *t.wants}, free, s.stock.Node(on.node))
		if spare == nil {
			return false
		}
		free, taken = slices.DeleteFunc(free, func(pv *corev1.PersistentVolume) bool { return pv == spare }), append(taken, spare.Name)
	}
	f.taken = append(f.taken, taken...)
	return true
}

// openTo rules nodes out once for all replicas that are alike. In a full pool, each would try every node.
func (s *spares) openTo(claim corev1.PersistentVolumeClaimSpec, rules placement.Rules) []*shelf {
	claim.Resources = corev1.VolumeResourceRequirements{}
	spec := corev1.PodSpec{NodeSelector: rules.NodeSelector, Tolerations: rules.Tolerations}
	if rules.Affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: rules.Affinity.NodeAffinity}
	}
	ofClaim, _ := claim.Marshal() // what was decoded can be encoded
	ofPod, _ := spec.Marshal()
	key := need{string(ofClaim), string(ofPod)}
	if open, known := s.open[key]; known {
		return open
	}
	pod, anySize := new(placement.Neighbours).Seek("", placement.RulesOf(&spec)), &corev1.PersistentVolumeClaim{Spec: claim}
	s.open[key] = slices.DeleteFunc(slices.Clone(s.shelves), func(on *shelf) bool {
		return s.stock.Barred(pod, on.node) != "" || placement.BestMatch(anySize, s.pvsOn(on, isSpare), nil) == nil
	})
	return s.open[key]
}

func (s *spares) pvsOn(on *shelf, counts func(*volume.Volume) bool) (pvs []*corev1.PersistentVolume) {
	for _, v := range on.volumes {
		if counts(v) {
			pvs = append(pvs, s.stock.PVs[v.Name])
		}
	}
	return pvs
}

func (s *spares) neighboursIn(namespace string) *placement.Neighbours {
	if s.neighbours[namespace] == nil {
		s.neighbours[namespace] = &placement.Neighbours{Namespace: namespace, Pods: s.pods[namespace], Node: s.stock.Node}
	}
	return s.neighbours[namespace]
}
