package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// given lists the approvals on the PV, whatever their value.
func (s *situation) given() []marks.Approval {
	return slices.DeleteFunc(marks.Approvals(), func(a marks.Approval) bool {
		_, ok := s.PV.Annotations[string(a)]
		return !ok
	})
}

func (s *situation) hasApproval() bool { return len(s.given()) > 0 }

func (s *situation) approves(a marks.Approval) bool {
	return s.PV.Annotations[string(a)] == string(s.PV.UID) && s.refusal(a) == ""
}

func approved(a marks.Approval) func(*situation) bool {
	return func(s *situation) bool { return s.approves(a) }
}

func (s *situation) approvalRefused() bool {
	return slices.ContainsFunc(s.given(), func(a marks.Approval) bool { return s.refusal(a) != "" })
}

// refusals takes off every approval that cannot apply, so that it cannot fire
// later, and says why.
func (s *situation) refusals() ([]marks.Approval, Event) {
	var spent []marks.Approval
	var reasons []string
	for _, a := range s.given() {
		if why := s.refusal(a); why != "" {
			spent, reasons = append(spent, a), append(reasons, fmt.Sprintf("%s was refused and removed: %s.", a, why))
		}
	}
	return spent, Event{Warning: true, Reason: ApprovalRefused, Message: strings.Join(reasons, " ")}
}

// refusal is why an approval on the PV cannot apply, or "".
func (s *situation) refusal(a marks.Approval) string {
	switch {
	case s.PV.Annotations[string(a)] != string(s.PV.UID):
		return "its value must be this PV's UID, " + string(s.PV.UID)
	case !s.bound() && s.outdatedApprovals():
		return "the volume may have gained data since the approval was given; check it, and give the approval again"
	default:
		facts := s.approvalFacts()
		if a == marks.ApproveReuse && facts.Obstacle == s.Volume.Unwritable {
			facts.Obstacle = "" // read-only data may be offered on purpose
		}
		if a == marks.ApproveReuse && facts.Obstacle == "" && !s.here() {
			facts.Obstacle = s.Volume.Problem // a key can be destroyed without the disk, but an offer needs it
		}
		if a == marks.ApproveReuse && facts.Obstacle == "" && s.reuseIsForData() {
			facts.Obstacle = s.whyBeyondDoor()
		}
		return approval.Refusal(a, facts)
	}
}

func (s *situation) reuseIsForData() bool { return s.shown.ReuseIsForData(s.reservation() != "") }

func (s *situation) approvalFacts() approval.Facts {
	facts := approval.Facts{
		Given: marks.Given(s.PV), Shown: s.shown.Shown(), Obstacle: s.obstacle(), NoRelink: s.whyNoRelink(),
		Clean: s.binding == marks.Unbound && s.Record.Usage.Clean() && !s.failed() && !s.Raw.Wanted && !s.closed(),
	}
	if s.bound() {
		facts.BoundTo = s.claimName()
	}
	if s.intent != nil {
		facts.Wiping, facts.Retiring = s.intent.Cause, s.intent.Retire
	}
	// An approval may wait out the grace period of a disk that is gone.
	if !s.removable() && !s.absent() {
		facts.OnNode = s.here() || s.Volume.Presence == discovery.Present
		facts.NotGone = "the node's devices cannot be read, so the disk's absence cannot be told"
	}
	return facts
}

// obstacle is why the volume cannot be opened for a wipe now, or "".
func (s *situation) obstacle() string {
	switch {
	case s.Class == nil:
		return "its class is not in the configuration"
	case s.keyMissing() && !s.keyErasable():
		return "its key " + s.Prepared.KeyFile + " is missing"
	case !s.here() && !s.keyErasable():
		return s.Volume.Problem
	case s.inUse() && !s.overlayGivenUp():
		return s.user()
	case s.outranked():
		return "it overlaps " + s.outrankedBy.String()
	case s.foreign():
		return "the PV " + s.Neighbours.Foreign[0] + ", which diskwarden did not make, leads to the same volume (delete one of the two)"
	case s.protected.exists():
		return "it overlaps " + s.protected.String()
	case s.intent == nil && slices.Contains(s.Reverted.Keys, marks.AnnWiping):
		return "something keeps removing the annotation " + marks.AnnWiping + " from the PV"
	case s.jobUnfinished():
		return "the Job " + s.CleanupJob + " has not finished (wait for it, or delete it)"
	case s.keyErasable():
		return ""
	default:
		return s.Volume.Unwritable
	}
}
