package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// observedFaults are what reads and the kernel show. Any other reason counts as
// the drive's forecast, on which the controller never moves a replica.
var observedFaults = []health.ReasonCode{
	health.ReasonReadFailed, health.ReasonHung, health.ReasonMediumError, health.ReasonIOErrors, health.ReasonTimeouts,
	health.ReasonStalled, health.ReasonOffline, health.ReasonPathLost, health.ReasonArrayFailed, health.ReasonMemberGone,
}

var filesystemFaults = []health.ReasonCode{health.ReasonFilesystemErrors, health.ReasonFilesystemShutdown, health.ReasonFilesystemReadOnly}

// failureOf is "" unless the verdict is Failed. The filesystem of a mounted volume is the node's own.
func failureOf(verdict health.Verdict, mounted bool) marks.Failure {
	failedFor := func(codes []health.ReasonCode) bool {
		return slices.ContainsFunc(verdict.Reasons, func(r health.Reason) bool { return r.State == health.Failed && slices.Contains(codes, r.Code) })
	}
	switch {
	case verdict.State != health.Failed:
		return ""
	case failedFor(observedFaults), mounted && failedFor(filesystemFaults):
		return marks.FailureObserved
	case failedFor(filesystemFaults):
		return marks.FailureOfTenant
	default:
		return marks.FailurePredicted
	}
}

// showFailure gives such a failure as the PV's evidence. It is no forecast, whatever the
// drive said before.
func (s *step) showFailure(pv *corev1.PersistentVolume) {
	failure := s.seen.Volume.Failure
	if failure != "" && marks.HealthOf(pv) == marks.Failed {
		marks.SetJSON(pv, marks.AnnEvidence, []string{failure})
		marks.SetAnnotation(pv, marks.AnnFailure, string(marks.FailureObserved))
	}
}
