package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Departure says that a volume leaves service with its PV, and so is owed a
// DiskRecord. The zero Departure is that of a volume that stays.
type Departure struct {
	Reason diskrecord.Reason
	// Clean says that no tenant's data leaves with it.
	Clean    bool
	Approval diskrecord.Approval
}

// DataLeftUnwiped goes with a DiskRecord whose outcome is Unwiped.
const DataLeftUnwiped EventReason = diskrecord.ReasonLeftUnwiped

// retireJoinsWipe holds when a volume is to be retired, and the wipe that is
// already ordered can serve for that. If that wipe is too weak, approve-retire
// replaces it at once. Under retire-on-release it runs to its end, and dropWeakProof
// then has it repeated.
func retireJoinsWipe(s *situation) bool {
	switch {
	case s.intent == nil || s.intent.Retire || isBurnIn(s.intent):
		return false
	case s.Class == nil || !withinReachOfWipe(s):
		return false
	case !approves(s, marks.ApproveRetire):
		return s.retiresOnRelease()
	case s.Record.Wipe.Done():
		return s.Record.Wipe.Proof.Thorough()
	}
	// A disk that can only be written is hours into the very wipe that retirement needs.
	settings, _ := s.Class.Cleaning()
	alreadyOverwriting := s.Record.Wipe.Checkpoint.Writing() && settings.Proves()
	return strengthOf(s).Thorough || alreadyOverwriting
}

// joinWipe keeps the intent's ID and its grounds, so the wipe keeps running, its
// checkpoint holds, and whatever would have voided it still does.
func joinWipe(s *situation) Decision {
	signed := s.signed(marks.CauseRetireOnRelease)
	if approves(s, marks.ApproveRetire) {
		signed.Cause = marks.CauseRetire
	}
	s.intent = new(s.intent.Retiring())
	d := hold(s).with(wipeReason(s))
	if s.Wipe.Running {
		d = carryOn(s)
	}
	d.Record.Wipe.Intent, d.Record.Wipe.Approval, d.Marks.Spent = *s.intent, signed, s.approvals
	d.Event = Event{Reason: ApprovalUsed, Text: TellsRetirementJoined}
	return d
}

// dropWeakProof has a wipe done again if it began as an ordinary one, and has
// turned out too weak for the retirement that joined it.
func dropWeakProof(wipe *ledger.Wipe, intent *marks.Intent) {
	retiring := intent != nil && intent.Retire
	if retiring && wipe.Done() && !wipe.Proof.Thorough() {
		wipe.Proof = usage.Proof{}
	}
}

// departureOf is for a PV that ends now. A volume that is still on the node, and
// is not retired, only goes on to its next PV.
func departureOf(s *situation, reason RemovalReason, retire bool) Departure {
	wiped := s.Record.Wipe.Done()
	// A retirement that the ledger has recorded still counts if the fault has passed since,
	// or the intent has become void.
	retiredEarlier := s.retired() && s.Record.Retired.PVUID == s.PV.UID
	leftWithoutKey := wiped && keyOf(s).destroyed()
	var d Departure
	switch {
	case retire, retiredEarlier:
		d.Reason = diskrecord.Retired
	case reason == AbsenceConfirmed, presenceOf(s).absent(), leftWithoutKey:
		d.Reason = diskrecord.DiskGone
	default:
		return Departure{}
	}
	d.Clean = (wiped || cleanAndUnbound(s)) && !s.outranked()
	switch {
	case wiped:
		d.Approval = s.Record.Wipe.Authority()
	case reason == NoWipeOwed:
		d.Approval.Cause = marks.CauseDeleted
	case approves(s, marks.ApproveRemoval):
		d.Approval = s.signed(marks.CauseRemoval)
	default:
		d.Approval.Cause = marks.CauseAbsent
	}
	return d
}
