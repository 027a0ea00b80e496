package decide

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// learn turns what was observed into events of the usage table, before any row is
// tried. Events that make a volume less safe to offer come first, and those that may
// make it bindable come last.
func (s *situation) learn() {
	if !s.keepsRecord() {
		return
	}
	if s.PV != nil {
		s.Record.HeldData = s.Record.HeldData || s.lineage.HeldData
		s.compareWitnesses()
		s.noteClaims()
	}
	s.noteVolume()
	s.noteBurnIn()
	s.noteUnreadBytes()
	s.noteOtherUsers()
	s.noteLookalike()
	s.noteForgottenKey()
	if s.PV != nil {
		s.notePause()
		s.checkIntent()
		s.timeRelease()
	}
	s.noteAcceptedRoot()
	s.noteContent()
	s.noteAcceptance()
	if s.PV != nil {
		s.noteHeldUpRescue()
		s.settleDispute()
	}
}

func (s *situation) note(event usage.Event) { s.Record = s.Record.After(event) }

func (s *situation) noteClaims() {
	r, claim := &s.Record, s.claim()
	switch s.binding {
	case marks.Bound:
		s.note(usage.Claimed)
		r.PV.Stage = ledger.Live
	case marks.Released:
		s.note(usage.WasClaimed)
	case marks.Unbound:
		s.noteUnseenClaims()
	}
	if claim != "" {
		if claim != r.PV.Claim {
			r.Generation = max(r.Generation, s.stored.Generation+1)
		}
		if s.settleDispute(); !s.inDoubt() && !s.behindAnotherDoor() {
			r.Tenant = ledger.Tenant{UID: claim, Name: s.claimName(), Door: s.door()}
		}
		if s.bound() && !s.inDoubt() {
			r.Retired = nil
		}
		r.PV.Claimed, r.PV.ReservedFor = true, ""
	} else if len(s.shown) > 0 || s.behind() {
		// A PV that is tainted, or that is a version from before its claim, does not count as
		// re-opened by an admin.
		r.PV.Claimed = false
	}
	r.PV.Claim = claim
}

// noteUnseenClaims needs proof that no claim has had an unbound PV, since it
// can be bound, released and re-opened while the agent is down.
func (s *situation) noteUnseenClaims() {
	r, since := &s.Record, s.availableSince()
	_, wasBound := s.PV.Annotations[marks.AnnBoundByBinder]
	switch {
	case s.PV.Status.Phase == corev1.VolumePending:
	case s.PV.Status.Phase != corev1.VolumeAvailable, r.PV.Claim != "", r.PV.AvailableSince != 0 && since != r.PV.AvailableSince:
		if r.PV.Claim == "" && s.PV.Status.Phase == corev1.VolumeAvailable {
			r.Tenant.Name = ""
		}
		s.note(usage.WasClaimed)
		r.PV.Claimed, r.PV.AvailableSince, r.PV.Version = !s.contradicted, since, s.PV.ResourceVersion
	case r.PV.AvailableSince != 0:
	case since != 0 && wasBound && r.Usage.Clean():
		s.note(usage.Unwatched)
		r.PV.AvailableSince = since
	case since != 0 && s.phaseIsAsOldAsPV():
		r.PV.AvailableSince = since
	default:
		s.noteVersion()
	}
}

// noteVersion is for a PV whose phase time cannot prove that it had no claim. The
// proof is then that the agent has seen every version of it since the one in the
// ledger.
func (s *situation) noteVersion() {
	link, version, run := &s.Record.PV, s.PV.ResourceVersion, s.Run
	lagging := run.To == "" || marks.Before(run.To, version)
	switch {
	case link.Version == version:
	case link.Version == "" && !s.Record.Usage.Clean(): // there is no proof to lose
		if !s.labelled() {
			return
		}
	case marks.Before(version, link.Version), !run.Covers(link.Version), lagging && !s.labelled():
		s.note(usage.Unwatched)
	case lagging:
		return // the watch has yet to bring the versions in between
	}
	link.AvailableSince, link.Version = s.availableSince(), version
}

