package reconcile

import (
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// track tells the probes what to watch, and keeps the PV's clocks.
func (s *step) track() {
	s.trackHealth()
	pv := s.seen.PV
	if pv == nil {
		return
	}
	s.timeAbsence(pv.UID, s.seen.Volume.Presence)
	s.notes.edit(pv.UID, func(n *notes) {
		if now := standingOf(pv); now != n.standing || n.standingSince.IsZero() {
			n.standing, n.standingSince = now, s.seen.Now
		}
	})
}

func (s *step) trackHealth() {
	o, key := &s.seen, string(s.path)
	switch {
	case o.Volume.Sight == decide.Here && o.Class != nil:
		use := health.Claimed
		// A Sanitize goes on in the drive while the agent restarts.
		resuming := !o.Record.Wipe.Began.IsZero() && !o.Record.Wipe.Done() && o.Wipe.Error == ""
		if o.Wipe.Running || resuming && !s.standsStill() {
			use = health.Wiping
		} else if o.PV != nil && pvmeta.BindingOf(o.PV) == pvmeta.Unbound && len(o.Volume.Holders) == 0 {
			use = health.Idle
		}
		s.Health.Track(key, s.place.Volume, use)
	case len(s.PVs.At(s.path)) > 1: // the other PV may be the one that is here
	case o.PV == nil || o.Class == nil:
		s.Health.Forget(key)
	case o.Volume.Sight != decide.NotYetSeen:
		s.Health.LostAs(key, s.identity)
	}
}
