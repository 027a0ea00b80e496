package decide

import (
	"cmp"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A volume that cannot be reached is not probed. That is no sign of recovery, so its PV
// keeps the verdict that it had, unless the node shows a worse one.

// unreachableHealth is the health of a volume that is neither at its path nor missing.
func (s *situation) unreachableHealth() marks.Health {
	switch last := marks.HealthOf(s.PV); {
	case s.Volume.Failure != "":
		return marks.Failed
	case last == marks.Failed, last == marks.Degraded:
		return last
	default:
		return marks.Unknown
	}
}

func (s *situation) unreachable() bool {
	return s.PV != nil && s.Volume.PathState == Nothing && !s.missing()
}

func (s *situation) failedOutOfReach() bool {
	return s.unreachable() && s.unreachableHealth() == marks.Failed
}

// needsReplacing leaves out the volumes for which a key or an approval is the next step.
func (s *situation) needsReplacing() bool {
	return s.failedOutOfReach() && !s.keyMissing() && !s.relinkLikely()
}

func (s *situation) whyOutOfReach() string { return cmp.Or(s.Volume.Failure, s.Volume.Problem) }
