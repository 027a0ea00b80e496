package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// learn turns what was observed into events of the usage table, before any row is tried.
// What makes a volume less safe to offer comes first, and what may make it bindable last.
func learn(s *situation) {
	if !s.keepsRecord() {
		return
	}
	if s.PV != nil {
		followPV(s)
	}
	noteVolume(s)
	noteBurnIn(s)
	noteUnreadBytes(s)
	noteOtherUsers(s)
	noteLookalike(s)
	noteForgottenKey(s)
	if s.PV != nil {
		notePause(s)
		checkIntent(s)
		timeRelease(s)
		noteCopy(s)
	}
	noteAcceptedRoot(s)
	noteContent(s)
	noteAcceptance(s)
}

func (s *situation) note(event usage.Event) { s.Record = s.Record.After(event) }

func noteVolume(s *situation) {
	if !s.here() {
		return
	}
	r, v := &s.Record, &s.Volume
	r.Prepared, r.Identity = s.Prepared.Volume, v.Identity
	if v.Identity.IsFilesystem() {
		return
	}
	if r.Size != 0 && v.Size > r.Size {
		s.note(usage.Grown)
	}
	r.Size = v.Size
}

// noteOtherUsers records that a foreign PV or the host uses the volume. An InUse taint
// counts as such a use too, in case the ledger could not be written when the taint was set.
func noteOtherUsers(s *situation) {
	s.Record.Foreign = s.Neighbours.Foreign
	if s.foreign() && !s.bound() {
		s.note(usage.Exposed)
	}
	hostHasIt := s.inUse() || s.shown.Has(marks.InUse)
	if s.unbound() && hostHasIt {
		s.note(usage.UsedByHost)
	}
	// A volume that is held anyway gains data too, which a restored ledger must not hide.
	unclaimedPV := s.PV != nil && s.unbound()
	shared := unclaimedPV && (s.inUse() || s.foreign())
	if shared && !s.Record.Shared {
		s.Record = s.Record.NeedingStamp()
	}
	if shared || s.here() {
		s.Record.Shared = shared
	}
	if shared || hostHasIt {
		s.followed.OpenedByAdmin = false
	}
}

// noteAcceptance honours the ways of offering data on purpose that need no approval.
func noteAcceptance(s *situation) {
	if !s.unbound() {
		return
	}
	if s.PV != nil && s.intent == nil {
		s.followed.Record = s.Record
		s.Record = tenancy.HandOn(s.followed, sightingOf(s))
	}
	foundOnArrival := s.Record.Usage.Is(usage.Used) && s.Record.Usage.NeverOffered()
	if foundOnArrival && s.intent == nil && s.existingData() == config.Publish {
		s.note(usage.Accept)
	}
	if s.PV != nil {
		noteHeldUpRescue(s)
	}
}

// noteHeldUpRescue records a rescue that cannot be honoured, as after a restore or
// in mid-wipe, so that its reservation too ends with the volume's wipe.
func noteHeldUpRescue(s *situation) {
	wipedForClaim := s.intent != nil && s.intent.ClaimUID != ""
	forData := marks.StateOf(s.PV).KeepsTenantData() || wipedForClaim
	claim := marks.ReservedFor(s.PV)
	if claim != "" && forData && s.Record.Usage.HoldsData() {
		s.Record.PV.ReservedFor = claim
	}
}
