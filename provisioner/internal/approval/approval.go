// Package approval owns the rule for whether an approval can apply to a PV, which the
// agent and the plugin share. It reads nothing itself.
package approval

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Conditions are what decides whether an approval can apply. They are Facts without the words.
type Conditions struct {
	Bound bool
	// InDoubt says that the Bound claim is not known to have a right to the data.
	InDoubt bool
	// Given lists the approvals that wait on the PV.
	Given []marks.Approval
	Shown marks.Taint
	// Wiping is the cause of the wipe that is ordered, and Retiring its aim.
	Wiping   marks.Cause
	Retiring bool
	// Clean says that the PV is unbound, and its sound volume clean.
	Clean bool
	// OnNode says that the disk is known to be there, and NotGone that it is not known to have left.
	OnNode, NotGone bool
	// Obstructed says that the volume cannot be opened now, and NoRelink that the PV
	// cannot be tied to another identity.
	Obstructed, NoRelink bool
}

// Ruling is why an approval cannot apply.
type Ruling int

// The rulings.
const (
	Applies Ruling = iota
	// WrongUID and Outdated are found by the agent, before it asks Judge.
	WrongUID
	Outdated
	NoRelink
	Bound
	AnotherWaits
	StillOnNode
	NotGone
	Obstructed
	AlreadyRetiring
	WipingOnRelease
	BurningIn
	Wiping
	NothingToLift
	AlreadyClean

	// NumRulings is the number of rulings.
	NumRulings
)

// Judge says whether the approval can apply.
func Judge(a marks.Approval, c Conditions) Ruling {
	alone := otherThan(a, c.Given) == ""
	switch {
	case a == marks.ApproveRelink && (alone || c.Bound):
		return refusedIf(c.NoRelink, NoRelink)
	case a == marks.ApproveReuse && c.InDoubt:
		return Applies
	case c.Bound:
		return Bound
	case !alone:
		return AnotherWaits
	case a == marks.ApproveRemoval && c.OnNode:
		return StillOnNode
	case a == marks.ApproveRemoval:
		return refusedIf(c.NotGone, NotGone)
	case c.Obstructed:
		return Obstructed
	case a == marks.ApproveRetire:
		return refusedIf(c.Retiring, AlreadyRetiring)
	case c.Wiping == marks.CauseReleased:
		return WipingOnRelease
	case c.Wiping == marks.CauseBurnIn:
		return BurningIn
	case c.Wiping != "":
		return Wiping
	case a == marks.ApproveReuse && c.Shown != marks.HoldsData && c.Shown != marks.DiskFailed:
		return NothingToLift
	case a == marks.ApproveWipe && c.Clean:
		return AlreadyClean
	default:
		return Applies
	}
}

func refusedIf(holds bool, ruling Ruling) Ruling {
	if holds {
		return ruling
	}
	return Applies
}

func otherThan(a marks.Approval, given []marks.Approval) marks.Approval {
	if i := slices.IndexFunc(given, func(other marks.Approval) bool { return other != a }); i >= 0 {
		return given[i]
	}
	return ""
}
