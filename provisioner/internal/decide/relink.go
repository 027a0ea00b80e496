package decide

import (
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// A firmware update, another controller or a cloned disk can give a volume new
// identifiers. Only an admin can say that it is the same one. Until then the old
// volume does not count as absent, and the other one gets no PV.

// Lookalike is a known volume that cannot be found, and that a new one may be.
type Lookalike struct {
	Identity discovery.Identity
	// PV names its PV, and Retired its record if it is retired.
	PV      string
	Retired ledger.ID
}

// RelinkTarget is the volume that approve-relink would tie the PV to.
type RelinkTarget struct {
	// Record has a zero Identity if there is no such volume.
	Record ledger.Record
	// PV names another PV that has it.
	PV string
	// Resembles names another PV whose lost volume it may be, if it does not look
	// like this PV's.
	Resembles string
}

func mayBeKnown(s *situation) bool {
	return s.Neighbours.Lookalike.PV != "" || s.Neighbours.Lookalike.Retired != ""
}

// noteLookalike treats a volume that may be a known one as exposed, so that existingData
// does not apply to it and it is read in full.
func noteLookalike(s *situation) {
	if !s.Neighbours.Lookalike.Identity.IsZero() {
		s.note(usage.Exposed)
	}
}

func leaveToLookalike(s *situation) Decision {
	d := idle(s).because(NoPVMayBeKnown)
	if s.Neighbours.Lookalike.PV == "" {
		d.Reason.Code = NoPVMayBeRetired
	}
	d.Again = pollTick
	return d
}

// relinking compares a PV's own volume with the one that approve-relink would tie it to.
type relinking struct {
	own    *ledger.Record
	target *RelinkTarget
	volume *Volume

	configured, contradicted, outranked bool
}

func relinkOf(s *situation) relinking {
	return relinking{
		own: &s.Record, target: &s.Relink, volume: &s.Volume,
		configured: s.Class != nil, contradicted: s.followed.Doubted, outranked: s.outranked(),
	}
}

// obstacle says why approve-relink cannot apply. Before the first look at the path
// there is none, so that the approval waits and is not refused.
func (r relinking) obstacle() Obstacle {
	target := &r.target.Record
	switch {
	case !r.configured:
		return NoClass
	case r.volume.PathState == NotYetSeen:
		return ""
	case r.volume.here():
		return AlreadyAtPath
	case target.Identity.IsZero():
		return NoTarget
	case r.contradicted:
		return ApprovalMayBeOld
	case target.Identity.IsFilesystem() != r.own.Identity.IsFilesystem():
		return TargetOfOtherKind
	case r.volume.Presence == discovery.Present && !r.volume.SameHardware:
		return OwnStillOnNode
	case r.outranked:
		return OverlapsBetterRight
	case r.target.PV != "":
		return TargetHasPV
	case r.target.Resembles != "":
		return TargetResemblesAnother
	case target.Retired != nil:
		return TargetRetired
	default:
		return r.otherTenant()
	}
}

// otherTenant is the obstacle if the target holds, or may hold, the data of another claim.
func (r relinking) otherTenant() Obstacle {
	theirs, ours := r.target.Record.Tenant, r.own.Tenant
	if theirs.Name != "" {
		if theirs.Name != ours.Name {
			return TargetHasTenant
		}
		return ""
	}
	// A record of format 2 may have kept only the UID.
	if theirs.UID != "" && theirs.UID != ours.UID && r.target.Record.Usage.HoldsData() {
		return TargetMayHaveTenant
	}
	return ""
}

// likely holds if the node has a volume that looks like the PV's own.
func (r relinking) likely() bool {
	target := r.target.Record.Identity
	return !target.IsZero() && target.MayOverlap(r.own.Identity) && r.obstacle() == ""
}

func relinkApproved(s *situation) bool {
	mustWait := s.Volume.PathState == NotYetSeen || s.Wipe.Running || s.LedgerFault != ""
	return !mustWait && approves(s, marks.ApproveRelink)
}

// relink leaves the marks to the next pass, which finds the volume at its path.
// That pass withdraws an intent to wipe, as the new record does not hold it.
func relink(s *situation) Decision {
	s.Record = s.Relink.Record.Continuing(s.Record)
	d := hold(s).because(BeingRelinked)
	d.Action, d.Marks.Spent = Relink, s.approvals
	d.Event = Event{Reason: ApprovalUsed, OnClaim: s.bound(), Text: TellsRelinked}
	return d
}
