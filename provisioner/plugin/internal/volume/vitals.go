package volume

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// vitalsOf gives nil for a disk of which the agent has told nothing.
func vitalsOf(stored marks.Vitals) *marks.Vitals {
	if len(stored.Drives) == 0 && len(stored.Faults) == 0 && stored.WearsOut.IsZero() {
		return nil
	}
	v := marks.Vitals{ReadAt: stored.ReadAt, WearsOut: stored.WearsOut}
	for _, d := range stored.Drives {
		counters := d.Counters
		d.Member, d.Model, d.Serial, d.Firmware, d.Counters = text(d.Member), text(d.Model), text(d.Serial), text(d.Firmware), make(map[string]int64, len(counters))
		for kind, count := range counters {
			d.Counters[text(kind)] = count
		}
		v.Drives = append(v.Drives, d)
	}
	for _, f := range stored.Faults {
		f.Code, f.State, f.Text = text(f.Code), text(f.State), text(f.Text)
		v.Faults = append(v.Faults, f)
	}
	return &v
}

// Standing gives the disk's faults that have not ended.
func (d Disk) Standing() []marks.Fault {
	if d.Vitals == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(d.Vitals.Faults), func(f marks.Fault) bool { return !f.Stands() })
}

// ShareVitals gives each volume's disks the vitals of the first that has any. A
// Node's list of retired volumes holds them once for each disk.
func ShareVitals(retired []Volume) {
	first := map[string]*marks.Vitals{}
	for _, v := range retired {
		for i, d := range v.Disks {
			if first[d.ID] == nil {
				first[d.ID] = d.Vitals
			}
			v.Disks[i].Vitals = first[d.ID]
		}
	}
}
