package move

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// The workloads that are known to make a new claim for a new pod.
const (
	statefulSet = "StatefulSet"
	replicaSet  = "ReplicaSet"
)

// workload is what stands behind one claim.
type workload struct {
	pvmeta.Replica
	// doubt is why no new claim would be made. If it is set, all else but Pod is empty.
	doubt string
	// replicas is how many pods there should be.
	replicas int
	// podNames are those that a StatefulSet should have.
	podNames []string
	// nextPod and nextClaim are what the workload would make.
	nextPod   corev1.PodTemplateSpec
	nextClaim corev1.PersistentVolumeClaimSpec
}

// ClaimsOf names the claims that a pod uses.
func ClaimsOf(pod *corev1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			names = append(names, ephemeral.VolumeClaimName(pod, &v))
		}
	}
	return names
}

// holders are the pods that use a claim, finished ones too, which keep it from
// being deleted just the same.
func (c *cluster) holders(namespace, claim string) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(c.podsIn(namespace)), func(pod *corev1.Pod) bool { return !slices.Contains(ClaimsOf(pod), claim) })
}

func (c *cluster) workloadOf(namespace, claim string) workload {
	// By name first: a StatefulSet's pod may be away just now.
	for _, set := range c.statefulSetsIn(namespace) {
		for _, template := range set.Spec.VolumeClaimTemplates {
			ordinal, matches := strings.CutPrefix(claim, template.Name+"-"+set.Name+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 31); matches && err == nil {
				return ofStatefulSet(set, set.Name+"-"+ordinal, template.Spec)
			}
		}
	}
	holders := c.holders(namespace, claim)
	if len(holders) == 0 {
		return workload{doubt: "no pod uses it, and no StatefulSet has a template for it"}
	}
	pod := holders[0]
	w, owner := workload{Replica: pvmeta.Replica{Pod: pod.Name}}, metav1.GetControllerOf(pod)
	if owner == nil {
		w.doubt = "its pod " + pod.Name + " has no controller"
		return w
	}
	w.doubt = fmt.Sprintf("its pod %s belongs to the %s %s, which is not known to make claims", pod.Name, owner.Kind, owner.Name)
	source := ephemeralSource(pod, claim)
	if source == nil || owner.APIVersion != appsv1.SchemeGroupVersion.String() {
		return w
	}
	template := source.VolumeClaimTemplate.Spec
	if set := c.statefulSet(namespace, pvmeta.Replica{UID: owner.UID}); set != nil {
		return ofStatefulSet(set, pod.Name, template)
	}
	if owner.Kind == replicaSet {
		if set := c.replicaSet(namespace, owner.Name); set != nil && set.UID == owner.UID && set.DeletionTimestamp == nil {
			replica := pvmeta.Replica{Pod: pod.Name, Kind: replicaSet, Workload: set.Name, UID: set.UID}
			return workload{Replica: replica, replicas: int(*set.Spec.Replicas), nextPod: set.Spec.Template, nextClaim: template}
		}
	}
	return w
}

func (c *cluster) statefulSet(namespace string, r pvmeta.Replica) *appsv1.StatefulSet {
	for _, set := range c.statefulSetsIn(namespace) {
		if set.UID == r.UID {
			return set
		}
	}
	return nil
}

func ofStatefulSet(set *appsv1.StatefulSet, pod string, claim corev1.PersistentVolumeClaimSpec) workload {
	w := workload{Replica: pvmeta.Replica{Pod: pod}}
	switch names := podNames(set); {
	case set.DeletionTimestamp != nil:
		w.doubt = "the StatefulSet " + set.Name + " is being deleted"
	case !slices.Contains(names, pod):
		w.doubt = "the StatefulSet " + set.Name + " is scaled down and has no replica " + pod
	default:
		w.Kind, w.Workload, w.UID = statefulSet, set.Name, set.UID
		w.replicas, w.podNames, w.nextPod, w.nextClaim = len(names), names, set.Spec.Template, claim
	}
	return w
}

func podNames(set *appsv1.StatefulSet) (names []string) {
	var first int32
	if set.Spec.Ordinals != nil {
		first = set.Spec.Ordinals.Start
	}
	for i := range *set.Spec.Replicas {
		names = append(names, fmt.Sprintf("%s-%d", set.Name, first+i))
	}
	return names
}

// podsOf are a workload's pods that have not finished.
func (c *cluster) podsOf(namespace string, r pvmeta.Replica) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(c.podsIn(namespace)), func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOf(pod)
		return owner == nil || owner.UID != r.UID || finished(pod)
	})
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// ephemeralSource is the volume of pod for which that claim was made, or nil.
func ephemeralSource(pod *corev1.Pod, claim string) *corev1.EphemeralVolumeSource {
	for _, v := range pod.Spec.Volumes {
		if v.Ephemeral != nil && ephemeral.VolumeClaimName(pod, &v) == claim {
			return v.Ephemeral
		}
	}
	return nil
}
