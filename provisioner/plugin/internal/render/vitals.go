package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

func date(t time.Time) string { return t.UTC().Format(time.DateOnly) }

func minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }

// drive is a line of a drive's age, and one of its error counters.
func drive(d marks.Drive) (lines []string) {
	var age, counters []string
	add := func(format string, value *int) {
		if value != nil {
			age = append(age, fmt.Sprintf(format, *value))
		}
	}
	add("%d power-on hours", d.PowerOnHours)
	add("%d%% of endurance used", d.WearPercent)
	add("%d%% of spare left", d.SparePercent)
	if d.BytesWritten > 0 {
		age = append(age, fmt.Sprintf("%.1f TB written", float64(d.BytesWritten)/1e12))
	}
	for _, kind := range slices.Sorted(maps.Keys(d.Counters)) {
		counters = append(counters, fmt.Sprintf("%s %d", strings.ReplaceAll(kind, "_", " "), d.Counters[kind]))
	}
	if d.Member != "" {
		lines = append(lines, fmt.Sprintf("drive %s: %s, serial %s, firmware %s", d.Member, d.Model, cmp.Or(d.Serial, "unknown"), cmp.Or(d.Firmware, "unknown")))
	}
	return append(lines, strings.Join(age, ", "), strings.Join(counters, ", "))
}

// counters is what the drives said, and when.
func counters(v *marks.Vitals) (lines []string) {
	if v == nil || len(v.Drives) == 0 {
		return nil
	}
	for _, d := range v.Drives {
		lines = append(lines, drive(d)...)
	}
	if !v.WearsOut.IsZero() {
		lines = append(lines, "wears out on "+date(v.WearsOut))
	}
	return append(lines, "as read on "+minute(v.ReadAt))
}

// faults gives the lines of the faults that stand, or of those that have ended.
func faults(v *marks.Vitals, standing bool) (lines []string) {
	if v == nil {
		return nil
	}
	for _, f := range v.Faults {
		when := "since " + minute(f.Since)
		if !f.Stands() {
			when = minute(f.Since) + " to " + minute(f.Until)
		}
		if f.Times > 1 {
			when += fmt.Sprintf(", %d times", f.Times)
		}
		if f.Stands() == standing {
			lines = append(lines, fmt.Sprintf("%s, %s: %s", f.State, when, f.Text))
		}
	}
	return lines
}

// vitals is the part of describe about each disk's age and past.
func (p *page) vitals(v volume.Volume) {
	for _, d := range v.Disks {
		if len(v.Disks) > 1 && (d.Firmware != "" || d.Vitals != nil) {
			p.field("Of disk", cmp.Or(d.Serial, d.ID))
		}
		p.field("Firmware", d.Firmware)
		p.field("Counters", counters(d.Vitals)...)
		if v.Retired != nil { // a PV has them as its evidence
			p.field("Faults", faults(d.Vitals, true)...)
		}
		p.field("Past fault", faults(d.Vitals, false)...)
	}
}

// ForReturn is what a vendor asks for before it takes a volume's disks back. It
// names no node, claim or pod.
func ForReturn(v volume.Volume) string {
	data := "This volume is not retired, so the disk may hold data."
	if v.Retired != nil && v.Retired.SafeToPull {
		data = "Retired on " + minute(v.Retired.At) + ". " + v.Status
	} else if v.Retired != nil {
		data = "This volume is retired, but the disk may hold other data."
	}
	orElse := func(lines []string, otherwise string) []string {
		if len(lines) == 0 {
			return []string{otherwise}
		}
		return lines
	}
	return strings.Join(each(v.Disks, func(d volume.Disk) string {
		var p page
		p.field("Model", cmp.Or(d.Model, "unknown"))
		p.field("Serial", cmp.Or(d.Serial, "unknown"))
		p.field("Firmware", cmp.Or(d.Firmware, "unknown"))
		p.field("Identifier", d.ID)
		p.field("Capacity", fmt.Sprintf("%d bytes", d.SizeBytes))
		p.field("Interface", string(d.Transport))
		p.field("Counters", orElse(counters(d.Vitals), "the disk has reported none")...)
		p.field("Faults", orElse(faults(d.Vitals, true), "none")...)
		p.field("Past fault", faults(d.Vitals, false)...)
		p.field("Data", data)
		return p.String()
	}), "\n")
}
