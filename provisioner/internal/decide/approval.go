package decide

import (
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Refusal is why an approval on the PV cannot apply.
type Refusal struct {
	Approval marks.Approval
	Ruling   approval.Ruling
	// Obstacle is set for the rulings Obstructed and NoRelink.
	Obstacle Obstacle
}

// approvesErasure holds for either approval that orders a wipe.
func approvesErasure(s *situation) bool {
	return approves(s, marks.ApproveWipe) || approves(s, marks.ApproveRetire)
}

// wipeApproved says that the wipe is on an admin's word. It does not ask whether that approval
// can apply, since the answer depends on this one.
func wipeApproved(s *situation) bool {
	if s.intent != nil {
		return s.intent.Cause == marks.CauseApproved || s.intent.Cause == marks.CauseRetire
	}
	return slices.Contains(s.given, marks.ApproveWipe) || slices.Contains(s.given, marks.ApproveRetire)
}

func approvalRefused(s *situation) bool {
	return slices.ContainsFunc(s.approvals, func(a marks.Approval) bool { return refusalOf(s, a).Ruling != approval.Applies })
}

// spendRefused takes off every approval that cannot apply, so that it cannot fire later.
func spendRefused(s *situation, d *Decision) {
	d.Marks.Spent, d.Refusals = nil, nil
	for _, a := range s.approvals {
		refusal := refusalOf(s, a)
		if refusal.Ruling != approval.Applies {
			d.Marks.Spent, d.Refusals = append(d.Marks.Spent, a), append(d.Refusals, refusal)
		}
	}
	d.Event = Event{Warning: true, Reason: ApprovalRefused, Text: TellsRefusals}
}

func refusalOf(s *situation, a marks.Approval) Refusal {
	if !s.namesUID(a) {
		return Refusal{Approval: a, Ruling: approval.WrongUID}
	}
	// A relink says which disk the PV stands for, and that does not change with its claim.
	standsWhileBound := s.bound() && a != marks.ApproveReuse
	if !standsWhileBound && approvalsOutdated(s) {
		return Refusal{Approval: a, Ruling: approval.Outdated}
	}
	obstacle := obstacleTo(s, a)
	conditions := approvalConditions(s)
	conditions.Obstructed, conditions.NoRelink = obstacle != "", obstacle != ""
	return Refusal{Approval: a, Ruling: approval.Judge(a, conditions), Obstacle: obstacle}
}

// obstacleTo is what on the node stands in the way of an approval.
func obstacleTo(s *situation, a marks.Approval) Obstacle {
	switch a {
	case marks.ApproveRelink:
		return relinkOf(s).obstacle()
	case marks.ApproveReuse:
		return obstacleToReuse(s)
	default:
		return s.obstacle()
	}
}

func obstacleToReuse(s *situation) Obstacle {
	obstacle := s.obstacle()
	switch {
	case obstacle != "" && obstacle != Unwritable: // read-only data may be offered on purpose
		return obstacle
	case !s.here() && s.Volume.pathObstacle() != "": // a key can be destroyed without the disk, but an offer needs it
		return NotAtPath
	case s.reuseIsForData() && s.Record.Usage.Is(usage.PartlyCopied):
		return PartOfACopy
	case s.reuseIsForData() && doorsOf(s).leavesDataOut():
		return DataBeyondDoor
	default:
		return ""
	}
}

// approvalConditions are those that are the same for every approval.
func approvalConditions(s *situation) approval.Conditions {
	sound := !s.failed() && !s.Raw.Wanted && !s.closed()
	c := approval.Conditions{Bound: s.bound(), InDoubt: admissible(s), Given: s.given, Shown: s.shown.Shown(), Clean: cleanAndUnbound(s) && sound}
	if s.intent != nil {
		c.Wiping, c.Retiring = s.intent.Cause, s.intent.Retire
	}
	// An approval may wait out the grace period of a disk that is gone.
	presence := presenceOf(s)
	if !presence.removable() && !presence.absent() {
		c.OnNode, c.NotGone = s.here() || s.Volume.Presence == discovery.Present, true
	}
	return c
}

func refuse(s *situation) Decision {
	d := wait(s)
	if wipeRunning(s) {
		d = carryOn(s)
	}
	spendRefused(s, &d)
	return d
}

// reuse accepts the volume's data, or forgets its disk's faults, but never both. The next
// pass then lifts that taint.
func reuse(s *situation) Decision {
	d := wait(s)
	d.Marks.Spent = s.approvals
	if !s.reuseIsForData() {
		d.Action, d.Event = Rebaseline, Event{Reason: ApprovalUsed, Text: TellsRebaselined}
		return d
	}
	d.Record = d.Record.After(usage.Accept)
	// On a reserved PV the approval completes a rescue, and a pause does not hold up
	// rescues.
	d.Record.PV.ReservedFor, d.Pausable = s.reservation(), s.reservation() == ""
	d.Event = Event{Reason: ApprovalUsed, Text: TellsReused}
	return d
}
