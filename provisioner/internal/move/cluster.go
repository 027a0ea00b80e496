package move

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

const (
	// fewNodes is how many nodes are read one by one, before one list is the cheaper way.
	fewNodes = 8
	// everyNode is the key of what was listed for all of them.
	everyNode = ""
)

// cluster is one look at the API server. It reads live, but for spares and the
// agents' pods, and each list once.
// After a failed read it gives nothing more, and err has the cause: whoever
// draws a conclusion from it checks err first.
type cluster struct {
	Mover
	ctx context.Context
	err error

	pods     map[string][]*placement.Pod
	sets     map[string][]*appsv1.StatefulSet
	budgets  map[string][]budget
	owners   map[string]ownerList
	pvs      map[string][]*corev1.PersistentVolume
	nodes    map[string]*corev1.Node
	allNodes map[string]map[string]*corev1.Node
	agents   map[string]agentstatus.Roll
}

func (m Mover) look(ctx context.Context) *cluster { return &cluster{Mover: m, ctx: ctx} }

// read gives the zero value for an object that does not exist.
func read[V any](c *cluster, what string, get func() (V, error)) (value V) {
	if c.err != nil {
		return value
	}
	got, err := get()
	if err == nil {
		return got
	}
	if !apierrors.IsNotFound(err) {
		c.err = fmt.Errorf("cannot read %s: %w", what, err)
	}
	return value
}

func readOnce[V any](c *cluster, known *map[string]V, key, what string, get func() (V, error)) V {
	if *known == nil {
		*known = map[string]V{}
	}
	if _, ok := (*known)[key]; !ok {
		(*known)[key] = read(c, what, get)
	}
	return (*known)[key]
}

func (c *cluster) podsIn(namespace string) []*placement.Pod {
	return readOnce(c, &c.pods, namespace, "the pods of "+namespace, func() ([]*placement.Pod, error) {
		var roster placement.Roster
		err := kube.Each(c.ctx, c.client.CoreV1().Pods(namespace).List, metav1.ListOptions{}, roster.Add)
		return roster.Pods, err
	})
}

func (c *cluster) statefulSetsIn(namespace string) []*appsv1.StatefulSet {
	return readOnce(c, &c.sets, namespace, "the StatefulSets of "+namespace, func() ([]*appsv1.StatefulSet, error) {
		return kube.All[*appsv1.StatefulSet](c.ctx, c.client.AppsV1().StatefulSets(namespace).List, metav1.ListOptions{})
	})
}

func (c *cluster) budgetsIn(namespace string) []budget {
	return readOnce(c, &c.budgets, namespace, "the disruption budgets of "+namespace, func() (budgets []budget, err error) {
		err = kube.Each(c.ctx, c.client.PolicyV1().PodDisruptionBudgets(namespace).List, metav1.ListOptions{}, func(b *policyv1.PodDisruptionBudget) {
			// Kubernetes too takes a broken selector to match nothing.
			if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
				budgets = append(budgets, budget{b, selector})
			}
		})
		return budgets, err
	})
}

// pvsLabelled asks the server's cache, since etcd may have to read every PV for a selector. That
// will do for spares: the worst that a stale one can cause is a Pending pod.
func (c *cluster) pvsLabelled(selector string) []*corev1.PersistentVolume {
	return readOnce(c, &c.pvs, selector, "the PVs", func() ([]*corev1.PersistentVolume, error) {
		pvs, _, err := c.listPVs(metav1.ListOptions{LabelSelector: selector, ResourceVersion: "0"})
		return pvs, err
	})
}

// listPVs makes one request. next is set if there is another page.
func (c *cluster) listPVs(only metav1.ListOptions) (pvs []*corev1.PersistentVolume, next string, err error) {
	page, err := c.client.CoreV1().PersistentVolumes().List(c.ctx, only)
	if err != nil {
		return nil, "", err
	}
	for i := range page.Items {
		pvs = append(pvs, &page.Items[i])
	}
	return pvs, page.Continue, nil
}

// node gives nil for one that does not exist. Of a listed one it keeps only what a move reads.
func (c *cluster) node(name string) *corev1.Node {
	if _, known := c.nodes[name]; known || name == "" {
		return c.nodes[name]
	}
	if len(c.nodes) < fewNodes {
		return readOnce(c, &c.nodes, name, "the Node "+name, func() (*corev1.Node, error) {
			return c.client.CoreV1().Nodes().Get(c.ctx, name, metav1.GetOptions{})
		})
	}
	return readOnce(c, &c.allNodes, everyNode, "the Nodes", func() (map[string]*corev1.Node, error) {
		nodes := map[string]*corev1.Node{}
		return nodes, kube.Each(c.ctx, c.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(n *corev1.Node) {
			nodes[n.Name] = placement.TrimNode(n)
		})
	})[name]
}

func (c *cluster) pv(name string) *corev1.PersistentVolume {
	if name == "" {
		return nil
	}
	return read(c, "the PV "+name, func() (*corev1.PersistentVolume, error) {
		return c.client.CoreV1().PersistentVolumes().Get(c.ctx, name, metav1.GetOptions{})
	})
}

func (c *cluster) claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return read(c, "the claim "+namespace+"/"+name, func() (*corev1.PersistentVolumeClaim, error) {
		return c.client.CoreV1().PersistentVolumeClaims(namespace).Get(c.ctx, name, metav1.GetOptions{})
	})
}

// boundClaim gives nil unless the claim has a volume, and is not being deleted.
func (c *cluster) boundClaim(namespace, name string) *corev1.PersistentVolumeClaim {
	if claim := c.claim(namespace, name); !deleted(claim) && claim.Spec.VolumeName != "" {
		return claim
	}
	return nil
}

func deleted(claim *corev1.PersistentVolumeClaim) bool {
	return claim == nil || claim.DeletionTimestamp != nil
}

// silence says why the health on a managed PV cannot be believed, or "".
func (c *cluster) silence(pv *corev1.PersistentVolume) string {
	name := marks.NodeOf(pv)
	if why := agentstatus.StateOf(c.node(name)).Silence(name); why != "" {
		return why
	}
	called := name
	if _, known := c.agents[name]; !known && len(c.agents) >= fewNodes {
		called = everyNode
	}
	roll := readOnce(c, &c.agents, called, "the agents' pods", func() (agentstatus.Roll, error) {
		roll, err := agentstatus.Call(c.ctx, c.client.CoreV1(), called)
		if apierrors.IsForbidden(err) {
			return roll, nil // someone who may see only their own namespace has the other signs
		}
		return roll, err
	})
	return roll.Silence(pv, name, time.Now())
}
