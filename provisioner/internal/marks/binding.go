package marks

import corev1 "k8s.io/api/core/v1"

// Binding is a PV's relation to claims.
type Binding int

// The bindings, in rising order of a claim's right to the volume.
const (
	// Unbound has no claim, though it may be tainted or reserved for one.
	Unbound Binding = iota
	Released
	Bound
)

// BindingOf goes by the claimRef first, since the binder writes it before it
// changes the phase.
func BindingOf(pv *corev1.PersistentVolume) Binding {
	switch ref := pv.Spec.ClaimRef; {
	case ref == nil || ref.UID == "":
		return Unbound
	case pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed:
		return Released
	default:
		return Bound
	}
}
