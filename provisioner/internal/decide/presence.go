package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

func (v *Volume) here() bool { return v.PathState == Here }

// pathObstacle is for a volume that is not at its path. It is empty while no problem is known.
func (v *Volume) pathObstacle() Obstacle {
	if v.Problem == "" {
		return ""
	}
	return NotAtPath
}

// presence tells whether a volume that is not at its path has left the node.
type presence struct {
	volume   *Volume
	identity *discovery.Identity
	// blankLayout says that the disks of its layout have come back blank.
	blankLayout bool
	now         time.Time
	grace       time.Duration
}

func presenceOf(s *situation) presence {
	return presence{
		volume: &s.Volume, identity: &s.Record.Identity, blankLayout: s.Prepared.Status.Condition == layout.Blank,
		now: s.Now, grace: s.AbsenceGrace,
	}
}

func (p presence) absent() bool { return !p.volume.here() && p.volume.Presence == discovery.Absent }

// graceLeft is how much longer an absence must last to be confirmed.
func (p presence) graceLeft() time.Duration { return p.volume.AbsentSince.Add(p.grace).Sub(p.now) }

// removable reports whether the volume is gone as far as the node can tell, so that
// approve-removal can apply.
func (p presence) removable() bool {
	v := p.volume
	switch {
	case v.here():
		return false
	case p.identity.IsZero():
		return true
	case p.absent():
		return p.graceLeft() <= 0 || v.PathState == Other
	case v.Presence == discovery.Reshaped, v.Presence == discovery.Doubtful:
		return true
	default:
		return v.Reformatted || v.SameHardware
	}
}

// madeAnew holds where another filesystem has taken the volume's place, as after
// each boot of a node that formats its disks or uses tmpfs, and where the disks
// of a layout have come back blank.
func (p presence) madeAnew() bool {
	switch {
	case p.blankLayout:
		return true
	case p.volume.PathState != Other:
		return false
	case p.volume.Reformatted:
		return true
	default:
		return p.volume.Presence == discovery.Doubtful && len(p.identity.Hardware()) == 0
	}
}

func (p presence) missing() bool {
	switch p.volume.PathState {
	case Other:
		return true
	case Nothing:
		return p.absent() || p.volume.Reformatted || p.madeAnew()
	default:
		return false
	}
}

// unreachable holds for a volume that is neither at its path nor missing.
func (p presence) unreachable() bool { return p.volume.PathState == Nothing && !p.missing() }
