package decide

import (
	"cmp"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// A volume that cannot be reached is not probed. That is no sign of recovery, so its PV
// keeps the verdict that it had, unless the node shows a worse one.

// unreachableHealth is the health of a volume that is neither at its path nor missing.
func (s *situation) unreachableHealth() pvmeta.Health {
	switch last := pvmeta.HealthOf(s.PV); {
	case s.Volume.Failure != "":
		return pvmeta.Failed
	case last == pvmeta.Failed, last == pvmeta.Degraded:
		return last
	default:
		return pvmeta.Unknown
	}
}

func (s *situation) unreachable() bool {
	return s.PV != nil && s.Volume.Sight == Nothing && !s.missing()
}

func (s *situation) failedOutOfReach() bool {
	return s.unreachable() && s.unreachableHealth() == pvmeta.Failed
}

// needsReplacing leaves out the volumes for which a key or an approval is the next step.
func (s *situation) needsReplacing() bool {
	return s.failedOutOfReach() && !s.keyMissing() && !s.relinkLikely()
}

func (s *situation) whyOutOfReach() string { return cmp.Or(s.Volume.Failure, s.Volume.Problem) }
