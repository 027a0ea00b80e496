package retired

import (
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// judge says whether a retired volume's disks are safe to pull, and if not, what is left on them.
func (s *survey) judge(record ledger.Record) marks.Retired {
	entry, drives := *record.Retired, s.drivesOf(record)
	volumes, users := s.othersBeside(record)
	entry.SharedWith, entry.InUse = slices.Concat(volumes, users), len(users) > 0
	if s.covers(record, entry.Disks, drives) {
		entry.SafeToPull = len(entry.SharedWith) == 0
		return entry
	}
	entry.SafeToPull, entry.SharedWith = false, append(entry.SharedWith, s.unsanitized(record, drives))
	for _, drive := range drives {
		if len(volumes) == 0 && !s.sanitized(drive.Identity, record) {
			entry.ToErase = append(entry.ToErase, drive.Disks()[0].Disk.Key())
		}
	}
	return entry
}

// unsanitized names the likeliest part of a volume's disks that its wipe has not sanitized.
func (s *survey) unsanitized(record ledger.Record, drives []discovery.Volume) string {
	written := slices.ContainsFunc(drives, func(d discovery.Volume) bool { return s.recordOfWhole(d.Identity).Sealed.Left })
	switch {
	case record.Identity.IsFilesystem() && !written:
		return "what a filesystem keeps outside its files, as in its journal"
	case written, !record.Usage.Clean():
		return "data that may have been written since its wipe"
	case record.Retired.Remains != "":
		return "copies that its wipe may not have reached (" + record.Retired.Remains + ")"
	case !record.Sanitized:
		return "blocks that its wipe may only have unmapped"
	default:
		return "space outside this volume that no wipe has covered"
	}
}

// maxNamed keeps the Node's annotation small.
const maxNamed = 5

func fewOf(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxNamed)]
}

// usersOf leaves out the disks of a layout, which the agent itself holds.
func (s *survey) usersOf(drives []discovery.Volume) (users []string) {
	for _, drive := range drives {
		l := s.with.View().LayoutOn(drive.Identity)
		if l == nil || l.Condition == layout.Foreign {
			for _, holder := range drive.Holders {
				users = append(users, "something in use: "+holder.String())
			}
		}
	}
	return fewOf(users)
}

// otherVolumesOn names what has to be retired too, or must stay, before the drives may be erased or pulled.
func (s *survey) otherVolumesOn(record ledger.Record, drives []discovery.Volume) []string {
	var users []string
	live := func(id discovery.Identity) bool {
		onDrive := schedule.ShareDisk(id, record.Identity) || slices.ContainsFunc(drives, func(d discovery.Volume) bool { return schedule.ShareDisk(id, d.Identity) })
		if !onDrive {
			return false
		}
		other := s.with.Ledger.Lookup(id)
		return other.Retired == nil || hasPV(other) && !other.ToErase
	}
	for _, pv := range s.with.PVs.All() {
		if live(pv.Identity) {
			users = append(users, "the PV "+pv.PV.Name)
		}
	}
	v := s.with.View()
	for path, place := range v.Places {
		switch id := place.Volume.Identity; {
		case len(s.with.PVs.At(path)) > 0:
		case place.Usable() && live(id) && !s.coveredByRetired(id):
			users = append(users, "the entry "+string(path))
		case !place.Usable() && s.closedWithData(place.Prepared, record):
			users = append(users, "the closed volume "+string(path))
		}
	}
	for _, drive := range drives {
		for _, name := range s.with.Foreign.At(v, "", drive.Identity) {
			users = append(users, "the PV "+name+", which diskwarden did not make")
		}
		if v.Hardware.HoldsSystem(drive.Device) {
			users = append(users, "the node's own files")
		}
	}
	return fewOf(users)
}

// closedWithData holds for a closed volume of the record's layout that is in service, and may hold data.
func (s *survey) closedWithData(p nodeview.Prepared, record ledger.Record) bool {
	if p.IsZero() || p.Layout != record.Prepared.Layout {
		return false
	}
	other := s.volumesOf(p.Status.Layout)[p.Number-1]
	return other.Retired == nil && !other.Usage.Clean() && p.Key() != layout.KeyDestroyed
}

func (s *survey) coveredByRetired(id discovery.Identity) bool {
	return slices.ContainsFunc(s.with.Ledger.Overlapping(id), func(record ledger.Record) bool { return record.Retired != nil })
}

// sanitized reports whether verified wipes have sanitized all of a whole disk, and nothing has
// written to it since. own is the record that is leaving; every other counts only once it is retired.
func (s *survey) sanitized(disk discovery.Identity, own ledger.Record) bool {
	done := func(record ledger.Record) bool {
		if record.ID == own.ID {
			return own.Wiped().Sanitized
		}
		return record.Retired != nil && record.Wiped().Sanitized
	}
	whole, l := s.recordOfWhole(disk), s.with.View().LayoutOn(disk)
	switch {
	case whole.Sealed.Left:
		return false
	case l == nil:
		return done(whole)
	}
	// What lies between a layout's volumes was blank when it was built, and no tenant can reach it.
	for i, record := range s.volumesOf(l.Layout) {
		keyless := l.Pristine && l.Encrypt && s.with.Keys.Key(l.Volumes()[i]) == layout.KeyDestroyed
		if !done(record) && !keyless {
			return false
		}
	}
	return slices.ContainsFunc(l.Members, disk.Matches)
}

// CoversDisks reports whether all that would leave with a volume's disks is sanitized.
func (r *Volumes) CoversDisks(own ledger.Record, disks []marks.Disk) bool {
	s := r.survey()
	return s.covers(own, disks, s.drivesOf(own))
}

func (s *survey) covers(own ledger.Record, disks []marks.Disk, drives []discovery.Volume) bool {
	var wholes []discovery.Identity
	for _, drive := range drives {
		wholes = append(wholes, drive.Identity)
	}
	for _, disk := range own.Identity.Hardware() {
		whole := discovery.Identity{Region: discovery.Region{Disk: disk}}
		if slices.ContainsFunc(wholes, whole.Overlaps) {
			continue
		}
		// Nothing is known of the other namespaces of a drive that has left.
		if slices.ContainsFunc(disks, func(d marks.Disk) bool { return d.ID == disk.Key() && d.OtherNamespaces > 0 }) {
			return false
		}
		wholes = append(wholes, whole)
	}
	return len(wholes) > 0 && !slices.ContainsFunc(wholes, func(whole discovery.Identity) bool { return !s.sanitized(whole, own) })
}
