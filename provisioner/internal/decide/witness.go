package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// The PV and the ledger each tell a volume's history, and either can be restored from
// a backup. This file finds where they disagree.

// promptBinder is the longest that the binder takes to give a new PV its phase.
const promptBinder = 2 * time.Second

// compareWitnesses ties the record to the PV, and notes any dispute.
func (s *situation) compareWitnesses() {
	r := &s.Record
	linked, created := r.PV.UID == s.PV.UID, s.createdByLedger()
	var reason marks.DisputeReason
	switch {
	case linked || created:
		reason = s.disputeWithOwnPV()
	case !s.guardsRetired():
		reason = s.disputeWithStranger()
	}
	if !linked {
		r.PV = ledger.Link{Name: s.PV.Name, UID: s.PV.UID, Path: string(marks.PathOf(s.PV)), Stage: ledger.Live}
	} else if s.PV.DeletionTimestamp == nil {
		r.PV.Stage = ledger.Live
	}
	r.NewestPV, r.PV.Adoption = max(r.NewestPV, s.PV.CreationTimestamp.Unix()), s.adoption
	if r.PV.Dispute.Reason == "" || s.lineage.Generation > r.Generation {
		r.PV.Dispute = s.lineage.Dispute
	}
	if !s.recorded() {
		r.Generation = s.lineage.Generation
	}
	if !linked && !created {
		s.believeStranger()
	}
	if reason != "" {
		s.dispute(reason)
	}
}

// recorded reports whether the ledger had a record of the volume.
func (s *situation) recorded() bool { return s.stored.Stored() }

// createdByLedger reports whether this is the PV that the agent noted in the ledger
// just before creating it, and whose UID the ledger does not have yet.
func (s *situation) createdByLedger() bool {
	link := s.stored.PV
	return link.Stage == ledger.Creating && link.Name == s.PV.Name && s.labelled() && !s.copied() && s.lineage.Generation == s.stored.Generation
}

// guardsRetired holds for the PV that uninstall makes for a retired volume.
func (s *situation) guardsRetired() bool { return s.retired() && s.shown.Has(marks.RetiredDisk) }

func (s *situation) hasLineage() bool { return s.PV.Annotations[marks.AnnLineage] != "" }

func (s *situation) copied() bool { return s.lineage.UID != "" && s.lineage.UID != s.PV.UID }

// behind says that the PV has not heard of the volume's latest generation. It
// was restored, or the agent's write to it is still due.
func (s *situation) behind() bool { return s.lineage.Generation < s.stored.Generation }

// claim is the UID in the PV's claimRef, if it has one.
func (s *situation) claim() types.UID {
	if s.binding == marks.Unbound {
		return ""
	}
	return s.PV.Spec.ClaimRef.UID
}

func (s *situation) claimName() string {
	return s.PV.Spec.ClaimRef.Namespace + "/" + s.PV.Spec.ClaimRef.Name
}

// claimedOverTaint holds for a claimed PV that still has the marks of a taint.
func (s *situation) claimedOverTaint() bool {
	return s.claim() != "" && (s.PV.Annotations[marks.AnnTaints] != "" || marks.NamesTaint(s.PV.Spec.ClaimRef.Name))
}

func (s *situation) disputeWithOwnPV() marks.DisputeReason {
	known := s.stored
	newClaim := s.claim() != "" && s.claim() != known.PV.Claim
	switch {
	case s.copied():
		return marks.Copied
	case s.lineage.Generation > known.Generation:
		return marks.Unrecorded
	case newClaim && s.behind() && !known.Usage.Clean() && !known.Usage.Is(usage.Unconfirmed):
		return marks.Rewound
	case newClaim && s.claim() == known.Tenant.UID:
		return marks.Rewound // the ledger saw this claim leave
	case s.claim() != "" && !newClaim && s.PV.Status.Phase == corev1.VolumeBound && s.intent == nil && known.Usage.Is(usage.PartlyWiped):
		return marks.Rewound // the ledger saw its wipe begin
	case s.claimedOverTaint() && (newClaim || known.PV.Dispute.Reason == ""), newClaim && !known.PV.Claimed && !known.Usage.Bindable():
		return marks.ClaimedWhileTainted
	// A record from before generations were counted does not name its claim.
	case newClaim && known.Generation > 0 && (known.Usage.HoldsData() || known.Usage.Is(usage.Accepted)):
		return marks.ClaimReplaced
	case s.binding != marks.Unbound || !known.Usage.Bindable() || s.intent != nil:
		return ""
	case known.PV.ReservedFor != "" && known.PV.ReservedFor == marks.ReservedFor(s.PV):
		return ""
	case s.behind() && (known.Usage.Is(usage.Accepted) || marks.ShowsData(s.PV)):
		return marks.Rewound
	case !s.hasLineage() && s.shown.Has(marks.HoldsData):
		return marks.Unrecorded // with no generations to compare, the taint is believed
	default:
		return ""
	}
}

