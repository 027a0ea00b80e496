package tenancy

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Sighting is a PV as the agent has just seen it.
type Sighting struct {
	PV      *corev1.PersistentVolume
	Lineage marks.Lineage
	// ClaimLives says that a live read has found the very claim of the claimRef. The phase
	// does not show that, since a manifest that is applied over a PV leaves it as it was.
	ClaimLives bool
	Watch      Watch
	// OtherDoor says that the volume's data is in a directory which the PV does not name.
	OtherDoor bool
}

// Watch is what the agent's watch says of the PV's versions since the one in the record.
// Where a PV has no time for its phase, as before Kubernetes 1.29, nothing else can
// show that it has had no claim.
type Watch int

// The answers.
const (
	// Gap: it has missed a version, or one of them had a claim.
	Gap Watch = iota
	// Behind: it has missed none so far, and has yet to bring this one.
	Behind
	// Unbroken: it has brought every one, and none had a claim.
	Unbroken
)

// promptBinder is the longest that the binder takes to give a new PV its phase.
const promptBinder = 2 * time.Second

// claim is the UID in the claimRef, or "".
func (p Sighting) claim() types.UID {
	if ref := p.PV.Spec.ClaimRef; ref != nil {
		return ref.UID
	}
	return ""
}

func (p Sighting) claimed() bool { return p.claim() != "" }

func (p Sighting) released() bool {
	return marks.BindingOf(p.PV) == marks.Released && !p.ClaimLives
}

func (p Sighting) tainted() bool { return len(marks.TaintsOf(p.PV)) > 0 }

// name is the claim that has the PV, had it or may bind it now, as namespace/name, or "".
func (p Sighting) name() string {
	ref := p.PV.Spec.ClaimRef
	if ref == nil || p.tainted() {
		return ""
	}
	return ref.Namespace + "/" + ref.Name
}

// claimOverTaint holds for a claimed PV that still has the marks of a taint.
func (p Sighting) claimOverTaint() bool {
	if !p.claimed() {
		return false
	}
	return p.PV.Annotations[marks.AnnTaints] != "" || marks.NamesTaint(p.PV.Spec.ClaimRef.Name)
}

// claimMarkedInDoubt goes by the PV, which alone has a doubt while the ledger cannot be written.
func (p Sighting) claimMarkedInDoubt() bool { return p.claimed() && p.Lineage.Doubt.Claim == p.claim() }

func (p Sighting) labelled() bool { return p.PV.Labels[marks.LabelNode] != "" }

func (p Sighting) stamped() bool { return p.PV.Annotations[marks.AnnLineage] != "" }

// signed holds for a PV on which the agent has written its own UID, in the lineage, and copied for one that has another's.
func (p Sighting) signed() bool { return p.Lineage.UID == p.PV.UID }
func (p Sighting) copied() bool { return p.Lineage.UID != "" && !p.signed() }

func (p Sighting) pending() bool { return p.PV.Status.Phase == corev1.VolumePending }

// availableSince is 0 unless the PV is Available and says since when.
func (p Sighting) availableSince() int64 {
	since := p.PV.Status.LastPhaseTransitionTime
	if since == nil || p.PV.Status.Phase != corev1.VolumeAvailable {
		return 0
	}
	return since.Unix()
}

// phaseAsOldAsPV also holds where the API server gives no time for the phase.
func (p Sighting) phaseAsOldAsPV() bool {
	since := p.PV.Status.LastPhaseTransitionTime
	return since == nil || since.Sub(p.PV.CreationTimestamp.Time) <= promptBinder
}

// neverBound holds for a PV that shows, by itself, that it has had no claim.
func (p Sighting) neverBound() bool {
	if p.pending() {
		return true
	}
	_, wasBound := p.PV.Annotations[marks.AnnBoundByBinder]
	return p.availableSince() != 0 && p.phaseAsOldAsPV() && !wasBound
}

// opensToAll holds for Kubernetes' own way to pass data on: no claimRef, under Retain.
// A taint that someone has cleared is not that.
func (p Sighting) opensToAll() bool {
	retains := p.PV.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete
	return retains && p.PV.Spec.ClaimRef == nil && p.PV.Annotations[marks.AnnTaints] == ""
}

// OpenOnPurpose reports whether an unclaimed PV that a claim had before is meant to pass
// its data on. With policy Delete, or after a rescue, that takes a reservation.
func OpenOnPurpose(pv *corev1.PersistentVolume) bool {
	if marks.ReservedFor(pv) != "" {
		return true
	}
	return Sighting{PV: pv}.opensToAll() && marks.StateOf(pv) != marks.StateReserved
}

// ShowsData reports whether the PV alone, with no ledger, says that its volume may hold
// data. The agent's marks count even if the claimRef was cleared since.
func ShowsData(pv *corev1.PersistentVolume) bool {
	_, wiping := pv.Annotations[marks.AnnWiping]
	state, taints := marks.StateOf(pv), marks.TaintsOf(pv).With(marks.ListedTaints(pv)...)
	switch {
	case marks.BindingOf(pv) != marks.Unbound, state.KeepsTenantData():
		return true
	case wiping, state == marks.StateWiping:
		return true
	default:
		return taints.Has(marks.HoldsData) || taints.Has(marks.InUse)
	}
}
