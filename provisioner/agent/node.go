package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
	"github.com/diskwarden/diskwarden/provisioner/internal/retired"
)

const (
	unretireRefused decide.EventReason = "UnretireRefused"
	eraseRefused    decide.EventReason = "EraseRefused"
	// discoveryMargin is added to the probe timeout: a disk that has no PV by
	// then no longer holds the start-up taint.
	discoveryMargin = 15 * time.Second
)

func nodeOf(n *corev1.Node) *reconcile.Node {
	return &reconcile.Node{Name: n.Name, UID: n.UID, Labels: n.Labels, Created: n.CreationTimestamp.Time}
}

func (a *agent) readNode(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	node, err := a.cluster.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot read the Node %q, which MY_NODE_NAME names: %w", a.NodeName, err)
	}
	if node.Labels[corev1.LabelHostname] == "" {
		return fmt.Errorf("the Node %s lacks the label %s, which PVs are pinned by; add it", a.NodeName, corev1.LabelHostname)
	}
	a.node.Store(node)
	return nil
}

// watchNode takes a re-created Node object for the same node.
func (a *agent) watchNode(ctx context.Context) {
	seen := func(node *corev1.Node, deleted bool) {
		a.pauses.seeNode(node)
		if node.Labels[corev1.LabelHostname] == "" {
			return
		}
		known := nodeOf(node)
		known.Deleted = deleted
		a.reconciler.SetNode(*known)
		if before := a.node.Swap(node); !maps.Equal(before.Labels, node.Labels) {
			a.rescan.raise()
		}
		a.resyncNode.raise()
	}
	go follower[*corev1.Node]{
		source: a.coreSource("nodes", "", "metadata.name="+a.NodeName), changed: seen,
		listed: func(nodes []*corev1.Node) {
			if len(nodes) == 0 {
				seen(a.node.Load(), true)
			} else {
				seen(nodes[0], false)
			}
		},
	}.run(ctx)
}

func (a *agent) nodeEvent(reason decide.EventReason, message string) {
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: a.node.Load().UID}
	a.cluster.send(about, decide.Event{Warning: true, Reason: reason, Message: message})
}

func (a *agent) recallRetired(context.Context) error {
	node := a.node.Load().DeepCopy()
	err := a.reconciler.Retired.Recall(marks.RetiredOn(node))
	// No pass may come before it is known whether the list is full.
	a.reconciler.SetListFull(marks.SetRetired(node, a.reconciler.Retired.List()))
	return err
}

// awaitDiscovery notes when every entry has its PV, or a reason for none.
func (a *agent) awaitDiscovery(ctx context.Context) {
	deadline := time.Now().Add(a.config.Load().Health.Timeout + discoveryMargin)
	done := func() bool { return a.scanner.linker.settled.Load() && a.reconciler.Discovered() && a.allAdopted() }
	for ctx.Err() == nil && time.Now().Before(deadline) && !done() {
		kube.Sleep(ctx, 100*time.Millisecond)
	}
	a.discovered.Store(true)
	a.resyncNode.raise()
}

// followNode keeps the Node's annotations, and lifts its start-up taint.
func (a *agent) followNode(ctx context.Context) {
	var untainted types.UID
	var failure string
	// marked says that the Node has been seen with the mark of the search.
	var marked bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.resyncNode:
		}
		began, node, cfg := time.Now(), a.node.Load(), a.config.Load()
		want := node.DeepCopy()
		hasStartTaint := cfg.RemoveStartTaint && cfg.StartTaintKey != ""
		lift := hasStartTaint && a.discovered.Load() && untainted != node.UID
		if lift {
			want.Spec.Taints = slices.DeleteFunc(want.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cfg.StartTaintKey })
		}
		// A restore that takes the mark away may have taken our label off PVs too.
		if _, searched := node.Annotations[marks.AnnSearched]; searched {
			marked = true
		} else if marked {
			marked = a.reconciler.Search(ctx) != nil
		}
		if !marked && a.discovered.Load() && a.allAdopted() {
			marks.SetAnnotation(want, marks.AnnSearched, "true")
		}
		err := a.answerRequests(want)
		if err == nil {
			a.listRetired(want, a.reconciler.Retired.List())
		}
		rest := min(restFactor*time.Since(began), time.Second)
		err = errors.Join(err, a.patchNode(ctx, node, want))
		switch {
		case err == nil && lift:
			untainted = node.UID
		case err == nil, apierrors.IsConflict(err), apierrors.IsNotFound(err), ctx.Err() != nil:
			// The watch brings the newer Node.
		case err.Error() != failure:
			failure = err.Error()
			a.Log.Error("cannot update the Node; it is tried again after the next scan", "error", err)
		}
		kube.Sleep(ctx, rest)
	}
}

func ids(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// answerRequests carries out what an admin has asked on the Node for retired volumes.
func (a *agent) answerRequests(node *corev1.Node) error {
	for _, id := range ids(node.Annotations[marks.AnnUnretire]) {
		switch err := a.reconciler.Retired.TakeBack(id); {
		case err == nil:
			a.Log.Info("retired volume taken back", "id", id)
		case !errors.Is(err, retired.ErrNotRetired):
			return err
		case !slices.ContainsFunc(marks.RetiredOn(node), func(r marks.Retired) bool { return r.ID == id }):
			a.nodeEvent(unretireRefused, err.Error())
		}
	}
	delete(node.Annotations, marks.AnnUnretire)

	if err := a.reconciler.Retired.Watch(); err != nil {
		return err
	}
	for _, id := range ids(node.Annotations[marks.AnnErase]) {
		switch err := a.reconciler.Retired.AskToErase(id); {
		case errors.Is(err, retired.ErrNotRetired), errors.Is(err, retired.ErrNotErasable):
			a.nodeEvent(eraseRefused, err.Error())
		case err != nil:
			return err
		}
	}
	delete(node.Annotations, marks.AnnErase)
	return nil
}

// listRetired lists on the Node what is retired, and lights what it is asked to.
func (a *agent) listRetired(node *corev1.Node, list []marks.Retired) {
	wanted, located := ids(node.Annotations[marks.AnnLocateRetired]), map[string]string{}
	for _, entry := range marks.RetiredOn(node) {
		located[entry.ID] = entry.Located
	}
	for i := range list {
		entry := &list[i]
		asked := slices.Contains(wanted, entry.ID)
		entry.Located = located[entry.ID]
		if asked != (entry.Located != "") {
			entry.Located = a.reconciler.Retired.Light(*entry, asked)
			if !asked {
				entry.Located = ""
			}
		}
	}
	a.reconciler.SetListFull(marks.SetRetired(node, list))
}

func (a *agent) patchNode(ctx context.Context, old, want *corev1.Node) error {
	if maps.Equal(old.Annotations, want.Annotations) && len(old.Spec.Taints) == len(want.Spec.Taints) {
		return nil
	}
	patch := kube.Patch{Version: old.ResourceVersion, Annotations: kube.Values{}}
	for _, key := range []string{marks.AnnSearched, marks.AnnRetired, marks.AnnUnretire, marks.AnnErase} {
		patch.Annotations[key] = nil
		if value := want.Annotations[key]; value != "" {
			patch.Annotations[key] = &value
		}
	}
	if len(old.Spec.Taints) != len(want.Spec.Taints) {
		patch.Taints = &want.Spec.Taints
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	patched, err := kube.Apply(ctx, a.cluster.client.CoreV1().Nodes(), a.NodeName, patch, metav1.PatchOptions{})
	if err == nil {
		a.node.CompareAndSwap(old, patched)
	}
	return err
}
