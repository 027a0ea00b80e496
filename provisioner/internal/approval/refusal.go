package approval

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Facts are Conditions with the words that a refusal quotes.
type Facts struct {
	// UID is the PV's. Only the ruling WrongUID needs it.
	UID types.UID
	// BoundTo is the claim of a Bound PV, as namespace/name.
	BoundTo string
	InDoubt bool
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
func Refusal(a marks.Approval, f Facts) string {
	return Judge(a, Conditions{
		Bound: f.BoundTo != "", InDoubt: f.InDoubt, Given: f.Given, Shown: f.Shown, Wiping: f.Wiping, Retiring: f.Retiring, Clean: f.Clean,
		OnNode: f.OnNode, NotGone: f.NotGone != "", Obstructed: f.Obstacle != "", NoRelink: f.NoRelink != "",
	}).Explain(a, f)
}

// Explain words the ruling, or gives "" for Applies.
func (r Ruling) Explain(a marks.Approval, f Facts) string {
	switch r {
	case WrongUID:
		return "its value must be this PV's UID, " + string(f.UID)
	case Outdated:
		return "the volume may have gained data since the approval was given; check it, and give the approval again"
	case NoRelink:
		return f.NoRelink
	case Bound:
		return "it is Bound to " + f.BoundTo + ", and a Bound volume is never touched; move the workload and delete the claim first"
	case AnotherWaits:
		return string(otherThan(a, f.Given)) + " still waits for the agent; give one approval at a time"
	case StillOnNode:
		return "the disk is still on the node; retire it, or if it cannot be wiped, pull it first"
	case NotGone:
		return f.NotGone
	case Obstructed:
		return f.Obstacle
	case AlreadyRetiring:
		return "it is already being retired"
	case WipingOnRelease:
		return "a wipe is under way; to stop it, set the reclaim policy to Retain"
	case BurningIn:
		return "it is being burnt in, and is offered if it passes"
	case Wiping:
		return "a wipe is under way; to stop it, remove the annotation " + marks.AnnWiping
	case NothingToLift:
		return "reuse lifts only the taints HoldsData and DiskFailed, and it shows neither"
	case AlreadyClean:
		return "it is already offered as clean"
	default:
		return ""
	}
}
