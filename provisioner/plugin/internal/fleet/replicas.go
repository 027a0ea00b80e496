package fleet

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Exposure is a claim that would find no spare if its disk failed.
type Exposure struct {
	Tenancy
	Pod string `json:"pod,omitempty"`
	// KeptBy is the pod's claim on another disk, which ties it to its node.
	KeptBy string `json:"keptBy,omitempty"`
}

// replica is a pod and its volumes, or one claim that has no pod just now.
type replica struct {
	pod     string
	rules   placement.Rules
	tenants []*tenant
}

// failure is the loss of one disk. Its replicas compete for the spares.
type failure struct {
	lost  []*tenant
	taken []string
}

// replicasOf gives each tenant its replica.
func replicasOf(tenants []*tenant, pods map[string][]*placement.Pod, stock volume.Stock) map[*tenant]*replica {
	users := map[types.NamespacedName]*placement.Pod{}
	for _, inNamespace := range pods {
		for _, pod := range inNamespace {
			for _, name := range pod.Claims {
				claim := types.NamespacedName{Namespace: pod.Namespace, Name: name}
				if !pod.Finished && (users[claim] == nil || pod.IsReplica()) {
					users[claim] = pod
				}
			}
		}
	}
	replicas, byPod := make(map[*tenant]*replica, len(tenants)), map[*placement.Pod]*replica{}
	for _, t := range tenants {
		pod := users[types.NamespacedName{Namespace: t.Namespace, Name: t.Claim}]
		r := byPod[pod]
		if pod == nil {
			r = &replica{rules: placement.RulesOn(stock.Node(t.Node))}
		} else if r == nil {
			r = &replica{pod: pod.Name, rules: pod.Rules}
			byPod[pod] = r
		}
		r.tenants, replicas[t] = append(r.tenants, t), r
	}
	return replicas
}

// failuresOf has one for each disk. A volume with no known disk fails by itself.
func failuresOf(tenants []*tenant) (failures []*failure) {
	byDisk := map[diskKey]*failure{}
	for _, t := range tenants {
		if len(t.volume.Disks) == 0 {
			failures = append(failures, &failure{lost: []*tenant{t}})
		}
		for _, d := range t.volume.Disks {
			key := diskKey{t.Node, d.ID}
			if byDisk[key] == nil {
				byDisk[key] = &failure{}
				failures = append(failures, byDisk[key])
			}
			byDisk[key].lost = append(byDisk[key].lost, t)
		}
	}
	return failures
}

// split gives the replica's volumes that the failure takes, and the claim of one that it leaves.
func (f *failure) split(r *replica) (lost []*tenant, keptBy string) {
	for _, t := range r.tenants {
		if slices.Contains(f.lost, t) {
			lost = append(lost, t)
		} else {
			keptBy = cmp.Or(keptBy, t.Claim)
		}
	}
	return lost, keptBy
}

// exposed lets each disk fail alone, so one spare may cover many disks.
func exposed(tenants []*tenant, pods map[string][]*placement.Pod, offers volume.Stock) []Exposure {
	found, told := []Exposure{}, map[*tenant]bool{}
	replicas, spares := replicasOf(tenants, pods, offers), newSpares(offers, pods)
	for _, f := range failuresOf(tenants) {
		for _, first := range f.lost {
			r := replicas[first]
			lost, keptBy := f.split(r)
			if lost[0] != first || spares.take(f, r, lost, keptBy != "") {
				continue
			}
			for _, t := range lost {
				if !told[t] {
					found, told[t] = append(found, Exposure{t.Tenancy, r.pod, keptBy}), true
				}
			}
		}
	}
	return found
}
