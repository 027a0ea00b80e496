package pvmeta

import (
	"fmt"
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

// Standing is what decides whether an approval can apply. The agent fills it
// from the node, and the plugin from what the PV proves.
type Standing struct {
	// BoundTo is the claim of a Bound PV, as namespace/name.
	BoundTo string
	// Given lists the approvals that wait on the PV.
	Given []Approval
	Shown Taint
	// Wiping is the cause of the wipe that is ordered, and Retiring its aim.
	Wiping   Cause
	Retiring bool
	// Clean says that the PV is unbound, and its sound volume clean.
	Clean bool
	// OnNode says that the disk is known to be there. Otherwise NotGone is why
	// it is not known to have left, if it is not.
	OnNode  bool
	NotGone string
	// Obstacle is why the volume cannot be opened now.
	Obstacle string
	// NoRelink is why the PV cannot be tied to another identity.
	NoRelink string
}

// Refusal is why the approval cannot apply, or "".
func (a Approval) Refusal(s Standing) string {
	other := slices.IndexFunc(s.Given, func(given Approval) bool { return given != a })
	switch {
	case a == ApproveRelink && (other < 0 || s.BoundTo != ""):
		return s.NoRelink
	case s.BoundTo != "":
		return fmt.Sprintf("it is Bound to %s, and a Bound volume is never touched; move the workload and delete the claim first", s.BoundTo)
	case other >= 0:
		return fmt.Sprintf("%s still waits for the agent; give one approval at a time", s.Given[other])
	case a == ApproveRemoval && s.OnNode:
		return "the disk is still on the node; retire it, or if it cannot be wiped, pull it first"
	case a == ApproveRemoval:
		return s.NotGone
	case s.Obstacle != "":
		return s.Obstacle
	case a == ApproveRetire && s.Retiring:
		return "it is already being retired"
	case a == ApproveRetire:
		return ""
	case s.Wiping == CauseReleased:
		return "a wipe is under way; to stop it, set the reclaim policy to Retain"
	case s.Wiping == CauseBurnIn:
		return "it is being burnt in, and is offered if it passes"
	case s.Wiping != "":
		return "a wipe is under way; to stop it, remove the annotation " + AnnWiping
	case a == ApproveReuse && s.Shown != HoldsData && s.Shown != DiskFailed:
		return "reuse lifts only the taints HoldsData and DiskFailed, and it shows neither"
	case a == ApproveWipe && s.Clean:
		return "it is already offered as clean"
	default:
		return ""
	}
}
