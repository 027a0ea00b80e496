package reconcile

import (
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// track tells the probes what to watch, and keeps the PV's clocks.
func (s *step) track() {
	s.trackHealth()
	pv := s.seen.PV
	if pv == nil {
		return
	}
	s.trackTopDirectory()
	s.timeAbsence(pv.UID, s.seen.Volume.Presence)
	s.notes.edit(pv.UID, func(n *notes) {
		now := phaseKeyOf(pv)
		if now != n.phase || n.phaseSince.IsZero() {
			n.phase, n.phaseSince = now, s.seen.Now
		}
	})
}

// trackTopDirectory has an offered directory checked again when it changes, so
// that the ledger has its owner and mode as the next claim will find them.
func (s *step) trackTopDirectory() {
	pv, changed := s.seen.PV, s.place.Volume.Changed
	offered := s.seen.Volume.PathState == decide.Here && marks.BindingOf(pv) == marks.Unbound && len(marks.TaintsOf(pv)) == 0
	if offered && s.seen.Record.Usage.Bindable() && !changed.Equal(s.notes.get(pv.UID).changed) {
		s.notes.edit(pv.UID, func(n *notes) { n.changed, n.sampled = changed, false })
		s.Schedule.EndCheck(s.path) // it began before the change
		s.seen.Content = decide.Content{}
	}
}

func (s *step) trackHealth() {
	o, key := &s.seen, string(s.path)
	switch {
	case o.Volume.PathState == decide.Here && o.Class != nil:
		use := health.Claimed
		// A Sanitize goes on in the drive while the agent restarts.
		resuming := !o.Record.Wipe.Began.IsZero() && !o.Record.Wipe.Done() && o.Wipe.Error == ""
		if o.Wipe.Running || resuming && !s.standsStill() {
			use = health.Wiping
		} else if o.PV != nil && marks.BindingOf(o.PV) == marks.Unbound && len(o.Volume.Holders) == 0 {
			use = health.Idle
		} else if o.PV == nil || marks.BindingOf(o.PV) != marks.Bound {
			use = health.Held
		}
		s.Health.Track(key, s.place.Volume, use)
	case len(s.PVs.At(s.path)) > 1: // the other PV may be the one that is here
	case o.PV == nil || o.Class == nil:
		s.Health.Forget(key)
	case o.Volume.PathState != decide.NotYetSeen:
		s.Health.Lost(key, s.identity)
	}
}
