package move

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

const statefulSet = "StatefulSet"

// workload is what stands behind one claim.
type workload struct {
	Replica
	lineage
	// unwanted is why no owner would make another pod. If it is set, Kind is empty.
	unwanted string
	// templated says that Kubernetes itself makes the claim anew, from a template.
	templated bool
	// claims are all of the replica's.
	claims []string
	// nextPod and nextClaim are what the owner would make. With no template, they are like the present ones.
	nextPod   placement.Rules
	nextClaim *corev1.PersistentVolumeClaimSpec
}

// holders are the pods that use a claim, finished ones too, which keep it from
// being deleted just the same.
func (c *cluster) holders(namespace, claim string) []*placement.Pod {
	return slices.DeleteFunc(slices.Clone(c.podsIn(namespace)), func(pod *placement.Pod) bool { return !pod.Uses(claim) })
}

func (c *cluster) workloadOf(namespace, claim string) workload {
	// By name first: a StatefulSet's pod may be away just now.
	for _, set := range c.statefulSetsIn(namespace) {
		for _, template := range set.Spec.VolumeClaimTemplates {
			ordinal, matches := strings.CutPrefix(claim, template.Name+"-"+set.Name+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 31); matches && err == nil {
				return c.ofStatefulSet(set, set.Name+"-"+ordinal, &template.Spec)
			}
		}
	}
	holders := c.holders(namespace, claim)
	if len(holders) == 0 {
		w := workload{unwanted: "no pod uses it, and no StatefulSet has a template for it"}
		// An operator's pod may be away just now, and then the claim shows its application.
		if unused := c.claim(namespace, claim); unused != nil {
			w.lineage = lineage{placement.OwnerOf(unused), unused.Labels}
		}
		return w
	}
	pod := holders[max(0, slices.IndexFunc(holders, (*placement.Pod).IsReplica))]
	w := workload{Replica: Replica{Pod: pod.Name}, lineage: lineage{pod.Owner, pod.Labels}, claims: pod.Claims, nextPod: pod.Rules}
	if template := pod.Ephemeral[claim]; template != nil {
		w.templated, w.nextClaim = true, template
	}
	if w.owner == nil {
		w.unwanted = "its pod " + pod.Name + " has no controller"
		return w
	}
	if set := c.statefulSet(namespace, w.owner.UID); set != nil {
		return c.ofStatefulSet(set, pod.Name, w.nextClaim)
	}
	w.APIVersion, w.Kind, w.Workload, w.UID = w.owner.APIVersion, w.owner.Kind, w.owner.Name, w.owner.UID
	if c.ownerGone(namespace, w.Replica) {
		w.unwanted, w.Replica = fmt.Sprintf("the %s %s is deleted", w.Kind, w.Workload), Replica{Pod: pod.Name}
		return w
	}
	for _, peer := range c.podsOf(namespace, w.UID) {
		if peer.Name != pod.Name {
			w.Peers = append(w.Peers, peer.Name)
		}
	}
	return w
}

func (c *cluster) statefulSet(namespace string, uid types.UID) *appsv1.StatefulSet {
	for _, set := range c.statefulSetsIn(namespace) {
		if set.UID == uid {
			return set
		}
	}
	return nil
}

func lineageOfSet(set *appsv1.StatefulSet) lineage {
	return lineage{metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(statefulSet)), set.Spec.Template.Labels}
}

// ofStatefulSet takes the claim's template, or nil if the set has none for it.
func (c *cluster) ofStatefulSet(set *appsv1.StatefulSet, pod string, template *corev1.PersistentVolumeClaimSpec) workload {
	w := workload{Replica: Replica{Pod: pod}, lineage: lineageOfSet(set), templated: template != nil, nextPod: placement.RulesOf(&set.Spec.Template.Spec), nextClaim: template}
	for _, t := range set.Spec.VolumeClaimTemplates {
		w.claims = append(w.claims, t.Name+"-"+pod)
	}
	for _, running := range c.podsOf(set.Namespace, set.UID) {
		if running.Name == pod {
			w.labels, w.claims = running.Labels, running.Claims
		}
	}
	switch {
	case set.DeletionTimestamp != nil:
		w.unwanted = "the StatefulSet " + set.Name + " is being deleted"
	case !slices.Contains(podNames(set), pod):
		w.unwanted = "the StatefulSet " + set.Name + " is scaled down and has no replica " + pod
	default:
		w.APIVersion, w.Kind, w.Workload, w.UID = w.owner.APIVersion, statefulSet, set.Name, set.UID
	}
	return w
}

// ownerOfReplica is what a mark says of the replica's owner. A mark with no API version is for one of Kubernetes' own.
func ownerOfReplica(r Replica) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: cmp.Or(r.APIVersion, appsv1.SchemeGroupVersion.String()), Kind: r.Kind, Name: r.Workload, UID: r.UID}
}

func inStatefulSet(r Replica) bool {
	return r.Kind == statefulSet && !isCustom(ownerOfReplica(r))
}

// ownerGone reports whether a replica's owner is known to be deleted.
func (c *cluster) ownerGone(namespace string, r Replica) bool {
	if inStatefulSet(r) {
		set := c.statefulSet(namespace, r.UID)
		return set == nil || set.DeletionTimestamp != nil
	}
	list := c.ownersLike(namespace, ownerOfReplica(r))
	owner, listed := list.byUID[r.UID]
	return list.read && (!listed || owner.deleted)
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
func (c *cluster) podsOf(namespace string, workload types.UID) []*placement.Pod {
	return slices.DeleteFunc(slices.Clone(c.podsIn(namespace)), func(pod *placement.Pod) bool {
		return pod.Owner == nil || pod.Owner.UID != workload || pod.Finished
	})
}

func finished(pod *placement.Pod) bool { return pod.Finished }
