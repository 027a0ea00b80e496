package reconcile

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// refresh says when a PV gets the latest numbers of its disks.
type refresh int

const (
	// ifOutdated keeps the numbers that the PV shows, unless there is other news of
	// the disk. An idle agent then writes nothing, though power-on hours go by.
	ifOutdated refresh = iota
	// alongTheWay is for a PV that is written anyway.
	alongTheWay
)

// showDisks describes the disks of a volume that is here, with their vitals.
func (s *step) showDisks(pv *corev1.PersistentVolume, when refresh) []marks.Disk {
	disks, before := s.view.DescribeDisks(s.place.Volume), marks.JSON[[]marks.Disk](pv, marks.AnnDisks)
	devices := s.place.Volume.Disks()
	for i := range disks {
		disk := &disks[i]
		shown := slices.IndexFunc(before, func(o marks.Disk) bool { return o.ID == disk.ID })
		if shown >= 0 {
			disk.Firmware, disk.Vitals = before[shown].Firmware, before[shown].Vitals
		}
		device := devices[slices.IndexFunc(devices, func(d *discovery.BlockDevice) bool { return d.Disk.Key() == disk.ID })]
		latest, ok := s.Health.Vitals(device.Disk)
		if !ok {
			continue
		}
		vitals := vitalsOf(latest)
		disk.Faulty = len(disks) > 1 && slices.ContainsFunc(vitals.Faults, func(f marks.Fault) bool {
			return f.Until.IsZero() && f.State == string(s.seen.Verdict.State)
		})
		// After a restart, a drive that sleeps or has died has told nothing yet.
		if len(vitals.Drives) == 0 {
			vitals.ReadAt, vitals.Drives = disk.Vitals.ReadAt, disk.Vitals.Drives
		}
		disk.Firmware = cmp.Or(latest.Firmware, disk.Firmware)
		if when == alongTheWay || vitals.Outdates(disk.Vitals, s.seen.Now) {
			disk.Vitals = vitals
		}
	}
	marks.SetJSON(pv, marks.AnnDisks, disks)
	return disks
}

// showAbsentMembers marks the disks that a stripe has lost.
func (s *step) showAbsentMembers(pv *corev1.PersistentVolume) {
	disks := marks.JSON[[]marks.Disk](pv, marks.AnnDisks)
	for i := range disks {
		disks[i].Faulty = len(disks) > 1 && s.memberAbsent(disks[i].ID)
	}
	marks.SetJSON(pv, marks.AnnDisks, disks)
}

func (s *step) memberAbsent(disk string) bool {
	return slices.ContainsFunc(s.seen.Prepared.Status.Absent, func(member discovery.Identity) bool {
		return slices.ContainsFunc(member.Hardware(), func(id discovery.DiskID) bool { return id.Key() == disk })
	})
}

func vitalsOf(v health.Vitals) marks.Vitals {
	vitals := marks.Vitals{ReadAt: v.ReadAt, WearsOut: v.WearsOut}
	for _, d := range v.Drives {
		if d.Member == "" {
			d.Model, d.Serial, d.Firmware = "", "", ""
		}
		vitals.Drives = append(vitals.Drives, marks.Drive(d))
	}
	fault := func(r health.Reason) marks.Fault {
		return marks.Fault{Code: string(r.Code), State: string(r.State), Text: discovery.Printable(r.Text)}
	}
	for _, ended := range v.Ended {
		f := fault(ended.Reason)
		f.Since, f.Until, f.Times = ended.Since, ended.Until, ended.Times
		vitals.Faults = append(vitals.Faults, f)
	}
	for _, standing := range v.Faults {
		f := fault(standing.Reason)
		f.Since = standing.Since
		vitals.Faults = append(vitals.Faults, f)
	}
	return vitals
}
