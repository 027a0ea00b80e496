package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// action is what becomes of a PV once its Nodes are gone.
type action int

const (
	leave action = iota
	deleteClaim
	deleteVolume
	releaseFinalizer
)

// byLabel reports whether a Node of another name with the same hostname label holds
// the action back. Such a Node can still mount the volume, so nothing is deleted. But
// its agent goes by the Node's name, and so would never release the finalizer.
func (a action) byLabel() bool { return a != releaseFinalizer }

// plan gives the next action on pv, and the Nodes that must all be gone for it.
// With no Node named, nothing is done.
func plan(pv *corev1.PersistentVolume, classes []string) (action, []string) {
	if pv.Spec.Local == nil {
		return leave, nil
	}
	binding, owner := marks.BindingOf(pv), pv.Annotations[marks.AnnNodeName]
	deleted := pv.DeletionTimestamp != nil
	// A Bound PV keeps the finalizer: it could not be put back if the Node returned.
	heldForAgent := deleted && owner != "" && slices.Contains(pv.Finalizers, marks.Finalizer)
	if heldForAgent && binding != marks.Bound {
		return releaseFinalizer, []string{owner}
	}
	nodes := hostnames(pv)
	if len(nodes) == 0 || !slices.Contains(classes, pv.Spec.StorageClassName) {
		return leave, nil
	}
	if owner != "" && !slices.Contains(nodes, owner) {
		nodes = append(nodes, owner)
	}
	switch {
	case binding == marks.Bound:
		return deleteClaim, nodes
	case deleted:
		return leave, nil
	case binding == marks.Unbound && pv.Status.Phase == corev1.VolumeAvailable,
		binding == marks.Released && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return deleteVolume, nodes
	default:
		return leave, nil
	}
}

// hostnames lists every hostname that pv's affinity may admit. It gives none if
// some term is open to nodes that it does not name, as for a shared disk.
func hostnames(pv *corev1.PersistentVolume) []string {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nil
	}
	var names []string
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		before := len(names)
		for _, need := range term.MatchExpressions {
			if need.Key == corev1.LabelHostname && need.Operator == corev1.NodeSelectorOpIn {
				names = append(names, need.Values...)
			}
		}
		if len(names) == before {
			return nil
		}
	}
	return names
}
