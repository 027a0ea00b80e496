package jobs

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestAJobHasEndedOnlyIfItsPodCannotBeRunning(t *testing.T) {
	failure := []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}}
	for name, c := range map[string]struct {
		status batchv1.JobStatus
		want   bool
	}{
		"running":                         {batchv1.JobStatus{Active: 1, Terminating: new(int32(0))}, false},
		"succeeded":                       {batchv1.JobStatus{Succeeded: 1, Terminating: new(int32(0))}, true},
		"failed":                          {batchv1.JobStatus{Conditions: failure, Terminating: new(int32(0))}, true},
		"failed, and its pod is stopping": {batchv1.JobStatus{Conditions: failure, Terminating: new(int32(1))}, false},
		"succeeded on an older cluster":   {batchv1.JobStatus{Succeeded: 1}, true},
		"failed on an older cluster":      {batchv1.JobStatus{Conditions: failure}, false},
	} {
		if got := ended(&batchv1.Job{Status: c.status}); got != c.want {
			t.Errorf("%s: ended is %t, want %t", name, got, c.want)
		}
	}
}
