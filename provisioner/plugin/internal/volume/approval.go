package volume

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Underway reports whether what the approval asks for has been asked already,
// so that there is nothing to write and something to wait for.
func (v Volume) Underway(a marks.Approval) bool {
	switch {
	case v.Bound() && a == marks.ApproveReuse:
		return v.ClaimInDoubt && v.Approved(a)
	case v.Bound() && a != marks.ApproveRelink:
		return false
	case v.Approved(a):
		return true
	case a == marks.ApproveRetire:
		return v.Wipe != nil && v.Wipe.Retire
	default:
		return a == marks.ApproveWipe && v.Wipe != nil && v.Wipe.Cause != marks.CauseBurnIn
	}
}

// Refusal is why the agent would refuse the approval, or "". It says no only
// where the PV proves it; the agent, which sees the disk, has the last word.
func (v Volume) Refusal(a marks.Approval) string {
	if v.Underway(a) {
		return ""
	}
	facts := approval.Facts{
		Given: v.Approvals, Shown: v.Taints.Shown(), Clean: v.State == marks.StateOffered && v.Claim == nil,
		OnNode: slices.Contains([]Health{Healthy, Degraded, Failed}, v.Health),
	}
	if v.Bound() {
		facts.BoundTo, facts.InDoubt = v.Claim.String(), v.ClaimInDoubt
	}
	if v.Wipe != nil {
		facts.Wiping, facts.Retiring = v.Wipe.Cause, v.Wipe.Retire
	}
	if facts.OnNode {
		facts.NoRelink = "its path already leads to its own volume"
	}
	if v.Attention == marks.NeedsPath {
		facts.NotGone = "its disk is not known to be gone. " + v.Status
	}
	// An encrypted volume is wiped by destroying its key, which needs no disk.
	keyWillDo := v.Prepared.Encrypt && a != marks.ApproveReuse && v.Attention != marks.NeedsFreeing
	if v.outOfReach() && !keyWillDo {
		facts.Obstacle = "the agent cannot work on it now. " + v.Status
	}
	return approval.Refusal(a, facts)
}

// Concerns reports whether an approval that is given for many volumes at once is
// meant for this one, so that its refusal is a failure. A retirement is meant for
// every one: its success says that the disks may go.
func (v Volume) Concerns(a marks.Approval) bool {
	switch {
	case a == marks.ApproveRetire:
		return true
	case a == marks.ApproveRelink:
		return v.Attention == marks.NeedsRelinkApproval
	case v.Retired != nil || v.Bound():
		return false
	case a == marks.ApproveWipe:
		return v.State != marks.StateOffered && v.State != marks.StateReserved
	case a == marks.ApproveReuse:
		return v.Taints.Has(marks.HoldsData) || v.Taints.Has(marks.DiskFailed)
	default:
		return !slices.Contains([]Health{Healthy, Degraded, Failed}, v.Health)
	}
}

func (v Volume) outOfReach() bool {
	blocked := []marks.Attention{marks.NeedsPath, marks.NeedsFreeing, marks.NeedsConfig, marks.NeedsRemovalApproval, marks.NeedsRelinkApproval}
	return v.Health == Missing || slices.Contains(blocked, v.Attention) && v.Taints.Shown() != marks.Unprepared
}

// Consequence says what the approval will do to the volume.
func (v Volume) Consequence(a marks.Approval) string {
	erase := "Everything on this volume will be erased, beyond recovery. "
	if v.Move != nil {
		erase = "The move of its replica is not finished, so no new pod may have this data yet. " + erase
	}
	switch {
	case a == marks.ApproveRelink:
		return "The PV will stand for the volume that is now at its path. Its claim can read whatever that holds, and a release with policy Delete erases it. " + v.Status
	case a == marks.ApproveRemoval:
		return "The PV will be deleted with no wipe, so the disk keeps whatever it holds. If it returns with data, it is held."
	case a == marks.ApproveReuse && v.Bound():
		return "The claim " + v.Claim.String() + " will have the volume: it can read whatever that holds, and a release with policy Delete erases it. " + v.Status
	case a == marks.ApproveReuse && v.Taints.Shown() == marks.DiskFailed && !v.withholdsData():
		return "The disk's past faults will be forgotten, and a claim may then bind it. A fault that still holds keeps the taint."
	case a == marks.ApproveReuse:
		return "The volume will be offered with no wipe: the next claim can read whatever it holds."
	case a == marks.ApproveRetire || v.Health == Failed || v.RetireOnRelease:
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
	switch change := kube.Compare(shown, now); {
	case change.Replaced:
		return "it is another PV of the same name"
	case change.Disk:
		return "its disk's identity changed"
	case !slices.Equal(was.Taints, is.Taints):
		return fmt.Sprintf("its taints went from [%s] to [%s]", was.Taints, is.Taints)
	case change.ClaimRef:
		return "its claim changed"
	case was.Phase != is.Phase, change.PhaseTime:
		return "its phase changed"
	case was.ReclaimPolicy != is.ReclaimPolicy:
		return "its reclaim policy changed"
	case was.Health != is.Health:
		return fmt.Sprintf("its health went from %s to %s", was.Health, is.Health)
	case shown.Annotations[marks.AnnWiping] != now.Annotations[marks.AnnWiping]:
		return "a wipe began or ended"
	case !slices.Equal(was.Approvals, is.Approvals):
		return "its approvals changed"
	case !shown.DeletionTimestamp.Equal(now.DeletionTimestamp):
		return "it was deleted"
	default:
		return ""
	}
}
