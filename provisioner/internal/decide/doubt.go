package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// This file asks package tenancy about the PV, and says what follows from a doubt.

func sightingOf(s *situation) tenancy.Sighting {
	return tenancy.Sighting{PV: s.PV, Lineage: s.lineage, ClaimLives: s.Claim == ClaimHolds, Watch: s.Watch, OtherDoor: s.behindAnotherDoor()}
}

func followPV(s *situation) {
	s.followed = tenancy.Follow(s.Record, sightingOf(s))
	s.Record = s.followed.Record
	s.Record.HeldData, s.Record.PV.Adoption = s.Record.HeldData || s.lineage.HeldData, s.adoption
}

// doubtOf is the ledger's, or the PV's own if no record is kept for it.
func doubtOf(s *situation) marks.Doubt {
	if s.keepsRecord() {
		return s.Record.PV.Doubt
	}
	return s.lineage.Doubt
}

func (s *situation) inDoubt() bool { return doubtOf(s).Set() }

// approvalsOutdated holds if the volume may have gained data since the PV's approvals were given.
func approvalsOutdated(s *situation) bool {
	return s.keepsRecord() && !tenancy.Current(s.Record, sightingOf(s))
}

// admissible holds for a Bound PV whose doubt an admin can end with approve-reuse. A claim
// that names another door than the data's would not get it.
func admissible(s *situation) bool {
	mayGetData := s.keepsRecord() && !s.behindAnotherDoor()
	return s.bound() && s.inDoubt() && mayGetData
}

func admissionApproved(s *situation) bool {
	return s.bound() && s.LedgerFault == "" && approves(s, marks.ApproveReuse)
}

func admit(s *situation) Decision {
	s.Record = tenancy.Admit(s.Record, sightingOf(s))
	d := idle(s).because(BoundWell)
	d.Marks.Spent, d.Event = s.approvals, Event{Reason: ApprovalUsed, Text: TellsAdmitted, OnClaim: true}
	return d
}

// nextLineage is what the PV should say of its place in the history. It repeats
// only what the ledger has been able to store.
func nextLineage(s *situation, record *ledger.Record) *marks.Lineage {
	lineage := marks.Lineage{Stamp: record.Stamp, Doubt: record.PV.Doubt, HeldData: record.HeldData, Residue: record.Residue(), OwesBurnIn: record.BurnIn.Owed}
	if s.PV == nil {
		return &lineage
	}
	if !s.keepsRecord() || s.LedgerFault != "" {
		return unchangedLineage(s)
	}
	if waitsForPause(s) {
		lineage.PausedBy = record.PV.PausedBy
	}
	// A new PV is not written just to add its UID, as that would race with the binder.
	unsigned := s.lineage.UID == "" && s.PV.Annotations[marks.AnnLineage] != ""
	justOffered := s.unbound() && announceIn(s) > 0
	if !unsigned || !justOffered {
		lineage.UID = s.PV.UID
	}
	return &lineage
}

// unchangedLineage adds only a doubt, and nothing to a PV that has no lineage.
func unchangedLineage(s *situation) *marks.Lineage {
	if s.PV.Annotations[marks.AnnLineage] == "" {
		return nil
	}
	lineage := s.lineage
	lineage.Doubt = doubtOf(s)
	return &lineage
}
