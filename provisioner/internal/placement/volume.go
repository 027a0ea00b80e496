package placement

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
)

// BestMatch is the PV that the scheduler would give the claim on a node, or nil. With no
// node, neither node affinity nor access modes count.
func BestMatch(claim *corev1.PersistentVolumeClaim, free []*corev1.PersistentVolume, node *corev1.Node) *corev1.PersistentVolume {
	pv, _ := volume.FindMatchingVolume(claim, free, node, nil, false, true) // a broken selector matches nothing
	// A template that names its volume binds that one alone.
	if pv == nil || claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name {
		return nil
	}
	return pv
}

// ClassOf gives the name of the claim's StorageClass, or "".
func ClassOf(claim *corev1.PersistentVolumeClaim) string {
	return volume.GetPersistentVolumeClaimClass(claim)
}

// ModeOf applies the default to the volume mode of a claim or a PV.
func ModeOf(mode *corev1.PersistentVolumeMode) corev1.PersistentVolumeMode {
	return *cmp.Or(mode, new(corev1.PersistentVolumeFilesystem))
}

// TooSmall reports whether the claim asks for more than the PV has.
func TooSmall(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return pv.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0
}

// Mismatches puts into words what, besides its size, would keep BestMatch from a PV that is free.
func Mismatches(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (whys []string) {
	differs := func(what string, has, wanted any) {
		whys = append(whys, fmt.Sprintf("it has the %s %q, and the claim asks for %q", what, has, wanted))
	}
	if has := volume.GetPersistentVolumeClass(pv); has != ClassOf(claim) {
		differs("class", has, ClassOf(claim))
	}
	if volume.CheckVolumeModeMismatches(&claim.Spec, &pv.Spec) {
		differs("volumeMode", ModeOf(pv.Spec.VolumeMode), ModeOf(claim.Spec.VolumeMode))
	}
	if !volume.CheckAccessModes(claim, pv) {
		differs("accessModes", pv.Spec.AccessModes, claim.Spec.AccessModes)
	}
	none := new("")
	if has, wanted := *cmp.Or(pv.Spec.VolumeAttributesClassName, none), *cmp.Or(claim.Spec.VolumeAttributesClassName, none); has != wanted {
		differs("volumeAttributesClassName", has, wanted)
	}
	if !selects(claim, pv) {
		whys = append(whys, "its labels do not match the claim's selector "+metav1.FormatLabelSelector(claim.Spec.Selector))
	}
	return whys
}

func selects(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	if claim.Spec.Selector == nil {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(claim.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pv.Labels))
}

// Reaches reports whether a pod on the node could use the PV.
func Reaches(node *corev1.Node, pv *corev1.PersistentVolume) bool {
	return volume.CheckNodeAffinity(pv, node.Labels) == nil
}
