package decide

import (
	"cmp"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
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

func (s *situation) retiresOnRelease() bool { return marks.RetiresOnRelease(s.PV) }

// signed is an approval that a person gave, with the approver's name from the PV.
func (s *situation) signed(cause marks.Cause) diskrecord.Approval {
	return diskrecord.Approval{Cause: cause, By: cmp.Or(s.PV.Annotations[marks.AnnApprovedBy], diskrecord.Unnamed)}
}

// authority says who or what ordered a wipe with that cause.
func (s *situation) authority(cause marks.Cause) diskrecord.Approval {
	switch {
	case cause == marks.CauseApproved || cause == marks.CauseRetire:
		return s.signed(cause)
	case s.retiresOnRelease():
		return s.signed(marks.CauseRetireOnRelease)
	default:
		return diskrecord.Approval{Cause: cause}
	}
}

// retireJoinsWipe holds when a volume is to be retired, and the wipe that is
// already ordered can serve for that. If that wipe is too weak, approve-retire
// replaces it at once. Under retire-on-release it runs to its end, and dropWeakProof
// then has it repeated.
func (s *situation) retireJoinsWipe() bool {
	if s.intent == nil || s.intent.Retire || s.burningIn() {
		return false
	}
	if s.Class == nil || !s.here() && !s.keyErasable() {
		return false
	}
	if !s.approves(marks.ApproveRetire) {
		return s.retiresOnRelease()
	}
	if s.Record.Wipe.Done() {
		return s.Record.Wipe.Proof.Thorough()
	}
	// A disk that can only be written is hours into the very wipe that retirement needs.
	settings, _ := s.Class.Cleaning()
	return s.strength().Thorough || s.Record.Wipe.Checkpoint.Writing() && settings.Proves()
}

// joinWipe keeps the intent's ID and its grounds, so the wipe keeps running, its
// checkpoint holds, and whatever would have voided it still does.
func joinWipe(s *situation) Decision {
	approval := s.signed(marks.CauseRetireOnRelease)
	if s.approves(marks.ApproveRetire) {
		approval.Cause = marks.CauseRetire
	}
	s.intent = new(s.intent.Retiring())
	d := s.describeWipe(s.hold())
	if s.Wipe.Running {
		d = carryOn(s)
	}
	d.Record.Wipe.Intent, d.Record.Wipe.Approval, d.Marks.Spent = *s.intent, approval, s.given()
	d.Event = Event{Reason: ApprovalUsed, Message: "The wipe that was already ordered now retires the volume."}
	return d
}

// dropWeakProof has a wipe done again if it began as an ordinary one, and has
// turned out too weak for the retirement that joined it.
func (s *situation) dropWeakProof() {
	wipe := &s.Record.Wipe
	if s.intent != nil && s.intent.Retire && wipe.Done() && !wipe.Proof.Thorough() {
		wipe.Proof = usage.Proof{}
	}
}

// departure is for a PV that ends now. A volume that is still on the node, and
// is not retired, only goes on to its next PV.
func (s *situation) departure(reason RemovalReason, retire bool) Departure {
	wiped := s.Record.Wipe.Done()
	d := Departure{Reason: diskrecord.DiskGone, Clean: wiped || s.binding == marks.Unbound && s.Record.Usage.Clean()}
	d.Clean = d.Clean && !s.outranked()
	switch {
	// A retirement that the ledger has recorded still counts if the fault has passed since,
	// or the intent has become void.
	case retire || s.retired() && s.Record.Retired.PVUID == s.PV.UID:
		d.Reason = diskrecord.Retired
	case reason != AbsenceConfirmed && !s.absent() && (!wiped || !s.keyless()):
		return Departure{}
	}
	switch {
	case wiped:
		d.Approval = s.Record.Wipe.Authority()
	case reason == NoWipeOwed:
		d.Approval.Cause = marks.CauseDeleted
	case s.approves(marks.ApproveRemoval):
		d.Approval = s.signed(marks.CauseRemoval)
	default:
		d.Approval.Cause = marks.CauseAbsent
	}
	return d
}

// afterRelease says what will become of a Bound volume on a failed disk.
func (s *situation) afterRelease() string {
	switch {
	case s.PV.Spec.PersistentVolumeReclaimPolicy != "Delete":
		return "its data is kept until a wipe is approved"
	case s.Verdict.Condemned || s.retiresOnRelease():
		return "it is wiped and retired"
	default:
		return "it is wiped, and offered again if the fault has passed by then"
	}
}

// afterWipe says what will become of a volume once its wipe is verified.
func (s *situation) afterWipe() string {
	next := "offered again"
	if s.Raw.Wanted {
		next = "prepared"
	}
	if s.cordoned() {
		next = "kept cordoned"
	}
	switch {
	case s.intent.Retire:
		return "retired"
	case s.failed():
		return "retired if its disk is still Failed, and otherwise " + next
	default:
		return next
	}
}
