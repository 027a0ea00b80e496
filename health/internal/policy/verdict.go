package policy

import (
	"cmp"
	"slices"
	"time"
)

// State is a verdict in one word.
type State string

// The states.
const (
	// Healthy: every probe that the volume supports answered, and found nothing.
	Healthy State = "Healthy"
	// Unknown: a probe could not be made, and the others found nothing.
	Unknown State = "Unknown"
	// Degraded: worth a warning, but fit for use.
	Degraded State = "Degraded"
	// Failed: not fit for use.
	Failed State = "Failed"
	// Missing: the device is gone, or another has taken its place.
	Missing State = "Missing"
)

// States lists the states in rising order of gravity.
func States() []State { return []State{Healthy, Unknown, Degraded, Failed, Missing} }

// CompareStates orders states by gravity.
func CompareStates(a, b State) int {
	return cmp.Compare(slices.Index(States(), a), slices.Index(States(), b))
}

// ReasonCode names a kind of finding. The values are stored in the ledger and
// printed by "diskwarden check".
type ReasonCode string

// What the drive says of itself.
const (
	ReasonDriveVerdict       ReasonCode = "DriveVerdict"
	ReasonCriticalWarning    ReasonCode = "CriticalWarning"
	ReasonAttributeThreshold ReasonCode = "AttributeThreshold"
	ReasonSelfTest           ReasonCode = "SelfTest"
	ReasonMediaCount         ReasonCode = "MediaCount"
	ReasonMediaGrowth        ReasonCode = "MediaGrowth"
	ReasonMediaDamage        ReasonCode = "MediaDamage"
	ReasonWear               ReasonCode = "Wear"
	ReasonSpareLow           ReasonCode = "SpareLow"
	ReasonTemperature        ReasonCode = "Temperature"
	ReasonLinkErrors         ReasonCode = "LinkErrors"
	ReasonDriveWarning       ReasonCode = "DriveWarning"
)

// What reads and the kernel show.
const (
	ReasonReadFailed         ReasonCode = "ReadFailed"
	ReasonHung               ReasonCode = "Hung"
	ReasonMediumError        ReasonCode = "MediumError"
	ReasonIOErrors           ReasonCode = "IOErrors"
	ReasonTimeouts           ReasonCode = "Timeouts"
	ReasonStalled            ReasonCode = "Stalled"
	ReasonSlow               ReasonCode = "Slow"
	ReasonOffline            ReasonCode = "Offline"
	ReasonPathLost           ReasonCode = "PathLost"
	ReasonArrayDegraded      ReasonCode = "ArrayDegraded"
	ReasonArrayFailed        ReasonCode = "ArrayFailed"
	ReasonMemberGone         ReasonCode = "MemberGone"
	ReasonFilesystemErrors   ReasonCode = "FilesystemErrors"
	ReasonFilesystemShutdown ReasonCode = "FilesystemShutdown"
	ReasonFilesystemReadOnly ReasonCode = "FilesystemReadOnly"
)

// Why there is nothing to judge.
const (
	ReasonGone       ReasonCode = "Gone"
	ReasonProbeError ReasonCode = "ProbeError"
	ReasonSMARTError ReasonCode = "SMARTError"
	ReasonNoSMART    ReasonCode = "NoSMART"
	ReasonStandby    ReasonCode = "Standby"
)

// Reason is one finding. Its text holds the numbers, and stays the same from
// probe to probe while nothing material changes.
type Reason struct {
	Code  ReasonCode `json:"code"`
	State State      `json:"state"`
	Text  string     `json:"text"`
}

// Verdict is the health of one volume.
type Verdict struct {
	State State
	// Reasons is sorted, gravest first.
	Reasons []Reason
	// Probed is set once the first round of probes has answered or timed out.
	Probed bool
	// Condemned means Failed by the drive's own evidence, and not merely by a
	// hang, a plain IO error or a transport fault.
	Condemned bool
	// Since is when the volume became Failed. It survives a restart.
	Since time.Time
	// NoSMART is set if no disk below the volume reports on its own health.
	NoSMART bool
}

// Equal reports whether both say the same.
func (v Verdict) Equal(o Verdict) bool {
	return v.State == o.State && v.Probed == o.Probed && v.Condemned == o.Condemned &&
		v.Since.Equal(o.Since) && v.NoSMART == o.NoSMART && slices.Equal(v.Reasons, o.Reasons)
}

// VerdictOf sums up faults.
func VerdictOf(faults []Fault) Verdict {
	v := Verdict{State: Healthy, Probed: true}
	for _, f := range faults {
		if !slices.Contains(v.Reasons, f.Reason) {
			v.Reasons = append(v.Reasons, f.Reason)
		}
		if f.State == Failed {
			v.Condemned = v.Condemned || f.Evidence.condemns()
			if v.Since.IsZero() || f.Since.Before(v.Since) {
				v.Since = f.Since
			}
		}
	}
	slices.SortStableFunc(v.Reasons, func(a, b Reason) int { return CompareStates(b.State, a.State) })
	if len(v.Reasons) > 0 {
		v.State = v.Reasons[0].State
	}
	if v.State != Failed {
		v.Condemned, v.Since = false, time.Time{}
	}
	return v
}
