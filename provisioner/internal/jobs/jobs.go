// Package jobs runs block cleaners as Kubernetes Jobs, and keeps track of the
// Jobs that upstream or an earlier agent left. It never judges a wipe: the
// cleaner verifies whatever a Job did.
package jobs

import (
	"context"
	"fmt"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	prefix = "cleanup-"
	// labelWipe ties a Job of ours to one wipe.
	labelWipe = "diskwarden.io/wipe"
)

// Runner is one node's Jobs.
type Runner struct {
	client      batchclient.JobInterface
	node, image string
	pullSecrets []corev1.LocalObjectReference

	mu sync.Mutex
	// known maps the name of a PV that has a Job to that Job's wipe, which is
	// empty for one of upstream's.
	known map[string]marks.WipeID
}

// New makes a Runner for the Jobs of one namespace.
func New(client batchclient.JobInterface, node, image string, pullSecrets []string) *Runner {
	r := &Runner{client: client, node: node, image: image, known: map[string]marks.WipeID{}}
	for _, name := range pullSecrets {
		r.pullSecrets = append(r.pullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return r
}

// Survey finds the node's existing Jobs.
func (r *Runner) Survey(ctx context.Context) error {
	list, err := r.client.List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelHostname + "=" + marks.NodeLabel(r.node)})
	if err != nil {
		return fmt.Errorf("cannot list cleanup Jobs: %w", err)
	}
	for _, job := range list.Items {
		if pv, ok := strings.CutPrefix(job.Name, prefix); ok {
			r.remember(pv, marks.WipeID(job.Labels[labelWipe]))
		}
	}
	return nil
}

func (r *Runner) remember(pv string, wipe marks.WipeID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[pv] = wipe
}

func (r *Runner) forget(pv string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.known, pv)
}

// Unfinished names a Job that may still write to the PV's volume and is not
// that of the given wipe. It answers from memory.
func (r *Runner) Unfinished(pv string, wipe marks.WipeID) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if owner, known := r.known[pv]; !known || owner != "" && owner == wipe {
		return ""
	}
	return prefix + pv
}

// Settle reads such a Job, and deletes it if it has no more use: one of ours
// for another wipe, or one of upstream's that has ended.
func (r *Runner) Settle(ctx context.Context, pv string, wipe marks.WipeID) error {
	if r.Unfinished(pv, wipe) == "" {
		return nil
	}
	job, err := r.client.Get(ctx, prefix+pv, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		r.forget(pv)
		return nil
	case err != nil:
		return fmt.Errorf("cannot read the Job %s: %w", prefix+pv, err)
	case ended(job):
		r.forget(pv)
		return r.delete(ctx, job)
	case job.Labels[labelWipe] != "" || failed(job):
		return r.delete(ctx, job)
	default:
		return nil
	}
}

func hasCondition(job *batchv1.Job, kind batchv1.JobConditionType) (message string, ok bool) {
	for _, c := range job.Status.Conditions {
		if c.Type == kind && c.Status == corev1.ConditionTrue {
			return strings.TrimSpace(c.Reason + " " + c.Message), true
		}
	}
	return "", false
}

func failed(job *batchv1.Job) bool {
	_, has := hasCondition(job, batchv1.JobFailed)
	return has
}

// ended holds once none of the Job's pods runs, or will. A Job fails as soon as
// its pod is told to stop, and older clusters do not count the pods that are
// stopping. There a failed Job has ended only when its deletion has finished.
func ended(job *batchv1.Job) bool {
	status := job.Status
	if status.Terminating == nil {
		return status.Succeeded > 0 && status.Active == 0
	}
	noPodLeft := status.Active == 0 && *status.Terminating == 0
	return (status.Succeeded > 0 || failed(job)) && noPodLeft
}

// delete keeps a Job that still runs visible until its pods are gone.
func (r *Runner) delete(ctx context.Context, job *batchv1.Job) error {
	policy := metav1.DeletePropagationForeground
	if ended(job) {
		policy = metav1.DeletePropagationBackground
	}
	if job.DeletionTimestamp != nil {
		return nil
	}
	err := r.client.Delete(ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: &policy, Preconditions: &metav1.Preconditions{UID: &job.UID}})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("cannot delete the Job %s: %w", job.Name, err)
	}
	return nil
}
