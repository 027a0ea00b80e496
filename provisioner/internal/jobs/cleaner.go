package jobs

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	pollPeriod = time.Second
	// stopWait bounds the wait for a stopped Job's pods. One that outlasts it
	// is still known, and holds its volume back.
	stopWait = 2 * time.Minute
	// requestTimeout is how long an API server may go on with a request, by default.
	requestTimeout = time.Minute
	// EnvIdentity lets diskwarden's own cleaners check the disk that they open.
	EnvIdentity = "DISKWARDEN_IDENTITY"
)

type jobCleaner struct {
	*Runner
	pv          *corev1.PersistentVolume
	wipe        marks.WipeID
	class       *config.Class
	tolerations []corev1.Toleration
}

// Cleaner runs the class's command for one wipe in a Job.
func (r *Runner) Cleaner(pv *corev1.PersistentVolume, wipe marks.WipeID, class *config.Class, tolerations []corev1.Toleration) cleaner.External {
	return jobCleaner{r, pv, wipe, class, tolerations}
}

func (c jobCleaner) Name() string { return "Job " + c.class.Command()[0] }

// Run makes the Job, or finds the one of an earlier call, and waits for it.
// However it ends, the Job is taken away: nothing may write unwatched.
func (c jobCleaner) Run(ctx context.Context, path string) error {
	if c.image == "" {
		return errors.New("useJobForCleaning needs an image; set JOB_CONTAINER_IMAGE on the agent")
	}
	c.remember(c.pv.Name, c.wipe)
	err := c.await(ctx, path)
	settled := time.Now()
	if errors.Is(err, errUnanswered) {
		settled = settled.Add(requestTimeout)
	}
	stop, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWait)
	defer cancel()
	return errors.Join(err, c.takeAway(stop, settled))
}

var errUnanswered = errors.New("the API server did not say whether it has made it")

func (c jobCleaner) await(ctx context.Context, path string) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// The answer is awaited even if the wipe is stopped. Otherwise the Job could be
	// stored after takeAway has found none, and would then run unwatched.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWait)
	defer cancel()
	job, err := c.client.Create(creating, c.manifest(path), metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		if refusal, ok := errors.AsType[*apierrors.StatusError](err); !ok || refusal.Status().Code >= http.StatusInternalServerError {
			err = fmt.Errorf("%w: %w", errUnanswered, err)
		}
		return fmt.Errorf("cannot create the Job %s: %w", prefix+c.pv.Name, err)
	}
	for ; ctx.Err() == nil; job, err = c.client.Get(ctx, prefix+c.pv.Name, metav1.GetOptions{}) {
		switch why, failed := hasCondition(job, batchv1.JobFailed); {
		case apierrors.IsNotFound(err):
			return fmt.Errorf("the Job %s was deleted before it finished", prefix+c.pv.Name)
		case err != nil:
		case job.Labels[labelWipe] != string(c.wipe):
			return fmt.Errorf("the Job %s belongs to another wipe; wait for it, or delete it", job.Name)
		case failed:
			return fmt.Errorf("the Job %s failed: %s", job.Name, why)
		case ended(job):
			return nil
		}
		kube.Sleep(ctx, pollPeriod)
	}
	return context.Cause(ctx)
}

// takeAway deletes the Job and waits for its pods. Until settled, a Job that is not found
// may still be on its way.
func (c jobCleaner) takeAway(ctx context.Context, settled time.Time) error {
	for ; ctx.Err() == nil; kube.Sleep(ctx, pollPeriod) {
		job, err := c.client.Get(ctx, prefix+c.pv.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) && !time.Now().Before(settled):
			c.forget(c.pv.Name)
			return nil
		case err != nil:
		case job.Labels[labelWipe] != string(c.wipe):
			c.remember(c.pv.Name, marks.WipeID(job.Labels[labelWipe]))
			return nil
		case c.delete(ctx, job) == nil && ended(job):
			c.forget(c.pv.Name)
			return nil
		}
	}
	c.remember(c.pv.Name, "")
	return fmt.Errorf("the Job %s has not stopped", prefix+c.pv.Name)
}

// manifest follows upstream's, but pins the pod by the node's name: the
// hostname label may differ from it. It never runs twice: after a reboot the
// path may lead to another disk, so each try must follow the agent's own check.
func (c jobCleaner) manifest(path string) *batchv1.Job {
	digest := fnv.New32a()
	_, _ = digest.Write([]byte(c.class.HostDir + c.class.MountDir)) // a hash's Write never fails
	mount := fmt.Sprintf("mount-%x", digest.Sum32())
	meta := metav1.ObjectMeta{
		Name: prefix + c.pv.Name,
		Labels: map[string]string{
			corev1.LabelHostname: marks.NodeLabel(c.node), "pv": c.pv.Name, "pvuuid": string(c.pv.UID), labelWipe: string(c.wipe),
		},
		Annotations: map[string]string{"device": path, "start-time": time.Now().UTC().Format(time.RFC3339Nano)},
	}
	hostPath := func(name, path string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}
	}
	return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels},
		Spec: corev1.PodSpec{
			NodeName:      c.node,
			RestartPolicy: corev1.RestartPolicyNever,
			// As PID 1 a cleaner ignores SIGTERM. With 0 the pod would go before its process.
			TerminationGracePeriodSeconds: new(int64(1)),
			Tolerations:                   c.tolerations,
			ImagePullSecrets:              c.pullSecrets,
			AutomountServiceAccountToken:  new(false),
			Volumes:                       []corev1.Volume{hostPath(mount, c.class.HostDir), hostPath("dev", "/dev")},
			Containers: []corev1.Container{{
				Name: "cleaner", Image: c.image, Command: c.class.Command(),
				Env: []corev1.EnvVar{
					{Name: "LOCAL_PV_BLKDEVICE", Value: path},
					{Name: EnvIdentity, Value: c.pv.Annotations[marks.AnnIdentity]},
				},
				VolumeMounts:    []corev1.VolumeMount{{Name: mount, MountPath: c.class.MountDir}, {Name: "dev", MountPath: "/dev"}},
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			}},
		},
	}}}
}
