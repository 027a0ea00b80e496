package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

const (
	byAlias = "alias"
	// actTimeout bounds the few requests that one PV takes.
	actTimeout = time.Minute
)

// controller finds candidates in its caches. It acts on one only after live reads
// confirm it.
type controller struct {
	Options
	client     kubernetes.Interface
	records    *diskrecord.Client
	mover      move.Mover
	metrics    *metrics
	recorder   record.EventRecorder
	nodes, pvs cache.SharedIndexInformer

	mu      sync.Mutex
	orphans map[types.UID]orphan
}

// orphan is a PV whose Nodes have been gone without a break.
type orphan struct {
	nodes []string
	since time.Time
}

func (c *controller) run(ctx context.Context) error {
	events := record.NewBroadcaster()
	defer events.Shutdown()
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.client.CoreV1().Events("")})
	c.recorder = events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "cleanup-controller"})

	if err := c.watch(ctx); err != nil || !cache.WaitForCacheSync(ctx.Done(), c.nodes.HasSynced, c.pvs.HasSynced) {
		return err
	}
	c.Log.Info("watching for deleted nodes", "classes", c.Classes, "delay", c.Delay.String())
	var loops sync.WaitGroup
	defer loops.Wait()
	if len(c.AutoReplace.Classes) > 0 {
		r := &replacer{
			controller: c, tick: min(c.Interval, replaceTick),
			failures: &failures{classes: c.AutoReplace.Classes, now: time.Now, broken: map[types.UID]failure{}},
			cases:    map[types.UID]*replaceCase{},
		}
		listener, err := c.pvs.AddEventHandler(r.failures)
		if err != nil || !cache.WaitForCacheSync(ctx.Done(), listener.HasSynced) {
			return err
		}
		c.Log.Info("watching for failed disks", "classes", c.AutoReplace.Classes, "after", c.AutoReplace.After.String())
		loops.Go(func() { wait.UntilWithContext(ctx, r.sweep, r.tick) })
	}
	wait.UntilWithContext(ctx, c.sweep, c.Interval)
	return nil
}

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
			return key != marks.AnnNodeName && key != marks.AnnMoving && key != marks.AnnFailure && (key != marks.AnnDisks || !marks.Broken(o))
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

// returned starts the delay afresh, even for a Node that is gone again by the
// next sweep.
func (c *controller) returned(names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, o := range c.orphans {
		if slices.ContainsFunc(o.nodes, func(node string) bool { return slices.Contains(names, node) }) {
			delete(c.orphans, uid)
		}
	}
}

func (c *controller) cached(node string, next action) bool {
	names, err := c.nodes.GetIndexer().IndexKeys(byAlias, node)
	return err != nil || slices.Contains(names, node) || next.byLabel() && len(names) > 0
}

func (c *controller) sweep(ctx context.Context) {
	var workers errgroup.Group
	workers.SetLimit(c.Workers)
	for _, pv := range c.overdue() {
		workers.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, actTimeout)
			defer cancel()
			if err := c.act(limited, pv.Name, pv.UID); err != nil && ctx.Err() == nil {
				c.Log.Error("cannot clean up; it is tried again", "pv", pv.Name, "error", err)
			}
			return nil
		})
	}
	_ = workers.Wait() // each has logged its own error
}

// overdue lists the PVs that have been orphans for the whole delay.
func (c *controller) overdue() (due []*corev1.PersistentVolume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	orphans := map[types.UID]orphan{}
	for _, pv := range c.cachedPVs() {
		next, nodes := plan(pv, c.Classes)
		if next == leave || slices.ContainsFunc(nodes, func(node string) bool { return c.cached(node, next) }) {
			continue
		}
		o, known := c.orphans[pv.UID]
		if o.nodes = nodes; !known {
			o.since = time.Now()
			c.announce(pv, next, nodes)
		}
		if orphans[pv.UID] = o; time.Since(o.since) >= c.Delay {
			due = append(due, pv)
		}
	}
	c.orphans = orphans
	return due
}

func (c *controller) announce(pv *corev1.PersistentVolume, next action, nodes []string) {
	c.Log.Info("the node of a volume is gone", "pv", pv.Name, "nodes", nodes)
	if next == deleteClaim {
		c.recorder.Eventf(claimOf(pv), corev1.EventTypeWarning, "ReferencedNodeDeleted",
			"The Node %s of the volume %s is gone. Unless it returns within %s, this claim is deleted.", nodes[0], pv.Name, c.Delay)
	}
}

func claimOf(pv *corev1.PersistentVolume) *corev1.ObjectReference {
	ref := pv.Spec.ClaimRef
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
}