// disputeWithStranger judges a PV that the volume's record does not name.
func (s *situation) disputeWithStranger() marks.DisputeReason {
	known, created, claimed := s.stored, s.PV.CreationTimestamp.Unix(), s.claim() != ""
	switch {
	case s.copied(), claimed && s.PV.Status.Phase == corev1.VolumePending:
		return marks.Copied
	case created < known.NewestPV, s.behind() && (s.hasLineage() || created == known.NewestPV):
		return marks.Superseded
	case s.claimedOverTaint():
		return marks.ClaimedWhileTainted
	case s.labelled() && (s.recorded() || claimed && s.lineage.UID == ""):
		return marks.Unrecorded
	// From here on, a PV whose volume has a record was made by upstream while diskwarden
	// was uninstalled.
	case s.recorded() && claimed && (s.claim() == known.Tenant.UID || s.released() && s.phaseIsAsOldAsPV()):
		return marks.Copied
	case claimed && known.Tenant.Name != "":
		return marks.ClaimReplaced
	default:
		return ""
	}
}

// phaseIsAsOldAsPV reports whether the PV has had its present phase since it was
// created. It is also true if the API server gives no time for the phase.
func (s *situation) phaseIsAsOldAsPV() bool {
	return time.Unix(s.phaseSince(), 0).Sub(s.PV.CreationTimestamp.Time) <= promptBinder
}

// believeStranger takes in what a PV that is new to the ledger says of the
// volume. It never makes the volume look cleaner than the ledger has it.
func (s *situation) believeStranger() {
	r := &s.Record
	if r.Wipe, r.PV.AvailableSince = (ledger.Wipe{}), s.availableSince(); s.labelled() {
		r.PV.Version = s.PV.ResourceVersion
	}
	switch {
	case s.guardsRetired():
	case (s.intent != nil || s.PV.Annotations[marks.AnnPartlyWiped] != "") && !s.recorded():
		s.note(usage.WipeBegun)
	case marks.ShowsData(s.PV):
		s.note(usage.WasClaimed)
		r.PV.Claimed = marks.StateOf(s.PV).KeepsTenantData()
	case s.copied():
	case !s.labelled() || !s.recorded():
		s.note(usage.Unwatched)
	}
	s.note(usage.Offered)
	if !s.recorded() && r.PV.Claimed {
		r.Tenant.Name = marks.ReservedFor(s.PV)
	}
}

// dispute holds the volume until a claim is seen to have it, or an admin decides.
func (s *situation) dispute(reason marks.DisputeReason) {
	r, tenant := &s.Record, s.stored.Tenant
	s.contradicted = true
	dispute := marks.Dispute{Reason: reason}
	if claim := s.claim(); claim != "" {
		stillItsData := tenant.Name != "" && !tenant.Contested && s.stored.Usage.Is(usage.Used) && claim == tenant.UID
		anothersData := tenant.Name != "" && tenant.Name != s.claimName()
		if (reason == marks.Superseded || reason == marks.Rewound) && !stillItsData || reason == marks.Copied && anothersData || r.PV.Dispute.StaleClaim == claim {
			dispute.StaleClaim, dispute.Entitled = claim, s.entitled(reason)
		}
	}
	r.PV.Dispute, r.PV.Claimed = dispute, false
	// If the PV is ahead of the ledger, the volume may have had tenants that the ledger
	// missed, so the tenant's name is forgotten.
	if wentOn := s.lineage.Generation > s.stored.Generation || reason == marks.Unrecorded && s.hasLineage(); wentOn && s.claim() != tenant.UID {
		r.Tenant.Name = ""
	}
	// The other claim may really have had the volume, and then the data is not the tenant's alone.
	if s.claim() != "" && s.claim() != tenant.UID && !s.behindAnotherDoor() {
		if r.Tenant.Contested = tenant.UID != "" || tenant.Name != ""; reason == marks.ClaimReplaced && tenant.Name != s.claimName() {
			r.Tenant.Name = ""
		}
	}
	if s.note(usage.Contradicted); marks.ShowsData(s.PV) {
		s.note(usage.WasClaimed)
	}
	// Whatever was approved on the PV so far belongs to an earlier generation.
	r.Generation = max(r.Generation, s.lineage.Generation+1)
}

