package move

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/internal/rollcall"
)

// cluster is one look at the API server. It reads each thing live, and once.
// After a failed read it gives nothing more, and err has the cause: whoever
// draws a conclusion from it checks err first.
type cluster struct {
	ctx    context.Context
	client kubernetes.Interface
	err    error

	pods   map[string][]*corev1.Pod
	sets   map[string][]*appsv1.StatefulSet
	pvs    map[string][]*corev1.PersistentVolume
	nodes  map[string]*corev1.Node
	agents map[string]rollcall.Roll
}

func (m Mover) look(ctx context.Context) *cluster { return &cluster{ctx: ctx, client: m.Client} }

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

func listAll[Item, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), selector string) (items []Item, err error) {
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return list(ctx, o) })
	err = pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(object runtime.Object) error {
		if item, ok := object.(Item); ok {
			items = append(items, item)
		}
		return nil
	})
	return items, err
}

func (c *cluster) podsIn(namespace string) []*corev1.Pod {
	return readOnce(c, &c.pods, namespace, "the pods of "+namespace, func() ([]*corev1.Pod, error) {
		return listAll[*corev1.Pod](c.ctx, c.client.CoreV1().Pods(namespace).List, "")
	})
}

func (c *cluster) statefulSetsIn(namespace string) []*appsv1.StatefulSet {
	return readOnce(c, &c.sets, namespace, "the StatefulSets of "+namespace, func() ([]*appsv1.StatefulSet, error) {
		return listAll[*appsv1.StatefulSet](c.ctx, c.client.AppsV1().StatefulSets(namespace).List, "")
	})
}

// managedPVs are all that an agent looks after.
func (c *cluster) managedPVs() []*corev1.PersistentVolume {
	return readOnce(c, &c.pvs, "", "the PVs", func() ([]*corev1.PersistentVolume, error) {
		return listAll[*corev1.PersistentVolume](c.ctx, c.client.CoreV1().PersistentVolumes().List, pvmeta.LabelNode)
	})
}

func (c *cluster) node(name string) *corev1.Node {
	if name == "" {
		return nil
	}
	return readOnce(c, &c.nodes, name, "the Node "+name, func() (*corev1.Node, error) {
		return c.client.CoreV1().Nodes().Get(c.ctx, name, metav1.GetOptions{})
	})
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

func (c *cluster) replicaSet(namespace, name string) *appsv1.ReplicaSet {
	return read(c, "the ReplicaSet "+namespace+"/"+name, func() (*appsv1.ReplicaSet, error) {
		return c.client.AppsV1().ReplicaSets(namespace).Get(c.ctx, name, metav1.GetOptions{})
	})
}

// silence says why the health on a managed PV cannot be believed, or "".
func (c *cluster) silence(pv *corev1.PersistentVolume) string {
	name := pvmeta.NodeOf(pv)
	if c.node(name) == nil {
		return "the Node " + name + " is gone"
	}
	roll := readOnce(c, &c.agents, name, "the agents' pods", func() (rollcall.Roll, error) {
		roll, err := rollcall.Call(c.ctx, c.client.CoreV1(), name)
		if apierrors.IsForbidden(err) {
			return roll, nil // someone who may see only their own namespace has the other signs
		}
		return roll, err
	})
	return roll.Silence(pv, name, time.Now())
}
