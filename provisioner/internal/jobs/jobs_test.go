package jobs

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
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

// slowServer takes half a minute to store a Job, and does so even if its client has hung up.
type slowServer struct {
	batchclient.JobInterface
	job      *batchv1.Job
	storedAt time.Time
	// lost is given at once in place of the answer, if it is set.
	lost error
}

func (s *slowServer) Create(ctx context.Context, job *batchv1.Job, _ metav1.CreateOptions) (*batchv1.Job, error) {
	s.job, s.storedAt = job, time.Now().Add(30*time.Second)
	if s.lost != nil {
		return new(batchv1.Job), s.lost
	}
	select {
	case <-ctx.Done():
		return new(batchv1.Job), ctx.Err()
	case <-time.After(time.Until(s.storedAt)):
		return job, nil
	}
}

func (s *slowServer) Get(_ context.Context, name string, _ metav1.GetOptions) (*batchv1.Job, error) {
	if s.job == nil || time.Now().Before(s.storedAt) {
		return new(batchv1.Job), apierrors.NewNotFound(batchv1.Resource("jobs"), name)
	}
	return s.job, nil
}

func (s *slowServer) Delete(context.Context, string, metav1.DeleteOptions) error {
	s.job = nil
	return nil
}

func TestWipeThatIsStoppedWhileItsJobIsBeingCreatedLeavesNoJob(t *testing.T) {
	for _, lost := range []error{nil, syscall.ECONNRESET, apierrors.NewTimeoutError("too slow", 0)} {
		synctest.Test(t, func(t *testing.T) {
			server := &slowServer{lost: lost}
			ctx, stop := context.WithTimeout(t.Context(), time.Second)
			defer stop()
			err := New(server, "node", "image", nil).Cleaner(new(corev1.PersistentVolume), "wipe", new(config.Class), nil).Run(ctx, "/mnt/a")
			if err == nil || server.job != nil {
				t.Errorf("the cleaner returned %v, and a Job is left: %t", err, server.job != nil)
			}
		})
	}
}

func TestWipeThatIsAlreadyStoppedCreatesNoJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(slowServer)
		ctx, stop := context.WithCancel(t.Context())
		stop()
		err := New(server, "node", "image", nil).Cleaner(new(corev1.PersistentVolume), "wipe", new(config.Class), nil).Run(ctx, "/mnt/a")
		if err == nil || !server.storedAt.IsZero() {
			t.Errorf("the cleaner returned %v, and a Job was stored at %s", err, server.storedAt)
		}
	})
}