func (s *situation) noteVolume() {
	if !s.here() {
		return
	}
	r, v := &s.Record, s.Volume
	r.Prepared = s.Prepared.Volume
	if r.Identity = v.Identity; !v.Identity.IsFilesystem() {
		if r.Size != 0 && v.Size > r.Size {
			s.note(usage.Grown)
		}
		r.Size = v.Size
	}
}

// noteOtherUsers records that a foreign PV or the host uses the volume. An InUse taint
// counts as such a use too, in case the ledger could not be written when the taint was
// set.
func (s *situation) noteOtherUsers() {
	r := &s.Record
	if r.Foreign = s.Neighbours.Foreign; len(r.Foreign) > 0 && !s.bound() {
		s.note(usage.Exposed)
	}
	if s.binding == marks.Unbound && (s.inUse() || s.shown.Has(marks.InUse)) {
		s.note(usage.UsedByHost)
		r.PV.Claimed = false
	}
	// A volume that is held anyway gains data too. Without a new generation, a restored
	// ledger that has it as clean would agree with the PV.
	if s.PV != nil && s.binding == marks.Unbound && (s.inUse() || s.foreign()) && !s.toldOfUser() {
		r.Generation = max(r.Generation, s.stored.Generation+1)
	}
}

// toldOfUser holds once the PV shows the taint InUse, or the write that adds it is due. Under a
// graver taint only the annotation can show it, and something may keep reverting that.
func (s *situation) toldOfUser() bool {
	cannotShow := s.shown.With(marks.InUse).Shown() != marks.InUse && slices.Contains(s.Reverted.Keys, marks.AnnTaints)
	return s.shown.Has(marks.InUse) || s.behind() || cannotShow
}

// noteAcceptance honours the ways of offering data on purpose that need no
// approval: re-opening a PV, reserving it, and existingData: Publish.
func (s *situation) noteAcceptance() {
	r, reservation := &s.Record, ""
	if s.binding != marks.Unbound || s.intent != nil {
		return
	}
	if s.PV != nil {
		reservation = marks.ReservedFor(s.PV)
	}
	// Data that was accepted for one claim counts as used again once that reservation
	// changes. This applies to a tainted PV too, since lifting the taint would otherwise
	// open the data to any claim.
	if r.PV.ReservedFor != "" && r.PV.ReservedFor != s.reservation() {
		if r.PV.ReservedFor = ""; r.Usage.Is(usage.Accepted) {
			s.note(usage.WasClaimed)
		}
	}
	switch {
	case !r.Usage.Is(usage.Used):
	case s.reservedForTenant(reservation), s.PV != nil && r.PV.Claimed && marks.ReopenedOnPurpose(s.PV):
		s.note(usage.Accept)
		// No new generation is needed if any claim may have the data, or if this reservation
		// was honoured before and the binder has yet to change the phase.
		if r.PV.ReservedFor = reservation; (reservation == "" || s.awaitsBinder(reservation)) && !s.contradicted && s.recorded() {
			r.Generation = s.stored.Generation
		}
	case r.Usage.NeverOffered() && s.existingData() == config.Publish:
		s.note(usage.Accept)
	}
}

// reservedForTenant lets a claim have its own data back, even if the PV and the ledger disagree.
// If another claim may have written since, a reservation that a restore brought back does not
// count, because whoever made it could not know of that claim.
func (s *situation) reservedForTenant(reservation string) bool {
	tenant := s.Record.Tenant
	return reservation != "" && reservation == tenant.Name && (!tenant.Contested || !s.behind())
}

// awaitsBinder does not hold beside an approval. This may be a second rescue for the same
// name, and the approval may then be older than the data.
func (s *situation) awaitsBinder(reservation string) bool {
	return s.stored.Usage.Is(usage.Accepted) && s.stored.PV.ReservedFor == reservation && s.PV.Status.Phase != corev1.VolumeAvailable && !s.hasApproval()
}

// noteHeldUpRescue records a rescue that cannot be honoured, as after a restore or
// in mid-wipe, so that its reservation too ends with the volume's wipe.
func (s *situation) noteHeldUpRescue() {
	forData := marks.StateOf(s.PV).KeepsTenantData() || s.intent != nil && s.intent.ClaimUID != ""
	if claim := marks.ReservedFor(s.PV); claim != "" && forData && s.Record.Usage.HoldsData() {
		s.Record.PV.ReservedFor = claim
	}
}
