// Package placement owns the scheduler's rules, as far as they decide which volume a claim
// can get: those for volumes, node affinity and taints, and the one for required pod
// anti-affinity within a namespace. It does not weigh CPU, memory or topology spread,
// and makes no API calls.
package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
)

// Pod is all that is kept of a pod. Even an empty corev1.Pod takes over 1 KiB, and a
// namespace may have tens of thousands.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	Labels          map[string]string
	// Owner is nil if it has none.
	Owner             *metav1.OwnerReference
	DeletionTimestamp *metav1.Time
	// Node is empty until it is scheduled, and Unschedulable then has the scheduler's reason.
	Node, Unschedulable string
	Phase               corev1.PodPhase
	Ready, Finished     bool
	Claims              []string
	// Ephemeral has the templates of those claims that were made for this pod.
	Ephemeral map[string]*corev1.PersistentVolumeClaimSpec
	// Rules are kept only for a pod that has claims.
	Rules Rules
}

// PodOf does not keep the list that pod is an item of in memory.
func PodOf(pod *corev1.Pod) *Pod {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: pod.Labels, Owner: OwnerOf(pod), DeletionTimestamp: pod.DeletionTimestamp,
		Node: pod.Spec.NodeName, Phase: pod.Status.Phase,
		Ready: agentstatus.Ready(pod), Finished: pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			p.Unschedulable = c.Message
		}
	}
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			p.Claims = append(p.Claims, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			p.addEphemeral(ephemeral.VolumeClaimName(pod, &v), &v.Ephemeral.VolumeClaimTemplate.Spec)
		}
	}
	if len(p.Claims) > 0 {
		p.Rules = RulesOf(&pod.Spec)
	}
	return p
}

func (p *Pod) addEphemeral(claim string, template *corev1.PersistentVolumeClaimSpec) {
	if p.Ephemeral == nil {
		p.Ephemeral = map[string]*corev1.PersistentVolumeClaimSpec{}
	}
	p.Claims, p.Ephemeral[claim] = append(p.Claims, claim), template
}

// Roster gathers pods. Those with equal labels, as the replicas of a Deployment have, share one
// map, which would otherwise be the larger half of each.
type Roster struct {
	Pods   []*Pod
	labels map[string]map[string]string
}

// Add takes one more.
func (r *Roster) Add(pod *corev1.Pod) {
	if r.labels == nil {
		r.labels = map[string]map[string]string{}
	}
	p, key := PodOf(pod), labels.Set(pod.Labels).String()
	if shared, known := r.labels[key]; known {
		p.Labels = shared
	}
	r.Pods, r.labels[key] = append(r.Pods, p), p.Labels
}

// Uses reports whether the pod has the claim of that name.
func (p *Pod) Uses(claim string) bool { return slices.Contains(p.Claims, claim) }

// IsReplica tells a replica from a pod that only visits its claim, as for a backup.
func (p *Pod) IsReplica() bool { return !p.Finished && p.Owner != nil && p.Owner.Kind != "Job" }

// OwnerOf prefers the controller. Some operators, such as Strimzi, set an owner that is not one.
func OwnerOf(object metav1.Object) *metav1.OwnerReference {
	if controller := metav1.GetControllerOf(object); controller != nil {
		return controller
	}
	if refs := object.GetOwnerReferences(); len(refs) > 0 {
		return &refs[0]
	}
	return nil
}
