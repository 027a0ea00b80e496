package controller

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// volume is what the cache keeps of a PV. Every PV of the cluster has one, so it holds
// the conclusions, and not what they were drawn from.
type volume struct {
	// The name, the UID and the version.
	metav1.PartialObjectMetadata
	// owner is the node whose agent manages it, or "".
	owner string
	// next is due once all of nodes are gone.
	next  action
	nodes []string
	// claim is set if next deletes it.
	claim *corev1.ObjectReference
	// troubled is the PV itself, while it is broken or the controller moves its replica.
	troubled *corev1.PersistentVolume
}

func volumeOf(pv *corev1.PersistentVolume, classes []string) *volume {
	v := &volume{owner: marks.NodeOf(pv)}
	v.Name, v.UID, v.ResourceVersion = pv.Name, pv.UID, pv.ResourceVersion
	if v.next, v.nodes = plan(pv, classes); v.next == deleteClaim {
		v.claim = claimOf(pv)
	}
	if marks.Broken(pv) || movedByUs(pv) {
		// A copy, or it would keep the whole page of its list alive.
		v.troubled = pv.DeepCopy()
		v.troubled.ManagedFields = nil
		maps.DeleteFunc(v.troubled.Annotations, func(key, _ string) bool {
			return key != marks.AnnNodeName && key != marks.AnnMoving && key != marks.AnnFailure && key != marks.AnnDisks
		})
	}
	return v
}

// pv is the PV as self-healing sees it: a sound one has only its name and UID.
func (v *volume) pv() *corev1.PersistentVolume {
	if v.troubled != nil {
		return v.troubled
	}
	return &corev1.PersistentVolume{ObjectMeta: v.ObjectMeta}
}
