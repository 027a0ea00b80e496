package retired

import (
	"slices"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// survey is one look at the disks of retired volumes. It keeps each answer that takes a walk
// over all volumes of a disk, since all of them ask. What it keeps of the ledger is outdated by a write.
type survey struct {
	with    *Options
	sites   map[discovery.HardwareKey]*site
	wholes  map[discovery.Region]ledger.Record
	layouts map[uuid.UUID][]ledger.Record
}

// site is what the retired volumes of the same disks and layout have in common.
type site struct {
	disks  []discovery.DiskID
	layout uuid.UUID
	drives []discovery.Volume
	// volumes and users name what else is on the drives, once searched is set.
	volumes, users []string
	searched       bool
}

func (r *Volumes) survey() *survey {
	return &survey{&r.with, map[discovery.HardwareKey]*site{}, map[discovery.Region]ledger.Record{}, map[uuid.UUID][]ledger.Record{}}
}

func (s *survey) siteOf(record ledger.Record) *site {
	key, disks := record.Identity.HardwareKey(), record.Identity.Hardware()
	known := s.sites[key]
	if known != nil && slices.Equal(known.disks, disks) && known.layout == record.Prepared.Layout {
		return known
	}
	s.sites[key] = &site{disks: disks, layout: record.Prepared.Layout, drives: s.with.View().Hardware.Drives(record.Identity)}
	return s.sites[key]
}

func (s *survey) drivesOf(record ledger.Record) []discovery.Volume { return s.siteOf(record).drives }

func (s *survey) othersBeside(record ledger.Record) (volumes, users []string) {
	at := s.siteOf(record)
	if !at.searched {
		at.volumes, at.users, at.searched = s.otherVolumesOn(record, at.drives), s.usersOf(at.drives), true
	}
	return at.volumes, at.users
}

func (s *survey) recordOfWhole(disk discovery.Identity) ledger.Record {
	if _, known := s.wholes[disk.Region]; !known {
		s.wholes[disk.Region] = s.with.Ledger.Lookup(disk)
	}
	return s.wholes[disk.Region]
}

func (s *survey) volumesOf(l layout.Layout) []ledger.Record {
	if _, known := s.layouts[l.ID]; !known {
		s.layouts[l.ID] = s.with.Ledger.VolumesOf(l)
	}
	return s.layouts[l.ID]
}