// entitled holds for a claim that the ledger has not seen, but whose name the data
// was meant for. A rescue that binds before the agent has written the PV looks so.
func (s *situation) entitled(reason marks.DisputeReason) bool {
	known := s.stored
	if earlier := s.Record.PV.Dispute; earlier.StaleClaim == s.claim() {
		return earlier.Entitled
	}
	if reason != marks.Rewound {
		return false
	}
	if known.Usage.Is(usage.Accepted) {
		return known.PV.ReservedFor == "" || known.PV.ReservedFor == s.claimName()
	}
	return known.Usage.Is(usage.Used) && known.Tenant.Name == s.claimName() && !known.Tenant.Contested
}

// settleDispute ends a dispute once the volume is known to be clean, or the claim
// itself confirms that it has the PV. The phase Bound is not enough, because applying
// a manifest over a PV changes its claimRef but not its phase.
func (s *situation) settleDispute() {
	dispute := &s.Record.PV.Dispute
	confirmed := s.PV.Status.Phase == corev1.VolumeBound && s.Claim == ClaimHolds && s.claim() != dispute.StaleClaim
	if s.bound() && s.claim() == dispute.StaleClaim && !s.behindAnotherDoor() {
		s.Record.Tenant.Name = "" // its pod may write over what the later claim left
	}
	if confirmed || s.Record.Usage.Clean() {
		*dispute = marks.Dispute{}
	}
}

func (s *situation) inDoubt() bool { return s.currentDispute().Reason != "" }

// currentDispute is the ledger's dispute, or the PV's own if no record is kept for it.
func (s *situation) currentDispute() marks.Dispute {
	if s.keepsRecord() {
		return s.Record.PV.Dispute
	}
	return s.lineage.Dispute
}

// outdatedApprovals says that the volume may have gained data since the PV's approvals
// were given. They stay valid after a release that starts a wipe at once anyway.
func (s *situation) outdatedApprovals() bool {
	switch {
	case !s.keepsRecord():
		return false
	case s.contradicted:
		return true
	case s.released() && !s.retained() && !s.releasedInDoubt() && !s.owedDelay() && !s.Pause.Set():
		return false
	default:
		return s.released() && marks.StateOf(s.PV).Unclaimed() || s.recorded() && s.stored.PV.UID == s.PV.UID && s.hasLineage() && s.lineage.Generation != s.Record.Generation
	}
}

// dated raises a new generation to the time in milliseconds. If both witnesses are restored,
// the history forks, and a mere count would give two branches the same number.
func (s *situation) dated(g marks.Generation) marks.Generation {
	if g <= s.stored.Generation || g == s.lineage.Generation {
		return g
	}
	return max(g, marks.Generation(s.Now.UnixMilli()))
}

// nextLineage is what the PV should say of its place in the history. It repeats
// only what the ledger has been able to store.
func (s *situation) nextLineage(record ledger.Record) *marks.Lineage {
	if s.PV == nil {
		return &marks.Lineage{Generation: record.Generation, HeldData: record.HeldData, Residue: record.Residue(), OwesBurnIn: record.BurnIn.Owed}
	}
	lineage := s.lineage
	lineage.Dispute = s.currentDispute()
	if s.keepsRecord() && s.LedgerFault == "" {
		lineage.Generation, lineage.PausedBy = record.Generation, marks.PauseHolders{}
		lineage.HeldData, lineage.Residue, lineage.OwesBurnIn = record.HeldData, record.Residue(), record.BurnIn.Owed
		if s.waitsForPause() {
			lineage.PausedBy = record.PV.PausedBy
		}
		// A new PV is not written just to add its UID, as that would race with the binder. The
		// UID goes in with the next write.
		if isNew := s.lineage.UID == "" && s.hasLineage() && s.binding == marks.Unbound && s.announceIn() > 0; !isNew {
			lineage.UID = s.PV.UID
		}
	} else if lineage == (marks.Lineage{}) && !s.hasLineage() {
		return nil
	}
	return &lineage
}

// whyInDoubt completes "The PV ...".
func (s *situation) whyInDoubt() string { return s.currentDispute().Reason.Explain() }

// claimIsStale holds for a claim that came back with its PV, over a later tenancy.
func (s *situation) claimIsStale() bool { return s.currentDispute().StaleClaim == s.claim() }

// owner is the claim whose data the volume holds, or "".
func (s *situation) owner() string { return s.Record.Tenant.Name }

// keptFor is the one claim that the volume's data is kept for, or "".
func (s *situation) keptFor() string { return s.Record.PV.ReservedFor }
