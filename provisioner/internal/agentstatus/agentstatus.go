// Package agentstatus tells whether the marks on a PV can be believed, that is,
// whether its agent is at work. An idle agent writes nothing, so there is no
// heartbeat to go by. This goes by what Kubernetes knows of the agent's pod, and
// by marks that an agent at work would have brought up to date. It only reads.
package agentstatus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// agentPods are those of the chart's DaemonSet. Its controller adds the second label.
	agentPods = "diskwarden.io/component=agent,pod-template-generation"
	// labelObserver is on the pods of a release that only observes, and so writes no marks.
	labelObserver = "diskwarden.io/observe-only"
	// lag is far more than an agent at work takes to notice a change of phase.
	lag = time.Minute
)

// Roll is what is known of the agents' pods. The zero Roll knows of none, as
// where the agents run outside pods, and then no agent counts as absent.
type Roll struct {
	// ready has an entry for each node that has an agent's pod.
	ready map[string]bool
	// observed holds the nodes that have an observer's pod.
	observed map[string]bool
}

// Call looks at the agent's pod of one node, or with "" of all.
func Call(ctx context.Context, client coreclient.PodsGetter, node string) (Roll, error) {
	pods := client.Pods(metav1.NamespaceAll)
	// The server's cache will do, and spares etcd a scan of every pod.
	cached := metav1.ListOptions{LabelSelector: agentPods, ResourceVersion: "0"}
	only := cached
	if node != "" {
		only.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", node).String()
	}
	list, err := pods.List(ctx, only)
	if err == nil && len(list.Items) == 0 && node != "" {
		list, err = pods.List(ctx, cached) // do other nodes have one?
	}
	if err != nil {
		return Roll{}, fmt.Errorf("cannot list the agents' pods: %w", err)
	}
	roll := Roll{map[string]bool{}, map[string]bool{}}
	for _, pod := range list.Items {
		if pod.Labels[labelObserver] == "true" {
			roll.observed[pod.Spec.NodeName] = true
		} else {
			roll.ready[pod.Spec.NodeName] = roll.ready[pod.Spec.NodeName] || Ready(&pod)
		}
	}
	return roll, nil
}

// Ready reports whether a pod is Ready and not on its way out.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Silence says why the agent of pv, on a Node that is up, is taken
// to be silent. It is "" if nothing suggests so.
func (r Roll) Silence(pv *corev1.PersistentVolume, node string, now time.Time) string {
	return cmp.Or(r.Absence(node), Lag(pv, node, now))
}

// Absence is the part of Silence that the pods show.
func (r Roll) Absence(node string) string {
	ready, present := r.ready[node]
	switch {
	case present && !ready:
		return "the agent's pod on " + node + " is not Ready"
	case !present && r.observed[node]:
		return "diskwarden only observes on " + node
	case !present && len(r.ready) > 0:
		return "there is no agent's pod on " + node
	default:
		return ""
	}
}

// Lag is the part of Silence that the PV shows.
func Lag(pv *corev1.PersistentVolume, node string, now time.Time) string {
	changed, state := pv.Status.LastPhaseTransitionTime, marks.StateOf(pv)
	hadTime := changed != nil && now.Sub(changed.Time) > lag
	behind := state != "" && (state == marks.StateBound) != (pv.Status.Phase == corev1.VolumeBound)
	if hadTime && behind {
		return fmt.Sprintf("the agent on %s has not noticed that the PV is %s", node, pv.Status.Phase)
	}
	return ""
}

// NodeState is what Kubernetes knows of a Node. The zero value is for one that is up, or cannot be read.
type NodeState int

// The states.
const (
	NodeUp NodeState = iota
	NodeDown
	NodeGone
)

// StateOf takes nil for a Node that does not exist.
func StateOf(node *corev1.Node) NodeState {
	notReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	}
	switch {
	case node == nil:
		return NodeGone
	case slices.ContainsFunc(node.Status.Conditions, notReady):
		return NodeDown
	default:
		return NodeUp
	}
}

// Silence says why no agent can be at work on the Node of that name, or "".
func (s NodeState) Silence(node string) string {
	switch s {
	case NodeGone:
		return "the Node " + node + " is gone"
	case NodeDown:
		return "the Node " + node + " is NotReady"
	default:
		return ""
	}
}
