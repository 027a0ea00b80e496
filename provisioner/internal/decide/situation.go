package decide

import (
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// situation is an Observation with its record brought up to date. Its methods are the
// questions that several topics ask. A topic's own rules are in that topic's file.
type situation struct {
	Observation
	pvFacts
	// stored is the record as it was observed.
	stored   ledger.Record
	adoption marks.Adoption
	// followed is what package tenancy made of the PV.
	followed tenancy.Outcome
	// outrankedBy has a better right to the bytes, and protected would lose
	// data to a wipe.
	outrankedBy, protected Rival
	intent                 *marks.Intent
	// void is why intent no longer holds.
	void Obstacle
	// checked says that a fresh content check has been taken into the record.
	checked bool
	// heldByPause says that the rest of the table would do what the pause forbids.
	heldByPause bool
}

// newSituation is the one place where the record is brought up to date, before any row is tried.
func newSituation(o *Observation, pv pvFacts) *situation {
	s := &situation{Observation: *o, pvFacts: pv, stored: o.Record, intent: pv.shownIntent}
	s.outrankedBy, s.protected = betterRight(o), protectedData(&o.Neighbours)
	if s.intent != nil {
		s.void = VolumeIsAnothers // unless learn finds otherwise
	}
	if o.PV != nil {
		s.adoption = pv.adopt(o.Record.PV, o.OlderNode, o.Volume.PathState)
	}
	learn(s)
	return s
}

// keepsRecord reports whether the ledger's record is this PV's to update. It is not if
// the volume is unknown, or another PV or entry has a better right to it.
func (s *situation) keepsRecord() bool { return !s.Record.Identity.IsZero() && !s.outranked() }

func (s *situation) here() bool          { return s.Volume.here() }
func (s *situation) retired() bool       { return s.Record.Retired != nil }
func (s *situation) outranked() bool     { return s.outrankedBy.exists() }
func (s *situation) foreign() bool       { return len(s.Neighbours.Foreign) > 0 }
func (s *situation) jobUnfinished() bool { return s.CleanupJob != "" }
func (s *situation) unsearched() bool    { return !s.Search.Done }
func (s *situation) failed() bool        { return s.here() && s.Verdict.State == health.Failed }
func (s *situation) cordoned() bool      { return cordonOf(s).Cordoned }

func (s *situation) inUse() bool {
	hasUser := len(s.Volume.Holders) > 0 || s.Content.Busy
	return s.here() && hasUser && !overlayYields(s)
}

func cordonOf(s *situation) ledger.Cordon {
	if s.PV == nil {
		return s.Record.Cordon
	}
	return ledger.CordonOf(s.PV)
}

// cleanAndUnbound holds for a volume that has no claim, and no claim's data.
func cleanAndUnbound(s *situation) bool { return s.unbound() && s.Record.Usage.Clean() }
