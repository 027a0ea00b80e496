package decide

import "github.com/diskwarden/diskwarden/provisioner/internal/marks"

// Share is a directory's part of a filesystem that it shares. It is zero for a volume
// whose capacity is its size.
type Share struct {
	// Even is the filesystem's size over the number of its volumes.
	Even int64
	// Allotted says that the last scan took the volume for a free one, and gave it Bytes.
	Allotted bool
	Bytes    int64
	// UsedByOthers is how much of the filesystem is not the volumes' to use.
	UsedByOthers int64
}

// Differs reports whether a PV could look otherwise under the other share.
func (s Share) Differs(o Share) bool {
	s.UsedByOthers, o.UsedByOthers = 0, 0
	return s != o
}

// awaitsShare holds for a clean directory that the last scan still saw as used.
func (s *situation) awaitsShare() bool {
	return s.Volume.Share.Even > 0 && !s.Volume.Share.Allotted && s.Record.Usage.Clean() && len(s.outwardTaints()) == 0
}

func awaitShare(s *situation) Decision {
	d := idle(s)
	if s.PV != nil {
		d = s.hold().saying("", "Its share of its filesystem is being worked out.")
	}
	d.Rescan, d.Again = true, wipeTick
	return d
}

func (s *situation) noRoom() bool {
	return s.Volume.Share.Allotted && s.Volume.Share.Bytes == 0 && s.Record.Usage.Clean()
}

// shareToShow is the capacity that the PV is given now, or 0. That of a tainted PV
// is left as it is.
func (s *situation) shareToShow(taints marks.Taints) int64 {
	switch share := s.Volume.Share; {
	case s.PV == nil && share.Bytes == 0:
		return share.Even
	case s.PV == nil, s.binding == marks.Unbound && len(taints) == 0 && s.Record.Usage.Clean():
		return share.Bytes
	default:
		return 0
	}
}

func describeNoRoom(d Decision) Decision {
	return d.saying(marks.NeedsConfig, "Held, as its filesystem's free space is promised to other PVs; it is offered once there is room, "+
		"or give it a project quota, or give its class capacity: Whole.")
}
