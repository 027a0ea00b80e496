package agent

import (
	"context"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
)

const (
	// pauseReadLife lets the wipes of a node share their reads of a pause.
	pauseReadLife = time.Second
	// pauseReadLimit is how long a read may take before the pause counts as set.
	pauseReadLimit = 5 * time.Second
	// failureShownFor is how long the metrics show a failed read as a pause.
	failureShownFor = 30 * time.Second
)

// pauses is reconcile.Pauses on a real API server.
type pauses struct {
	client kubernetes.Interface
	node   kube.Pausable
	// changed is told when a watch shows a pause come or go.
	changed func()

	mu sync.Mutex
	// watched holds each pause that a watch shows.
	watched map[kube.Pausable]kube.Pause
	reads   map[kube.Pausable]pauseRead
}

type pauseRead struct {
	kube.Pause
	at time.Time
}

func newPauses(client kubernetes.Interface, node string, changed func()) *pauses {
	return &pauses{
		client: client, node: kube.Node(node), changed: changed,
		watched: map[kube.Pausable]kube.Pause{}, reads: map[kube.Pausable]pauseRead{},
	}
}

// joined is the pause of a Node and a StorageClass together.
func joined(node, class kube.Pause) decide.Pause {
	var both decide.Pause
	if class.Set {
		both.Why, both.Holders.Class = class.Why(), class.UID
	}
	if node.Set {
		both.Why, both.Holders.Node = node.Why(), node.UID
	}
	return both
}

func (p *pauses) Known(class string) decide.Pause {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := joined(p.watched[p.node], p.watched[kube.Class(class)])
	known.Watched = known.Set()
	return known
}

func (p *pauses) Read(ctx context.Context, class string, fresh bool) decide.Pause {
	ctx, cancel := context.WithTimeout(ctx, pauseReadLimit)
	defer cancel()
	var ofNode, ofClass kube.Pause
	var both sync.WaitGroup
	both.Go(func() { ofNode = p.read(ctx, p.node, fresh) })
	both.Go(func() { ofClass = p.read(ctx, kube.Class(class), fresh) })
	both.Wait()
	switch {
	case ofNode.Err != nil:
		return decide.Pause{Why: ofNode.Why()}
	case ofClass.Err != nil && !ofNode.Set:
		return decide.Pause{Why: ofClass.Why()}
	}
	found := joined(ofNode, ofClass)
	found.Read = true
	if !found.Set() {
		found.Unpaused = []types.UID{ofNode.UID, ofClass.UID}
	}
	return found
}

func (p *pauses) read(ctx context.Context, object kube.Pausable, fresh bool) kube.Pause {
	p.mu.Lock()
	last := p.reads[object]
	p.mu.Unlock()
	if !fresh && time.Since(last.at) < pauseReadLife {
		return last.Pause
	}
	read := pauseRead{at: time.Now()}
	_ = kube.Insist(ctx, func() error { // read has the last error
		read.Pause = kube.ReadPause(ctx, p.client, object)
		return read.Err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if read.at.After(p.reads[object].at) {
		p.reads[object] = read
	}
	return read.Pause
}

// edit changes what the watches show, and tells if that matters.
func (p *pauses) edit(change func(watched map[kube.Pausable]kube.Pause)) {
	p.mu.Lock()
	before := maps.Clone(p.watched)
	change(p.watched)
	maps.DeleteFunc(p.watched, func(_ kube.Pausable, p kube.Pause) bool { return !p.Set })
	same := maps.Equal(before, p.watched)
	if !same {
		clear(p.reads)
	}
	p.mu.Unlock()
	if !same {
		p.changed()
	}
}

// seeNode is also given a deleted Node, whose pause lasts until it registers again.
func (p *pauses) seeNode(node *corev1.Node) {
	p.edit(func(watched map[kube.Pausable]kube.Pause) { watched[p.node] = kube.PauseOf(kube.NodeKind, node) })
}

func (p *pauses) seeClasses(classes []*storagev1.StorageClass) {
	p.edit(func(watched map[kube.Pausable]kube.Pause) {
		maps.DeleteFunc(watched, func(object kube.Pausable, _ kube.Pause) bool { return object.Kind == kube.ClassKind })
		for _, class := range classes {
			watched[kube.Class(class.Name)] = kube.PauseOf(kube.ClassKind, class)
		}
	})
}

func (p *pauses) seeClass(class *storagev1.StorageClass, deleted bool) {
	p.edit(func(watched map[kube.Pausable]kube.Pause) {
		watched[kube.Class(class.Name)] = kube.PauseOf(kube.ClassKind, class)
		if deleted {
			delete(watched, kube.Class(class.Name))
		}
	})
}

// shown says of the Node, and of each of the classes, whether it is paused.
func (p *pauses) shown(classes []string) map[metrics.Pausable]bool {
	objects := []kube.Pausable{p.node}
	for _, class := range classes {
		objects = append(objects, kube.Class(class))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := map[metrics.Pausable]bool{}
	for _, object := range objects {
		read := p.reads[object]
		unreadable := read.Err != nil && time.Since(read.at) < failureShownFor
		paused[metrics.Pausable{Kind: string(object.Kind), Name: object.Name}] = p.watched[object].Set || unreadable
	}
	return paused
}
