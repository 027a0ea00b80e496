package move

import (
	"context"
	"fmt"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// drainCleanerDenial is how Strimzi's Drain Cleaner denies a broker's eviction, even a dry run.
const drainCleanerDenial = "rolled by the Strimzi Cluster Operator"

// answer is why a pod was not evicted. The zero answer says that it was, or is gone.
type answer struct {
	why string
	// byOwner says that the pod's operator never lets it be evicted, and restarts it itself.
	byOwner bool
}

func (a answer) refused() bool { return a.why != "" }

// evict does not use client-go's EvictV1, which marks a dry run only in the body. Admission
// webhooks are told of one only by the request's parameter.
func (m Mover) evict(ctx context.Context, pod *placement.Pod, dryRun []string) (answer, error) {
	if pod.DeletionTimestamp != nil {
		return answer{}, nil
	}
	err := m.client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		VersionedParams(&metav1.CreateOptions{DryRun: dryRun}, scheme.ParameterCodec).
		Body(&policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun, Preconditions: &metav1.Preconditions{UID: &pod.UID}},
		}).Do(ctx).Error()
	cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case err == nil, apierrors.IsNotFound(err):
		return answer{}, nil
	case byBudget:
		return answer{why: fmt.Sprintf("the pod %s may not be evicted now (%s)", pod.Name, cause.Message)}, nil
	case strings.Contains(err.Error(), drainCleanerDenial):
		return answer{why: "Strimzi's Drain Cleaner lets nobody evict the pod " + pod.Name, byOwner: true}, nil
	default:
		return answer{}, fmt.Errorf("cannot evict the pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
}
