package volume

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// Underway reports whether what the approval asks for has been asked already,
// so that there is nothing to write and something to wait for.
func (v Volume) Underway(a pvmeta.Approval) bool {
	switch {
	case v.Bound() && a != pvmeta.ApproveRelink:
		return false
	case v.Approved(a):
		return true
	case a == pvmeta.ApproveRetire:
		return v.Wipe != nil && v.Wipe.Retire
	default:
		return a == pvmeta.ApproveWipe && v.Wipe != nil && v.Wipe.Cause != pvmeta.CauseBurnIn
	}
}

// Refusal is why the agent would refuse the approval, or "". It says no only
// where the PV proves it; the agent, which sees the disk, has the last word.
func (v Volume) Refusal(a pvmeta.Approval) string {
	if v.Underway(a) {
		return ""
	}
	standing := pvmeta.Standing{
		Given: v.Approvals, Shown: v.Taints.Shown(), Clean: v.State == pvmeta.StateOffered && v.Claim == nil,
		OnNode: slices.Contains([]Health{Healthy, Degraded, Failed}, v.Health),
	}
	if v.Bound() {
		standing.BoundTo = v.Claim.String()
	}
	if v.Wipe != nil {
		standing.Wiping, standing.Retiring = v.Wipe.Cause, v.Wipe.Retire
	}
	if standing.OnNode {
		standing.NoRelink = "its path already leads to its own volume"
	}
	if v.Attention == pvmeta.NeedsPath {
		standing.NotGone = "its disk is not known to be gone. " + v.Status
	}
	// An encrypted volume is wiped by destroying its key, which needs no disk.
	if v.outOfReach() && (!v.Prepared.Encrypt || a == pvmeta.ApproveReuse || v.Attention == pvmeta.NeedsFreeing) {
		standing.Obstacle = "the agent cannot work on it now. " + v.Status
	}
	return a.Refusal(standing)
}

// Concerns reports whether an approval that is given for many volumes at once is
// meant for this one, so that its refusal is a failure. A retirement is meant for
// every one: its success says that the disks may go.
func (v Volume) Concerns(a pvmeta.Approval) bool {
	switch {
	case a == pvmeta.ApproveRetire:
		return true
	case a == pvmeta.ApproveRelink:
		return v.Attention == pvmeta.NeedsRelinkApproval
	case v.Retired != nil || v.Bound():
		return false
	case a == pvmeta.ApproveWipe:
		return v.State != pvmeta.StateOffered && v.State != pvmeta.StateReserved
	case a == pvmeta.ApproveReuse:
		return v.Taints.Has(pvmeta.HoldsData) || v.Taints.Has(pvmeta.DiskFailed)
	default:
		return !slices.Contains([]Health{Healthy, Degraded, Failed}, v.Health)
	}
}

func (v Volume) outOfReach() bool {
	blocked := []pvmeta.Attention{pvmeta.NeedsPath, pvmeta.NeedsFreeing, pvmeta.NeedsConfig, pvmeta.NeedsRemovalApproval, pvmeta.NeedsRelinkApproval}
	return v.Health == Missing || slices.Contains(blocked, v.Attention) && v.Taints.Shown() != pvmeta.Unprepared
}

// Consequence says what the approval will do to the volume.
func (v Volume) Consequence(a pvmeta.Approval) string {
	erase := "Everything on this volume will be erased, beyond recovery. "
	if v.Move != nil {
		erase = "The move of its replica is not finished, so no new pod may have this data yet. " + erase
	}
	switch {
	case a == pvmeta.ApproveRelink:
		return "The PV will stand for the volume that is now at its path. Its claim can read whatever that holds, and a release with policy Delete erases it. " + v.Status
	case a == pvmeta.ApproveRemoval:
		return "The PV will be deleted with no wipe, so the disk keeps whatever it holds. If it returns with data, it is held."
	case a == pvmeta.ApproveReuse && v.Taints.Shown() == pvmeta.DiskFailed && !v.withholdsData():
		return "The disk's past faults will be forgotten, and a claim may then bind it. A fault that still holds keeps the taint."
	case a == pvmeta.ApproveReuse:
		return "The volume will be offered with no wipe: the next claim can read whatever it holds."
	case a == pvmeta.ApproveRetire || v.Health == Failed || v.RetireOnRelease:
		return erase + "It is then retired, and not offered again."
	case v.Cordoned:
		return erase + "It stays cordoned."
	default:
		return erase + "It is then offered again."
	}
}

// Change names the first fact behind an approval that differs between the PV
// that a person was shown and the PV now, or "". A wipe's progress and the
// wording of the status do not count.
func Change(shown, now *corev1.PersistentVolume) string {
	was, is := FromPV(shown), FromPV(now)
	switch {
	case shown.UID != now.UID:
		return "it is another PV of the same name"
	case shown.Annotations[pvmeta.AnnIdentity] != now.Annotations[pvmeta.AnnIdentity]:
		return "its disk's identity changed"
	case !slices.Equal(was.Taints, is.Taints):
		return fmt.Sprintf("its taints went from [%s] to [%s]", was.Taints, is.Taints)
	case shown.Spec.ClaimRef.String() != now.Spec.ClaimRef.String():
		return "its claim changed"
	// The time shows a tenancy that has come and gone meanwhile.
	case was.Phase != is.Phase || !shown.Status.LastPhaseTransitionTime.Equal(now.Status.LastPhaseTransitionTime):
		return "its phase changed"
	case was.ReclaimPolicy != is.ReclaimPolicy:
		return "its reclaim policy changed"
	case was.Health != is.Health:
		return fmt.Sprintf("its health went from %s to %s", was.Health, is.Health)
	case shown.Annotations[pvmeta.AnnWiping] != now.Annotations[pvmeta.AnnWiping]:
		return "a wipe began or ended"
	case !slices.Equal(was.Approvals, is.Approvals):
		return "its approvals changed"
	case !shown.DeletionTimestamp.Equal(now.DeletionTimestamp):
		return "it was deleted"
	default:
		return ""
	}
}
