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

// pending holds for a directory that the last scan still saw as used.
func (s Share) pending() bool { return s.Even > 0 && !s.Allotted }

// exhausted holds for a directory whose filesystem is promised to other PVs.
func (s Share) exhausted() bool { return s.Allotted && s.Bytes == 0 }

func awaitsShare(s *situation) bool {
	return s.Volume.Share.pending() && s.Record.Usage.Clean() && len(s.outwardTaints()) == 0
}

func awaitShare(s *situation) Decision {
	d := idle(s)
	if s.PV != nil {
		d = hold(s).because(AwaitsShare)
	}
	d.Rescan, d.Again = true, wipeTick
	return d
}

// shareToShow is the capacity that the PV is given now, or 0. That of a tainted PV
// is left as it is.
func shareToShow(s *situation, taints marks.Taints) int64 {
	share := s.Volume.Share
	switch {
	case s.PV == nil && share.Bytes == 0:
		return share.Even
	case s.PV == nil, cleanAndUnbound(s) && len(taints) == 0:
		return share.Bytes
	default:
		return 0
	}
}
