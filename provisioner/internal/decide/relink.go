package decide

import (
	"fmt"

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

func (s *situation) mayBeKnown() bool {
	return s.Neighbours.Lookalike.PV != "" || s.Neighbours.Lookalike.Retired != ""
}

// noteLookalike treats a volume that may be a known one as exposed, so that existingData
// does not apply to it and it is read in full.
func (s *situation) noteLookalike() {
	if !s.Neighbours.Lookalike.Identity.IsZero() {
		s.note(usage.Exposed)
	}
}

func leaveToLookalike(s *situation) Decision {
	known := s.Neighbours.Lookalike
	d := idle(s).saying("", "Not offered: it may be the volume of the PV %s under new identifiers; if it is, make that PV's path lead to it and annotate that PV %s; if it is not, annotate it %s.",
		known.PV, marks.ApproveRelink, marks.ApproveRemoval)
	if known.PV == "" {
		d = d.saying("", "Not offered: it may be the retired volume %s under new identifiers; pull it, or take it back by annotating the Node %s=%[1]s.", known.Retired, marks.AnnUnretire)
	}
	d.Again = pollTick
	return d
}

// whyNoRelink says why approve-relink cannot apply, or "". Before the first look at
// the path it gives "", so that the approval waits and is not refused.
func (s *situation) whyNoRelink() string {
	target, own := s.Relink.Record, s.Record.Identity
	switch tenant := target.Tenant; {
	case s.Class == nil:
		return "its class is not in the configuration"
	case s.Volume.PathState == NotYetSeen:
		return ""
	case s.here():
		return "its path already leads to its own volume"
	case target.Identity.IsZero():
		return s.Volume.Problem + "; make its path lead to the volume first"
	case s.contradicted:
		return "the PV " + s.whyInDoubt() + ", so the approval may be an old one; give it again"
	case target.Identity.IsFilesystem() != own.IsFilesystem():
		return "of its own volume and the one at its path, one is a device and the other a mounted directory"
	case s.Volume.Presence == discovery.Present && !s.Volume.SameHardware:
		return "its own volume is still on the node; make its path lead to " + own.String() + " again"
	case s.outranked():
		return "it overlaps " + s.outrankedBy.String()
	case s.Relink.PV != "":
		return "the PV " + s.Relink.PV + " has that volume; delete one of the two"
	case s.Relink.Resembles != "":
		return "that volume looks like the lost one of the PV " + s.Relink.Resembles + "; relink or remove that PV first"
	case target.Retired != nil:
		return "that volume is retired; take it back first"
	case tenant.Name != "" && tenant.Name != s.Record.Tenant.Name:
		return "that volume holds the data of the claim " + tenant.Name
	// The ledger forgets the name of a volume's tenant once a claimed PV's path leads to
	// that volume, so only the UID is left to compare.
	case tenant.Name == "" && tenant.UID != "" && tenant.UID != s.Record.Tenant.UID && target.Usage.HoldsData():
		return "that volume may hold the data of another claim, whose UID is " + string(tenant.UID)
	default:
		return ""
	}
}

func (s *situation) relinkApproved() bool {
	return s.approves(marks.ApproveRelink) && s.Volume.PathState != NotYetSeen && !s.Wipe.Running && s.LedgerFault == ""
}

// relink leaves the marks to the next pass, which finds the volume at its path.
// That pass withdraws an intent to wipe, as the new record does not hold it.
func relink(s *situation) Decision {
	was := s.Record.Identity
	s.Record = s.Relink.Record.Continuing(s.Record)
	d := s.hold().saying("", "It is being tied to its volume's new identifiers.")
	d.Action, d.Marks.Spent = Relink, s.given()
	d.Event = Event{Reason: ApprovalUsed, OnClaim: s.bound(), Message: fmt.Sprintf("approve-relink: the PV stood for %s, and now stands for %s, which counts as used.", was, s.Record.Identity)}
	return d
}

// relinkLikely holds if the node has a volume that looks like the PV's own.
func (s *situation) relinkLikely() bool {
	target, own := s.Relink.Record.Identity, s.Record.Identity
	return !target.IsZero() && target.MayOverlap(own) && s.whyNoRelink() == ""
}

func (s *situation) describeLookalike(d Decision) Decision {
	state, otherwise := "Its", "if its own is gone for good, use "+string(marks.ApproveRemoval)
	if s.bound() {
		state, otherwise = "Bound, but its", "move the workload and delete the claim"
	}
	return d.saying(marks.NeedsRelinkApproval, "%s volume is not found as %s, and %s may be the same one under new identifiers; if it is, %s, or else %s.",
		state, s.Record.Identity, s.Relink.Record.Identity, s.command(marks.ApproveRelink), otherwise)
}
