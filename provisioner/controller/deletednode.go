package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// orphan is a PV whose Nodes have been gone without a break.
type orphan struct {
	nodes []string
	since time.Time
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
	labelled := next.byLabel() && len(names) > 0
	return err != nil || slices.Contains(names, node) || labelled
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
func (c *controller) overdue() (due []*volume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	orphans := map[types.UID]orphan{}
	for pv := range c.cachedVolumes() {
		if pv.next == leave || slices.ContainsFunc(pv.nodes, func(node string) bool { return c.cached(node, pv.next) }) {
			continue
		}
		o, known := c.orphans[pv.UID]
		o.nodes = pv.nodes
		if !known {
			o.since = time.Now()
			c.announce(pv)
		}
		orphans[pv.UID] = o
		if time.Since(o.since) >= c.Delay {
			due = append(due, pv)
		}
	}
	c.orphans = orphans
	return due
}

func (c *controller) announce(pv *volume) {
	c.Log.Info("the node of a volume is gone", "pv", pv.Name, "nodes", pv.nodes)
	if pv.next == deleteClaim {
		c.recorder.Eventf(pv.claim, corev1.EventTypeWarning, "ReferencedNodeDeleted",
			"The Node %s of the volume %s is gone. Unless it returns within %s, this claim is deleted.", pv.nodes[0], pv.Name, c.Delay)
	}
}

// act decides again from live reads, and writes only the version that it read.
func (c *controller) act(ctx context.Context, name string, uid types.UID) error {
	pvs := c.client.CoreV1().PersistentVolumes()
	pv, err := pvs.Get(ctx, name, metav1.GetOptions{})
	if err != nil || pv.UID != uid {
		return unlessOutdated(err)
	}
	next, nodes := plan(pv, c.Classes)
	for _, node := range nodes {
		exists, err := c.exists(ctx, node, next)
		if err != nil {
			return fmt.Errorf("cannot confirm that the Node %s is gone: %w", node, err)
		}
		if exists {
			c.returned([]string{node})
			return nil
		}
	}
	if next == leave {
		return nil
	}
	switch pause := kube.ReadPause(ctx, c.client, kube.Class(pv.Spec.StorageClassName)); {
	case pause.Set:
		return nil
	case pause.Holds():
		return pause.Objection()
	}
	node := cmp.Or(pv.Annotations[marks.AnnNodeName], nodes[0])
	remove := func() error { return pvs.Delete(ctx, name, kube.Exactly(pv)) }
	switch {
	case next == deleteClaim:
		return c.deleteClaim(ctx, pv)
	case next == releaseFinalizer:
		return c.note(c.end(ctx, pv, node, func() error {
			pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == marks.Finalizer })
			_, err := pvs.Update(ctx, pv, metav1.UpdateOptions{})
			return err
		}), "finalizer released", pv, c.metrics.finalizers)
	case slices.Contains(pv.Finalizers, marks.Finalizer): // it ends later, with the finalizer
		err = remove()
	default:
		err = c.end(ctx, pv, node, remove)
	}
	return c.note(err, "volume deleted", pv, c.metrics.volumes, string(pv.Status.Phase))
}

func (c *controller) exists(ctx context.Context, node string, next action) (bool, error) {
	nodes := c.client.CoreV1().Nodes()
	if _, err := nodes.Get(ctx, node, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err == nil, err
	}
	if !next.byLabel() || len(validation.IsValidLabelValue(node)) > 0 {
		return false, nil
	}
	labelled, err := nodes.List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelHostname + "=" + node})
	return err == nil && len(labelled.Items) > 0, err
}

func (c *controller) deleteClaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	ref := pv.Spec.ClaimRef
	claims := c.client.CoreV1().PersistentVolumeClaims(ref.Namespace)
	claim, err := claims.Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return unlessOutdated(err)
	}
	ownsPV := claim.UID == ref.UID && claim.Spec.VolumeName == pv.Name
	if !ownsPV || claim.DeletionTimestamp != nil {
		return nil
	}
	return c.note(claims.Delete(ctx, claim.Name, kube.Exactly(claim)), "claim deleted", pv, c.metrics.claims)
}

// note counts and logs the outcome of a write.
func (c *controller) note(err error, done string, pv *corev1.PersistentVolume, counters outcomes, labels ...string) error {
	if err == nil {
		counters.done.WithLabelValues(labels...).Inc()
		c.Log.Info(done, "pv", pv.Name, "phase", pv.Status.Phase)
	} else if err = unlessOutdated(err); err != nil {
		counters.failed.WithLabelValues(labels...).Inc()
	}
	return err
}
