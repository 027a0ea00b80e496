package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// given lists the approvals on the PV, whatever their value.
func (s *situation) given() []pvmeta.Approval {
	return slices.DeleteFunc(pvmeta.Approvals(), func(a pvmeta.Approval) bool {
		_, ok := s.PV.Annotations[string(a)]
		return !ok
	})
}

func (s *situation) hasApproval() bool { return len(s.given()) > 0 }

func (s *situation) approves(a pvmeta.Approval) bool {
	return s.PV.Annotations[string(a)] == string(s.PV.UID) && s.refusal(a) == ""
}

func approved(a pvmeta.Approval) func(*situation) bool {
	return func(s *situation) bool { return s.approves(a) }
}

func (s *situation) approvalRefused() bool {
	return slices.ContainsFunc(s.given(), func(a pvmeta.Approval) bool { return s.refusal(a) != "" })
}

// refusals takes off every approval that cannot apply, so that it cannot fire
// later, and says why.
func (s *situation) refusals() ([]pvmeta.Approval, Event) {
	var spent []pvmeta.Approval
	var reasons []string
	for _, a := range s.given() {
		if why := s.refusal(a); why != "" {
			spent, reasons = append(spent, a), append(reasons, fmt.Sprintf("%s was refused and removed: %s.", a, why))
		}
	}
	return spent, Event{Warning: true, Reason: ApprovalRefused, Message: strings.Join(reasons, " ")}
}

// refusal is why an approval on the PV cannot apply, or "".
func (s *situation) refusal(a pvmeta.Approval) string {
	switch {
	case s.PV.Annotations[string(a)] != string(s.PV.UID):
		return "its value must be this PV's UID, " + string(s.PV.UID)
	case !s.bound() && s.outdatedApprovals():
		return "the volume may have gained data since the approval was given; check it, and give the approval again"
	default:
		standing := s.standing()
		if a == pvmeta.ApproveReuse && standing.Obstacle == s.Volume.Unwritable {
			standing.Obstacle = "" // read-only data may be offered on purpose
		}
		if a == pvmeta.ApproveReuse && standing.Obstacle == "" && !s.here() {
			standing.Obstacle = s.Volume.Problem // a key can be destroyed without the disk, but an offer needs it
		}
		if a == pvmeta.ApproveReuse && standing.Obstacle == "" && s.reuseIsForData() {
			standing.Obstacle = s.whyBeyondDoor()
		}
		return a.Refusal(standing)
	}
}

func (s *situation) reuseIsForData() bool { return s.shown.ReuseIsForData(s.reservation() != "") }

func (s *situation) standing() pvmeta.Standing {
	standing := pvmeta.Standing{
		Given: pvmeta.Given(s.PV), Shown: s.shown.Shown(), Obstacle: s.obstacle(), NoRelink: s.whyNoRelink(),
		Clean: s.binding == pvmeta.Unbound && s.Record.Usage.Clean() && !s.failed() && !s.Raw.Wanted && !s.closed(),
	}
	if s.bound() {
		standing.BoundTo = s.claimName()
	}
	if s.intent != nil {
		standing.Wiping, standing.Retiring = s.intent.Cause, s.intent.Retire
	}
	// An approval may wait out the grace period of a disk that is gone.
	if !s.removable() && !s.absent() {
		standing.OnNode = s.here() || s.Volume.Presence == discovery.Present
		standing.NotGone = "the node's devices cannot be read, so the disk's absence cannot be told"
	}
	return standing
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
	case s.intent == nil && slices.Contains(s.Reverted.Keys, pvmeta.AnnWiping):
		return "something keeps removing the annotation " + pvmeta.AnnWiping + " from the PV"
	case s.jobUnfinished():
		return "the Job " + s.CleanupJob + " has not finished (wait for it, or delete it)"
	case s.keyErasable():
		return ""
	default:
		return s.Volume.Unwritable
	}
}
