package controller

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const byAlias = "alias"

func (c *controller) cachedPVs() (pvs []*corev1.PersistentVolume) {
	for _, object := range c.pvs.GetStore().List() {
		if pv, ok := object.(*corev1.PersistentVolume); ok {
			pvs = append(pvs, pv)
		}
	}
	return pvs
}

func (c *controller) watch(ctx context.Context) error {
	c.nodes = coreinformers.NewNodeInformer(c.client, c.Resync, cache.Indexers{
		byAlias: func(node any) ([]string, error) { return aliases(node), nil },
	})
	c.pvs = coreinformers.NewFilteredPersistentVolumeInformer(c.client, c.Resync, nil, func(o *metav1.ListOptions) {
		if len(c.Classes) == 0 {
			o.LabelSelector = marks.LabelNode
		}
	})
	_, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(node any) { c.returned(aliases(node)) }})
	if err = errors.Join(err, c.nodes.SetTransform(slim), c.pvs.SetTransform(slim)); err != nil {
		return err
	}
	go c.nodes.RunWithContext(ctx)
	go c.pvs.RunWithContext(ctx)
	return nil
}

// slim keeps only what is read here, as the caches hold a whole cluster.
func slim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		labels := map[string]string{corev1.LabelHostname: o.Labels[corev1.LabelHostname]}
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.Name, ResourceVersion: o.ResourceVersion, Labels: labels}}, nil
	case *corev1.PersistentVolume:
		o.ManagedFields = nil
		maps.DeleteFunc(o.Labels, func(key, _ string) bool {
			return key != marks.LabelNode && key != marks.LabelHealth && key != marks.LabelAttention
		})
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool {
			switch key {
			case marks.AnnNodeName, marks.AnnMoving, marks.AnnFailure:
				return false
			case marks.AnnDisks:
				return !marks.Broken(o)
			default:
				return true
			}
		})
	}
	return object, nil
}

// aliases are the two names of a Node, which often differ.
func aliases(object any) []string {
	node, ok := object.(*corev1.Node)
	if !ok {
		return nil
	}
	return []string{node.Name, node.Labels[corev1.LabelHostname]}
}
