package marks

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A taint is a claimRef with no UID and a name that no PVC can have, because it
// contains an underscore. The PV stays Available, and no binding path takes it.
const (
	TaintNamespace = "diskwarden"
	taintPrefix    = "tainted_"
)

// Taint is a reason why an unbound PV must not be bound.
type Taint string

// The reasons.
const (
	DiskMissing Taint = "DiskMissing"
	DiskFailed  Taint = "DiskFailed"
	Unreachable Taint = "Unreachable"
	InUse       Taint = "InUse"
	// RetiredDisk is on the PV that stands guard over a retired disk while
	// another provisioner runs.
	RetiredDisk Taint = "Retired"
	// Copying is on a spare while a claim's data is copied to it.
	Copying   Taint = "Copying"
	HoldsData Taint = "HoldsData"
	// UnzeroedPool is on a thin volume whose pool does not zero new blocks.
	UnzeroedPool Taint = "UnzeroedPool"
	// NoRoom is on a clean directory whose filesystem is promised to other volumes.
	NoRoom Taint = "NoRoom"
	// Unprepared is on a clean volume that lacks what its class's prepare promises.
	Unprepared Taint = "Unprepared"
	// DiskDegraded is used only where the class asks for it.
	DiskDegraded Taint = "DiskDegraded"
	Cordoned     Taint = "Cordoned"
)

var gravestFirst = []Taint{DiskMissing, DiskFailed, Unreachable, InUse, RetiredDisk, UnzeroedPool, Copying, HoldsData, Unprepared, NoRoom, DiskDegraded, Cordoned}

// AllTaints lists every reason.
func AllTaints() Taints { return slices.Clone(gravestFirst) }

// Taints is a set of reasons, gravest first.
type Taints []Taint

// With returns the set with more added.
func (t Taints) With(more ...Taint) Taints {
	all := slices.Concat(t, more)
	slices.SortFunc(all, func(a, b Taint) int { return slices.Index(gravestFirst, a) - slices.Index(gravestFirst, b) })
	return slices.Compact(all)
}

// Has reports whether reason is in the set.
func (t Taints) Has(reason Taint) bool { return slices.Contains(t, reason) }

// Shown is the gravest reason, or "" if there is none.
func (t Taints) Shown() Taint {
	if len(t) == 0 {
		return ""
	}
	return t[0]
}

// ReuseIsForData reports whether approve-reuse would accept the volume's data. On a failed
// disk it would forget the faults instead, unless the PV is reserved for a claim.
func (t Taints) ReuseIsForData(reserved bool) bool {
	if t.Shown() == DiskFailed {
		return reserved && t.Has(HoldsData)
	}
	return t.Shown() == HoldsData
}

func (t Taints) String() string {
	names := make([]string, len(t))
	for i, reason := range t {
		names[i] = string(reason)
	}
	return strings.Join(names, ",")
}

// TaintsOf gives the reasons in force on pv, the shown one first. Only the
// claimRef counts as a taint: the annotation alone stops nobody.
func TaintsOf(pv *corev1.PersistentVolume) Taints {
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.UID != "" {
		return nil
	}
	if ref.Namespace != TaintNamespace || !NamesTaint(ref.Name) {
		return nil
	}
	taints := Taints{Taint(strings.TrimPrefix(ref.Name, taintPrefix))}
	for _, reason := range ListedTaints(pv) {
		if !taints.Has(reason) {
			taints = append(taints, reason)
		}
	}
	return taints
}

// ListedTaints gives those of the annotation, which stays if someone clears the claimRef.
func ListedTaints(pv *corev1.PersistentVolume) (taints Taints) {
	for name := range strings.SplitSeq(pv.Annotations[AnnTaints], ",") {
		if slices.Contains(gravestFirst, Taint(name)) {
			taints = append(taints, Taint(name))
		}
	}
	return taints
}

// SetTaints taints pv, or with none lifts our own taint. An admin's
// pre-binding is saved and restored. A claimed PV keeps its claim.
func SetTaints(pv *corev1.PersistentVolume, taints Taints) {
	ref, ours := pv.Spec.ClaimRef, len(TaintsOf(pv)) > 0
	switch {
	case ref != nil && ref.UID != "":
		taints = nil
		delete(pv.Annotations, AnnSavedClaim)
	case len(taints) > 0:
		if ref != nil && !ours {
			SetJSON(pv, AnnSavedClaim, ref)
		}
		pv.Spec.ClaimRef = &corev1.ObjectReference{
			APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: TaintNamespace, Name: taintPrefix + string(taints.Shown()),
		}
	default:
		if ours {
			pv.Spec.ClaimRef = nil
			// With a UID it would make the PV Released, an order to wipe.
			if saved := JSON[*corev1.ObjectReference](pv, AnnSavedClaim); saved != nil && saved.UID == "" {
				pv.Spec.ClaimRef = saved
			}
		}
		delete(pv.Annotations, AnnSavedClaim)
	}
	SetLabel(pv, LabelTaint, string(taints.Shown()))
	SetAnnotation(pv, AnnTaints, taints.String())
}
