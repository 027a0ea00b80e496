package volume

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Owner is the claim that an unbound volume's data was last meant for. It is nil
// if the PV does not show that.
func (v Volume) Owner() *Claim {
	switch {
	case v.ClaimInDoubt:
		return nil
	case v.Claim != nil && v.Claim.Released:
		return v.Claim
	default:
		return v.ReservedFor
	}
}

// HoldsDataOf reports whether the claim's name is the one that released the volume, or
// the one that it has been rescued for. Data that was only found on a disk is nobody's.
func (v Volume) HoldsDataOf(claim Claim) bool {
	owner := v.Owner()
	return v.Rescuable() && owner != nil && owner.String() == claim.String()
}

// claimInDoubt holds for a claimRef that does not tell whose the data is: it was a
// taint, or the node knows of another's data on the volume. For a Bound claim, any doubt counts.
func claimInDoubt(pv *corev1.PersistentVolume) bool {
	switch ref, doubt := pv.Spec.ClaimRef, marks.LineageOf(pv).Doubt; marks.BindingOf(pv) {
	case marks.Bound:
		return doubt.Set()
	case marks.Released:
		return marks.NamesTaint(ref.Name) || doubt.ShutsOut(ref.UID)
	default:
		return false
	}
}

// Rescuable reports whether the volume was released, or has been rescued since.
func (v Volume) Rescuable() bool {
	return v.Claim != nil && v.Claim.Released || v.State == marks.StateReserved
}

// RescuedFor reports whether a rescue for that claim has nothing left to write.
func (v Volume) RescuedFor(claim Claim) bool {
	return v.ReservedFor != nil && *v.ReservedFor == claim && !v.withholdsData() && len(v.Approvals) == 0
}

// withholdsData reports whether it takes approve-reuse for a claim to get the volume's data.
func (v Volume) withholdsData() bool { return v.Taints.ReuseIsForData(v.ReservedFor != nil) }

// RescueRefusal is why the volume's data cannot be kept for a claim, or "".
func (s Shell) RescueRefusal(v Volume) string {
	const tooLate = "it is too late, as "
	released := v.Claim != nil && v.Claim.Released
	switch {
	case v.Retired != nil:
		return tooLate + "it is wiped and retired"
	case v.Bound():
		return fmt.Sprintf("it is Bound to %s; a claim that is being deleted keeps its volume until its pods have ended", v.Claim)
	case v.Wipe != nil && (!released || v.Wipe.Cause != marks.CauseReleased && v.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete):
		return "it may be too late, as an approved wipe is under way; stop it, and then try again: " + s.Kubectl("annotate", "pv", v.Name, marks.AnnWiping+"-")
	case v.PartlyWiped && v.Wipe == nil:
		return tooLate + "a wipe has destroyed some or all of its data. The wipe is stopped, and what is left stays on the disk"
	case v.State == marks.StateOffered && v.Claim == nil:
		return "it is clean, so there is no data to rescue. If its claim was deleted, it is too late: the wipe has finished"
	case !released && v.ReservedFor == nil && !v.Taints.ReuseIsForData(true):
		return "it is neither Released nor held for its data. " + v.Status
	default:
		return ""
	}
}

// RescueConsequence says what a rescue will do to the volume.
func (v Volume) RescueConsequence(claim Claim) string {
	stake := fmt.Sprintf("It will keep its data for a claim named %s. Whoever can create that claim can read the data, and nobody else.", claim)
	if !v.HoldsDataOf(claim) && v.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		stake += " Its reclaim policy becomes Retain, so that deleting that claim does not erase the data."
	}
	if v.Health == Failed {
		stake += " Its disk has failed, so copy what still reads, and do not rely on it."
	}
	if v.Wipe != nil {
		stake = "Its wipe is ordered already, and will be stopped. The rest holds only if no data was destroyed yet. " + stake
	}
	if len(v.Approvals) > 0 {
		stake += fmt.Sprintf(" %s is withdrawn.", v.Approvals[0])
	}
	return stake
}

// rescue is the command that undoes a release.
func (s Shell) rescue(why string, v Volume) Step {
	if v.Owner() == nil {
		return Step{why + ", naming the claim that is to get it", s.Plugin("rescue", v.Name, "--claim", "NAMESPACE/NAME")}
	}
	return Step{why + " for a claim named " + v.Owner().String(), s.Plugin("rescue", v.Name)}
}
