package marks

import (
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
)

// Path is a volume's path on the node: a PV's spec.local.path, less its door.
type Path string

// PathOf gives the path of a local PV's volume.
func PathOf(pv *corev1.PersistentVolume) Path {
	path := filepath.Clean(pv.Spec.Local.Path)
	if DoorOf(pv) != "" {
		path = filepath.Dir(path)
	}
	return Path(path)
}

// DoorOf gives the directory that a local PV names on its volume, if it names one.
func DoorOf(pv *corev1.PersistentVolume) discovery.Door {
	if name := filepath.Base(pv.Spec.Local.Path); discovery.IsDoor(name) {
		return discovery.Door(name)
	}
	return ""
}

// Claimed reports whether the agent gives this state only to a PV that a
// claim has, or had.
func (s State) Claimed() bool { return s == StateBound || s == StateRetained || s == StateWaiting }

// KeepsTenantData reports whether the agent gives this state only to a PV that
// keeps a claim's data for it.
func (s State) KeepsTenantData() bool { return s.Claimed() || s == StateReserved }

// KeptFor names, as namespace/name, the claim that an admin keeps an unbound PV for,
// also behind a taint. It is "" if there is none.
func KeptFor(pv *corev1.PersistentVolume) string {
	if ref := ReservationOf(pv); ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// ReservedFor is KeptFor, for a PV that this claim can bind now.
func ReservedFor(pv *corev1.PersistentVolume) string {
	if len(TaintsOf(pv)) > 0 {
		return ""
	}
	return KeptFor(pv)
}

// FollowClass gives pv a reclaim policy that is nobody's choice for this very PV, unless that is "".
func FollowClass(pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) {
	switch policy {
	case "":
		return
	case corev1.PersistentVolumeReclaimRetain:
		SetAnnotation(pv, AnnClassPolicy, "true")
	default:
		delete(pv.Annotations, AnnClassPolicy)
	}
	pv.Spec.PersistentVolumeReclaimPolicy = policy
}

// Given lists the approvals on the PV that name its UID.
func Given(pv *corev1.PersistentVolume) []Approval {
	return slices.DeleteFunc(Approvals(), func(a Approval) bool { return pv.UID == "" || pv.Annotations[string(a)] != string(pv.UID) })
}
