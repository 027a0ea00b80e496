package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/internal/rollcall"
)

// overdue is how long a pod may outlast its grace period before the status says so.
const overdue = time.Minute

// ErrNotBegun means that a move was marked, and its claim is not deleted.
var ErrNotBegun = errors.New("the claim is not deleted")

// Progress is how far a move that has begun has come.
type Progress struct {
	Done bool
	// Status is a sentence: what the move waits for, or how it ended.
	Status string
}

func waiting(format string, args ...any) Progress {
	return Progress{Status: "Waiting for " + fmt.Sprintf(format, args...) + "."}
}

// Finish takes one look at a move that has begun, and does what is due. The
// caller repeats it until the move is done.
func (m Mover) Finish(ctx context.Context, move pvmeta.Move) (Progress, error) {
	progress, pod, err := m.look(ctx).progress(move)
	if pod == nil {
		return progress, err
	}
	if budget, err := m.evict(ctx, pod, nil); err != nil || budget != "" {
		return waiting("the disruption budget: %s", budget), err
	}
	if end := pod.DeletionTimestamp; end != nil && time.Since(end.Time) > overdue {
		return waiting("the pod %s to end, which is overdue; check its finalizers, and that kubelet runs on %s", pod.Name, pod.Spec.NodeName), nil
	}
	return waiting("the pod %s to end", pod.Name), nil
}

// Ended reports whether a move whose old PV has gone is known to be over. It writes nothing.
// Once the spare has lost the move's mark, a pod that is not Ready is no longer the move's concern.
func (m Mover) Ended(ctx context.Context, move pvmeta.Move) (bool, error) {
	c := m.look(ctx)
	if move.Spare != "" {
		if spare := c.pv(move.Spare); spare == nil || !carries(spare, move) {
			return c.err == nil, c.err
		}
	}
	progress, _, _ := c.progress(move) // a move that has not begun is not over
	return c.err == nil && progress.Done, c.err
}

// progress says how far a move has come, or else gives a pod that must be evicted first.
func (c *cluster) progress(move pvmeta.Move) (Progress, *corev1.Pod, error) {
	// The pods are read first. A new pod's claim is made before the pod, so a
	// claim that is then missing was not just late.
	holders := c.holders(move.Namespace, move.Claim)
	claim := c.claim(move.Namespace, move.Claim)
	old := claim != nil && claim.UID == move.ClaimUID
	if c.err != nil {
		return Progress{}, nil, c.err
	}
	if old && claim.DeletionTimestamp == nil {
		return Progress{}, nil, ErrNotBegun
	}
	for _, pod := range holders {
		scheduled := pod.Spec.NodeName != ""
		// A scheduled pod keeps the old claim from going. A Pending one that was
		// made for the old claim may never get a new one.
		blocks := old && scheduled
		stranded := !old && move.Replica.Kind == statefulSet && pod.Name == move.Replica.Pod && pod.Status.Phase == corev1.PodPending &&
			(claim == nil && ephemeralSource(pod, move.Claim) == nil || claim != nil && scheduled && claim.Spec.VolumeName == "")
		if blocks || stranded {
			return Progress{}, pod, nil
		}
	}
	if old {
		return waiting("the claim %s to go; its finalizers are %v", move.Claim, claim.Finalizers), nil, nil
	}
	progress := c.successor(move, claim)
	return progress, nil, c.err
}

// successor looks at the pod that takes the place of the old one.
func (c *cluster) successor(move pvmeta.Move, claim *corev1.PersistentVolumeClaim) Progress {
	r := move.Replica
	pods := c.podsOf(move.Namespace, r)
	switch r.Kind {
	case statefulSet:
		if set := c.statefulSet(move.Namespace, r); set == nil || set.DeletionTimestamp != nil || !slices.Contains(podNames(set), r.Pod) {
			break
		}
		i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == r.Pod })
		switch {
		case move.Spare == "" && (i < 0 || !rollcall.Ready(pods[i])):
			return lacksSpare(r)
		case i < 0 || claim == nil:
			return waiting("the StatefulSet %s to make the pod %s and its claim", r.Workload, r.Pod)
		case rollcall.Ready(pods[i]):
			return Progress{true, fmt.Sprintf("%s is Ready on %s, with the volume %s.", r.Pod, pods[i].Spec.NodeName, claim.Spec.VolumeName)}
		default:
			return awaitPod(pods[i])
		}
	case replicaSet:
		set := c.replicaSet(move.Namespace, r.Workload)
		if set == nil || set.UID != r.UID {
			break
		}
		if move.Spare == "" {
			return lacksSpare(r)
		}
		if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return !rollcall.Ready(pod) }); i >= 0 {
			return awaitPod(pods[i])
		}
		if len(pods) < int(*set.Spec.Replicas) {
			return waiting("the ReplicaSet %s to make a pod", r.Workload)
		}
		return Progress{true, fmt.Sprintf("Every pod of the ReplicaSet %s is Ready.", r.Workload)}
	}
	return Progress{true, fmt.Sprintf("The claim %s/%s is gone, and no workload is known to make a new one.", move.Namespace, move.Claim)}
}

// lacksSpare ends a forced move without a wait, since the volume that the pod
// will get may be on the disk that replaces the old one.
func lacksSpare(r pvmeta.Replica) Progress {
	return Progress{true, "There was no spare for " + r.Pod + ", so its successor stays Pending until a volume is free."}
}

func awaitPod(pod *corev1.Pod) Progress {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Message != "" {
			return waiting("the pod %s to be scheduled (%s)", pod.Name, condition.Message)
		}
	}
	return waiting("the pod %s to be Ready", pod.Name)
}
