package decide

import (
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file says what follows from the verdict on a volume's disk.

func isDegraded(s *situation) bool { return s.here() && s.Verdict.State == health.Degraded }

// isWithheld holds where the class keeps Degraded disks from new claims. A PV that
// an admin has reserved for one claim, as a rescue does, stays open to it.
func isWithheld(s *situation) bool {
	classWithholds := s.Class != nil && s.Class.DegradedDisks == config.Withhold
	return classWithholds && isDegraded(s) && s.reservation() == ""
}

func outOfReach(s *situation) bool { return s.PV != nil && presenceOf(s).unreachable() }

// healthOutOfReach is for a volume that cannot be reached, and so is not probed. That is no
// sign of recovery, so its PV keeps the verdict that it had, unless the node shows a worse one.
func healthOutOfReach(last marks.Health, failure string) marks.Health {
	switch {
	case failure != "":
		return marks.Failed
	case last == marks.Failed, last == marks.Degraded:
		return last
	default:
		return marks.Unknown
	}
}

func failedOutOfReach(s *situation) bool {
	return outOfReach(s) && healthOutOfReach(marks.HealthOf(s.PV), s.Volume.Failure) == marks.Failed
}

// needsReplacing leaves out the volumes for which a key or an approval is the next step.
func needsReplacing(s *situation) bool {
	return failedOutOfReach(s) && !s.keyMissing() && !relinkOf(s).likely()
}

func healthLabel(s *situation) string {
	switch {
	case presenceOf(s).missing():
		return string(health.Missing)
	case s.here() && s.Verdict.Probed:
		return string(s.Verdict.State)
	case outOfReach(s):
		return string(healthOutOfReach(marks.HealthOf(s.PV), s.Volume.Failure))
	case s.PV != nil && s.Class != nil && s.PV.Labels[marks.LabelHealth] != "":
		return s.PV.Labels[marks.LabelHealth] // until the first probe answers
	default:
		return string(health.Unknown)
	}
}
