// Package approval owns the rule for whether an approval can apply to a PV, which the
// agent and the plugin share. It reads nothing itself.
package approval

import (
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Facts are what decides whether an approval can apply. The agent fills them
// from the node, and the plugin from what the PV proves.
type Facts struct {
	// BoundTo is the claim of a Bound PV, as namespace/name.
	BoundTo string
	// Given lists the approvals that wait on the PV.
	Given []marks.Approval
	Shown marks.Taint
	// Wiping is the cause of the wipe that is ordered, and Retiring its aim.
	Wiping   marks.Cause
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
func Refusal(a marks.Approval, s Facts) string {
	other := slices.IndexFunc(s.Given, func(given marks.Approval) bool { return given != a })
	switch {
	case a == marks.ApproveRelink && (other < 0 || s.BoundTo != ""):
		return s.NoRelink
	case s.BoundTo != "":
		return fmt.Sprintf("it is Bound to %s, and a Bound volume is never touched; move the workload and delete the claim first", s.BoundTo)
	case other >= 0:
		return fmt.Sprintf("%s still waits for the agent; give one approval at a time", s.Given[other])
	case a == marks.ApproveRemoval && s.OnNode:
		return "the disk is still on the node; retire it, or if it cannot be wiped, pull it first"
	case a == marks.ApproveRemoval:
		return s.NotGone
	case s.Obstacle != "":
		return s.Obstacle
	case a == marks.ApproveRetire && s.Retiring:
		return "it is already being retired"
	case a == marks.ApproveRetire:
		return ""
	case s.Wiping == marks.CauseReleased:
		return "a wipe is under way; to stop it, set the reclaim policy to Retain"
	case s.Wiping == marks.CauseBurnIn:
		return "it is being burnt in, and is offered if it passes"
	case s.Wiping != "":
		return "a wipe is under way; to stop it, remove the annotation " + marks.AnnWiping
	case a == marks.ApproveReuse && s.Shown != marks.HoldsData && s.Shown != marks.DiskFailed:
		return "reuse lifts only the taints HoldsData and DiskFailed, and it shows neither"
	case a == marks.ApproveWipe && s.Clean:
		return "it is already offered as clean"
	default:
		return ""
	}
}
