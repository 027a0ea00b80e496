package marks

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// Health is the value of LabelHealth. Package health builds only on Linux, so
// its verdicts are spelt again here.
type Health string

// The verdicts.
const (
	Healthy  Health = "Healthy"
	Degraded Health = "Degraded"
	Failed   Health = "Failed"
	Missing  Health = "Missing"
	Unknown  Health = "Unknown"
)

// HealthOf is the agent's last verdict on pv.
func HealthOf(pv *corev1.PersistentVolume) Health {
	return cmp.Or(Health(pv.Labels[LabelHealth]), Unknown)
}

// AnnFailure is a Failure. The agent writes it while LabelHealth is Failed.
const AnnFailure = "diskwarden.io/failure"

// Failure is what the verdict Failed rests on.
type Failure string

// The kinds of failure.
const (
	// FailurePredicted is the drive's forecast alone. The disk still works.
	FailurePredicted Failure = "Predicted"
	FailureObserved  Failure = "Observed"
	// FailureOfTenant is a fault of the tenant's own filesystem on a device, and nothing else.
	FailureOfTenant Failure = "Filesystem"
)

// Broken reports whether pv's disk is gone, or has been seen to fail. One that
// may be on the node under new identifiers is not gone.
func Broken(pv *corev1.PersistentVolume) bool {
	if HealthOf(pv) == Missing {
		return Attention(pv.Labels[LabelAttention]) != NeedsRelinkApproval
	}
	return FailureOf(pv) == FailureObserved || FailureOf(pv) == FailureOfTenant
}

// FailureOf is "" unless pv is Failed.
func FailureOf(pv *corev1.PersistentVolume) Failure {
	if HealthOf(pv) != Failed {
		return ""
	}
	return Failure(pv.Annotations[AnnFailure])
}

// NodeOf names the node whose agent manages pv, or "" if none does.
func NodeOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.Local == nil || pv.Labels[LabelNode] == "" {
		return ""
	}
	return cmp.Or(pv.Annotations[AnnNodeName], pv.Labels[LabelNode])
}
