package health

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// Vitals is what is known of one disk's age and past.
type Vitals struct {
	// Firmware is empty while the drive has yet to tell.
	Firmware string
	// Drives has the latest report of the disk, or of each member of a hardware
	// RAID volume. ReadAt is when that was made.
	Drives []DriveVitals
	ReadAt time.Time
	// WearsOut is when the rated endurance is used at the recent pace, if that is known.
	WearsOut time.Time
	// Faults stand now, and Ended stood earlier. Those of a filesystem are left out.
	Faults []Fault
	Ended  []EndedFault
}

// DriveVitals holds the numbers of one drive. What it does not report is nil or empty.
type DriveVitals struct {
	// Member is the smartctl type of a member of a hardware RAID volume. Model and
	// Serial are known where smartctl is the source.
	Member, Model, Serial, Firmware         string
	PowerOnHours, WearPercent, SparePercent *int
	BytesWritten                            int64
	// Counters is keyed by the label "kind" of the metrics.
	Counters map[string]int64
}

// Vitals answers from memory. It reports false for a disk that no tracked volume
// is on, and until the disk's history has been read.
func (m *Monitor) Vitals(disk discovery.DiskID) (Vitals, bool) {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	r := m.reg.records[disk.Key()]
	if r == nil || !r.loaded || !r.id.Matches(disk) {
		return Vitals{}, false
	}
	v := Vitals{Firmware: r.firmware(), ReadAt: policy.Stamp(r.goodSMART)}
	v.Faults = slices.DeleteFunc(slices.Clone(r.history.Faults), func(f Fault) bool { return policy.OfFilesystem(f.Scope) })
	v.Ended = slices.DeleteFunc(slices.Clone(r.history.Ended), func(f EndedFault) bool { return policy.OfFilesystem(f.Scope) })
	v.WearsOut, _ = policy.WearsOut(r.history.Wear, time.Now())
	for _, member := range r.smart.Members {
		if member.Report != nil {
			v.Drives = append(v.Drives, driveVitals(member))
		}
	}
	return v, true
}

// firmware prefers the drive's word, since the kernel's is cut short for SATA and
// misses an update. For a hardware RAID volume it is the controller's.
func (r *record) firmware() string {
	switch members := r.smart.Members; {
	case len(members) != 1 || r.smart.Unsupported():
		return r.kernelFirmware
	case members[0].Report == nil:
		return ""
	default:
		return cmp.Or(members[0].Report.Firmware, r.kernelFirmware)
	}
}

func driveVitals(m policy.Member) DriveVitals {
	known := func(g fact.Gauge) *int {
		if !g.Known {
			return nil
		}
		return &g.Value
	}
	r := m.Report
	v := DriveVitals{
		Member: strings.TrimPrefix(m.Scope, policy.MemberScope), Model: r.Model, Serial: r.Serial, Firmware: r.Firmware,
		PowerOnHours: known(r.PowerOnHours), WearPercent: known(r.Wear), SparePercent: known(r.Spare),
		BytesWritten: r.BytesWritten, Counters: make(map[string]int64, len(r.Counters)),
	}
	for counter, value := range r.Counters {
		v.Counters[string(counter)] = value
	}
	return v
}
