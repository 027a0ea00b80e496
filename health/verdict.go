// Package health owns the answer to "can this volume be trusted with data":
// probes that report facts, and a pure policy from facts and history to a
// verdict.
//
// It only reads. It never opens a device exclusively, holds no descriptor
// between probes, and knows nothing of Kubernetes.
package health

import "github.com/diskwarden/diskwarden/health/internal/policy"

type (
	// State is a verdict in one word.
	State = policy.State
	// ReasonCode names a kind of finding. The values are stored in the ledger and
	// printed by "diskwarden check".
	ReasonCode = policy.ReasonCode
	// Reason is one finding: a Code, a State, and a Text that holds the numbers.
	Reason = policy.Reason
	// Verdict is the health of one volume: its State, and the Reasons for it.
	Verdict = policy.Verdict
)

// The states.
const (
	// Healthy: every probe that the volume supports answered, and found nothing.
	Healthy = policy.Healthy
	// Unknown: a probe could not be made, and the others found nothing.
	Unknown = policy.Unknown
	// Degraded: worth a warning, but fit for use.
	Degraded = policy.Degraded
	// Failed: not fit for use.
	Failed = policy.Failed
	// Missing: the device is gone, or another has taken its place.
	Missing = policy.Missing
)

// The findings that callers tell apart. Package policy has them all.
const (
	ReasonDriveVerdict       = policy.ReasonDriveVerdict
	ReasonMediaGrowth        = policy.ReasonMediaGrowth
	ReasonReadFailed         = policy.ReasonReadFailed
	ReasonHung               = policy.ReasonHung
	ReasonMediumError        = policy.ReasonMediumError
	ReasonIOErrors           = policy.ReasonIOErrors
	ReasonTimeouts           = policy.ReasonTimeouts
	ReasonStalled            = policy.ReasonStalled
	ReasonSlow               = policy.ReasonSlow
	ReasonOffline            = policy.ReasonOffline
	ReasonPathLost           = policy.ReasonPathLost
	ReasonArrayFailed        = policy.ReasonArrayFailed
	ReasonMemberGone         = policy.ReasonMemberGone
	ReasonFilesystemErrors   = policy.ReasonFilesystemErrors
	ReasonFilesystemShutdown = policy.ReasonFilesystemShutdown
	ReasonFilesystemReadOnly = policy.ReasonFilesystemReadOnly
)
