package decide

import (
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// withheld holds where the class keeps Degraded disks from new claims. A PV that
// an admin has reserved for one claim, as a rescue does, stays open to it.
func (s *situation) withheld() bool {
	return s.here() && s.Verdict.State == health.Degraded && s.Class != nil && s.Class.DegradedDisks == config.Withhold &&
		(s.PV == nil || marks.ReservationOf(s.PV) == nil)
}

func (s *situation) describeWithheld(d Decision) Decision {
	return d.saying("", "Its disk is degraded (%s), and its class says degradedDisks: Withhold; it is offered again if that clears, or to wipe and retire it, %s.",
		s.evidence(), s.command(marks.ApproveRetire))
}
