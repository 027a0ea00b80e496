package reconcile

import (
	"slices"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

// observedFaults are what reads and the kernel show. Any other reason counts as
// the drive's forecast, on which the controller never moves a replica.
var observedFaults = []health.ReasonCode{
	health.ReasonReadFailed, health.ReasonHung, health.ReasonMediumError, health.ReasonIOErrors, health.ReasonTimeouts,
	health.ReasonStalled, health.ReasonOffline, health.ReasonPathLost, health.ReasonArrayFailed, health.ReasonMemberGone,
	health.ReasonFilesystemErrors, health.ReasonFilesystemShutdown, health.ReasonFilesystemReadOnly,
}

// failureOf is "" unless the verdict is Failed.
func failureOf(verdict health.Verdict) pvmeta.Failure {
	switch {
	case verdict.State != health.Failed:
		return ""
	case slices.ContainsFunc(verdict.Reasons, func(r health.Reason) bool { return r.State == health.Failed && slices.Contains(observedFaults, r.Code) }):
		return pvmeta.FailureObserved
	default:
		return pvmeta.FailurePredicted
	}
}
