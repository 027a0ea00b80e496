package uninstall

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// These labels are on the chart's DaemonSet, on the agent's Jobs, and on the pods of both.
const (
	agentSelector = "diskwarden.io/component=agent"
	jobSelector   = "diskwarden.io/wipe"
)

// stopAgents has to run first, or the agents would put back all that uninstall takes
// off the PVs. The DaemonSet is deleted, not patched: helm rollback makes it anew, but
// would keep a patch.
func (u *uninstaller) stopAgents(ctx context.Context) error {
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return u.deleteDaemonSets(ctx) }); err != nil {
		return fmt.Errorf("cannot delete the agents' DaemonSet: %w", err)
	}
	if err := u.awaitPods(ctx, agentSelector); err != nil {
		return err
	}
	// The next provisioner would take a finished Job for a wipe of its own.
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return u.deleteJobs(ctx) }); err != nil {
		return fmt.Errorf("cannot delete the cleanup Jobs: %w", err)
	}
	return u.awaitPods(ctx, jobSelector)
}

func (u *uninstaller) deleteDaemonSets(ctx context.Context) error {
	sets, err := u.client.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{LabelSelector: agentSelector})
	for i := 0; err == nil && i < len(sets.Items); i++ {
		set := &sets.Items[i]
		err = u.deleted("daemonset", set, u.client.AppsV1().DaemonSets(set.Namespace).Delete(ctx, set.Name, u.exactly(set, metav1.DeletePropagationBackground)))
	}
	return err
}

func (u *uninstaller) deleteJobs(ctx context.Context) error {
	jobs, err := u.client.BatchV1().Jobs("").List(ctx, metav1.ListOptions{LabelSelector: jobSelector})
	if err != nil {
		return err
	}
	for _, job := range jobs.Items {
		err := u.client.BatchV1().Jobs(job.Namespace).Delete(ctx, job.Name, u.exactly(&job, metav1.DeletePropagationBackground))
		if err := u.deleted("job", &job, err); err != nil {
			return err
		}
	}
	return nil
}

func (u *uninstaller) deleted(kind string, object metav1.Object, err error) error {
	if err == nil {
		u.say("%s %s/%s: deleted", kind, object.GetNamespace(), object.GetName())
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (u *uninstaller) awaitPods(ctx context.Context, selector string) error {
	if u.DryRun {
		return nil
	}
	var running []string
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, u.Timeout, true, func(context.Context) (bool, error) {
		pods, err := u.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return false, fmt.Errorf("cannot tell whether the agents have stopped: %w", err)
		}
		running = nil
		for _, pod := range pods.Items {
			if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				running = append(running, fmt.Sprintf("%s/%s on %s", pod.Namespace, pod.Name, pod.Spec.NodeName))
			}
		}
		return len(running) == 0, nil
	})
	switch {
	case !wait.Interrupted(err) || ctx.Err() != nil:
		return err
	case u.Force:
		u.say("going on beside %s", strings.Join(running, ", "))
		return nil
	default:
		return fmt.Errorf("no PV was changed, as these pods have not stopped after %s: %s; run it again, with --force if their nodes are off for good",
			u.Timeout, strings.Join(running, ", "))
	}
}
