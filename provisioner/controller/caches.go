package controller

import (
	"context"
	"errors"
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const byAlias = "alias"

func (c *controller) cachedVolumes() iter.Seq[*volume] {
	return func(yield func(*volume) bool) {
		for _, object := range c.pvs.GetStore().List() {
			if v, ok := object.(*volume); ok && !yield(v) {
				return
			}
		}
	}
}

func (c *controller) watch(ctx context.Context) error {
	var ours string
	if len(c.Classes) == 0 {
		ours = marks.LabelNode
	}
	core := c.client.CoreV1()
	c.nodes = cache.NewSharedIndexInformer(slimSource(core.Nodes(), "", c.slim), &corev1.Node{}, c.Resync, cache.Indexers{
		byAlias: func(node any) ([]string, error) { return aliases(node), nil },
	})
	c.pvs = cache.NewSharedIndexInformer(slimSource(core.PersistentVolumes(), ours, c.slim), &corev1.PersistentVolume{}, c.Resync, nil)
	slim := func(object any) (any, error) {
		if o, ok := object.(runtime.Object); ok {
			return c.slim(o), nil
		}
		return object, nil
	}
	_, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(node any) { c.returned(aliases(node)) }})
	if err = errors.Join(err, c.nodes.SetTransform(slim), c.pvs.SetTransform(slim)); err != nil {
		return err
	}
	go c.nodes.RunWithContext(ctx)
	go c.pvs.RunWithContext(ctx)
	return nil
}

// slim keeps only what is read here, as the caches hold a whole cluster.
func (c *controller) slim(object runtime.Object) runtime.Object {
	switch o := object.(type) {
	case *corev1.Node:
		labels := map[string]string{corev1.LabelHostname: o.Labels[corev1.LabelHostname]}
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.Name, ResourceVersion: o.ResourceVersion, Labels: labels}}
	case *corev1.PersistentVolume:
		return volumeOf(o, c.Classes)
	default:
		return object
	}
}

type listObject interface {
	runtime.Object
	metav1.ListInterface
}

type resourceClient[List listObject] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// slimSource lists page by page, and slims each page before the next. An informer's own
// list asks the server's cache, which ignores the size of a page, and slims only at the end.
func slimSource[List listObject](client resourceClient[List], selector string, slim func(runtime.Object) runtime.Object) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			all := &internalversion.List{}
			page := func(ctx context.Context, o metav1.ListOptions) (List, error) {
				list, err := client.List(ctx, o)
				if err == nil {
					all.ResourceVersion = list.GetResourceVersion()
				}
				return list, err
			}
			err := kube.Each(ctx, page, metav1.ListOptions{LabelSelector: selector}, func(item runtime.Object) { all.Items = append(all.Items, slim(item)) })
			return all, err
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector = selector
			return client.Watch(ctx, o)
		},
	}
}

// aliases are the two names of a Node, which often differ.
func aliases(object any) []string {
	node, ok := object.(*corev1.Node)
	if !ok {
		return nil
	}
	return []string{node.Name, node.Labels[corev1.LabelHostname]}
}
