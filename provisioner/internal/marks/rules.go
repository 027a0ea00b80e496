package marks

import (
	"path/filepath"
	"slices"
	"strings"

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

// Unclaimed reports whether the agent gives this state only to an unbound PV.
func (s State) Unclaimed() bool {
	return s == StateOffered || s == StateUnverified || s == StateTainted || s == StateReserved
}

// ShowsData reports whether the PV alone, with no ledger, says that its volume
// may hold data. The agent's marks count even if the claimRef was cleared since.
func ShowsData(pv *corev1.PersistentVolume) bool {
	_, wiping := pv.Annotations[AnnWiping]
	taints := TaintsOf(pv)
	for name := range strings.SplitSeq(pv.Annotations[AnnTaints], ",") {
		taints = append(taints, Taint(name))
	}
	state := StateOf(pv)
	return wiping || BindingOf(pv) != Unbound || state.KeepsTenantData() || state == StateWiping || taints.Has(HoldsData) || taints.Has(InUse)
}

// ReservedFor names, as namespace/name, the claim that an admin keeps an
// untainted, unbound PV for. It is "" if there is none.
func ReservedFor(pv *corev1.PersistentVolume) string {
	if ref := ReservationOf(pv); ref != nil && len(TaintsOf(pv)) == 0 {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// ReopenedOnPurpose reports whether an unbound PV that a claim had before is
// meant to pass on its data. With policy Delete, or after a rescue, that takes a reservation.
func ReopenedOnPurpose(pv *corev1.PersistentVolume) bool {
	toAnyClaim := pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete && StateOf(pv) != StateReserved
	return BindingOf(pv) == Unbound && len(TaintsOf(pv)) == 0 && (toAnyClaim || ReservedFor(pv) != "")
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
