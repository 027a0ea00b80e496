package marks

import (
	"slices"
	"time"
)

// Vitals is what is known of a disk's age and past. Its numbers move all the
// time, so a PV shows them as they were at its last write.
type Vitals struct {
	// ReadAt is when the drives gave their numbers.
	ReadAt time.Time `json:"readAt,omitzero"`
	// Drives has the disk itself, or each member of a hardware RAID volume.
	Drives []Drive `json:"drives,omitempty"`
	// WearsOut is when the rated endurance is used at the recent pace, if that is known.
	WearsOut time.Time `json:"wearsOut,omitzero"`
	// Faults has those that have ended, and then those that stand.
	Faults []Fault `json:"faults,omitempty"`
}

// Drive holds one drive's own numbers. What it does not report is left out.
type Drive struct {
	// Member is the smartctl type of a member of a hardware RAID volume. Only a
	// member has a model, serial and firmware apart from its disk's.
	Member       string `json:"member,omitempty"`
	Model        string `json:"model,omitempty"`
	Serial       string `json:"serial,omitempty"`
	Firmware     string `json:"firmware,omitempty"`
	PowerOnHours *int   `json:"powerOnHours,omitempty"`
	WearPercent  *int   `json:"wearPercent,omitempty"`
	SparePercent *int   `json:"sparePercent,omitempty"`
	BytesWritten int64  `json:"bytesWritten,omitempty"`
	// Counters is keyed by the label "kind" of the metrics.
	Counters map[string]int64 `json:"counters,omitempty"`
}

// Fault mirrors health.Fault, because package health builds only on Linux.
type Fault struct {
	Code  string    `json:"code"`
	State string    `json:"state"`
	Text  string    `json:"text"`
	Since time.Time `json:"since"`
	// Until is when it last ended, and Times how often. A fault that stands has neither.
	Until time.Time `json:"until,omitzero"`
	Times int       `json:"times,omitempty"`
}

// Stands reports whether the fault has not ended.
func (f Fault) Stands() bool { return f.Until.IsZero() }

// WearHorizon is how far ahead a disk counts as wearing out.
const WearHorizon = 90 * 24 * time.Hour

// WearsOutSoon reports whether the rated endurance is used within WearHorizon.
func (v Vitals) WearsOutSoon(now time.Time) bool {
	return !v.WearsOut.IsZero() && v.WearsOut.Before(now.Add(WearHorizon))
}

// Outdates reports whether v is worth a write of a PV that shows other vitals.
// A change in the counters alone is not.
func (v Vitals) Outdates(shown Vitals, now time.Time) bool {
	sameFault := func(a, b Fault) bool { return a.Code == b.Code && a.State == b.State && a.Times == b.Times }
	sameDrive := func(a, b Drive) bool { return a.Member == b.Member && a.Serial == b.Serial && a.Firmware == b.Firmware }
	return !slices.EqualFunc(v.Faults, shown.Faults, sameFault) || !slices.EqualFunc(v.Drives, shown.Drives, sameDrive) ||
		v.WearsOutSoon(now) != shown.WearsOutSoon(now)
}
