package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
)

const (
	// pauseReadLife lets the wipes of a node share their reads of a pause.
	pauseReadLife = time.Second
	// pauseReadLimit is how long a read may take before the pause counts as set.
	pauseReadLimit = 5 * time.Second
	// pauseShownFor is how long a read stands in for a watch in the metrics.
	pauseShownFor = 30 * time.Second
	// maxPauseReason bounds what is quoted on each PV.
	maxPauseReason = 200

	nodeKind, classKind = "Node", "StorageClass"
)

// pauses is reconcile.Pauses on a real API server.
type pauses struct {
	client kubernetes.Interface
	node   metrics.Pausable
	// changed is told when a watch shows a pause come or go.
	changed func()

	mu sync.Mutex
	// watched holds each pause that a watch shows.
	watched map[metrics.Pausable]pause
	reads   map[metrics.Pausable]pauseRead
}

// pause is what one object says. It is zero for an object that does not exist.
type pause struct {
	uid types.UID
	// why is "" if the object has no pause.
	why string
}

type pauseRead struct {
	pause
	err error
	at  time.Time
}

func newPauses(client kubernetes.Interface, node string, changed func()) *pauses {
	return &pauses{
		client: client, node: metrics.Pausable{Kind: nodeKind, Name: node}, changed: changed,
		watched: map[metrics.Pausable]pause{}, reads: map[metrics.Pausable]pauseRead{},
	}
}

func classNamed(name string) metrics.Pausable { return metrics.Pausable{Kind: classKind, Name: name} }

func pauseOf(kind string, object metav1.Object) pause {
	p := pause{uid: object.GetUID()}
	if reason, paused := object.GetAnnotations()[marks.AnnPause]; paused {
		p.why = fmt.Sprintf("the %s %s is paused (%s=%.*s)", kind, object.GetName(), marks.AnnPause, maxPauseReason, discovery.Printable(reason))
	}
	return p
}

// joined is the pause of a Node and a StorageClass together.
func joined(node, class pause) decide.Pause {
	both := decide.Pause{Why: cmp.Or(node.why, class.why)}
	if node.why != "" {
		both.Holders.Node = node.uid
	}
	if class.why != "" {
		both.Holders.Class = class.uid
	}
	return both
}

func (p *pauses) Known(class string) decide.Pause {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := joined(p.watched[p.node], p.watched[classNamed(class)])
	known.Watched = known.Set()
	return known
}

func (p *pauses) Read(ctx context.Context, class string, fresh bool) decide.Pause {
	ctx, cancel := context.WithTimeout(ctx, pauseReadLimit)
	defer cancel()
	objects := []metrics.Pausable{p.node, classNamed(class)}
	reads := make([]pauseRead, len(objects))
	var both errgroup.Group
	for i, object := range objects {
		both.Go(func() error { reads[i] = p.read(ctx, object, fresh); return reads[i].err })
	}
	_ = both.Wait() // the loop below reports each error with its object
	for i, read := range reads {
		if read.err != nil {
			// The error's text is left out. It may differ from try to try, and each change of the
			// status would be a write to the PV.
			return decide.Pause{Why: fmt.Sprintf("the %s %s cannot be read%s, so it counts as paused", objects[i].Kind, objects[i].Name, statusReason(read.err))}
		}
		if read.why != "" {
			break
		}
	}
	found := joined(reads[0].pause, reads[1].pause)
	if found.Read = true; !found.Set() {
		found.Unpaused = []types.UID{reads[0].uid, reads[1].uid}
	}
	return found
}

func statusReason(err error) string {
	if reason := apierrors.ReasonForError(err); reason != metav1.StatusReasonUnknown {
		return " (" + string(reason) + ")"
	}
	return ""
}

func (p *pauses) read(ctx context.Context, object metrics.Pausable, fresh bool) pauseRead {
	p.mu.Lock()
	last := p.reads[object]
	p.mu.Unlock()
	if !fresh && time.Since(last.at) < pauseReadLife || object.Name == "" {
		return last
	}
	read := pauseRead{at: time.Now()}
	read.err = insist(ctx, func() (err error) {
		var found metav1.Object
		if object.Kind == nodeKind {
			found, err = p.client.CoreV1().Nodes().Get(ctx, object.Name, metav1.GetOptions{})
		} else {
			found, err = p.client.StorageV1().StorageClasses().Get(ctx, object.Name, metav1.GetOptions{})
		}
		if err == nil {
			read.pause = pauseOf(object.Kind, found)
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if read.at.After(p.reads[object].at) {
		p.reads[object] = read
	}
	return read
}

// edit changes what the watches show, and tells if that matters.
func (p *pauses) edit(change func(watched map[metrics.Pausable]pause)) {
	p.mu.Lock()
	before := maps.Clone(p.watched)
	change(p.watched)
	maps.DeleteFunc(p.watched, func(_ metrics.Pausable, p pause) bool { return p.why == "" })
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
	p.edit(func(watched map[metrics.Pausable]pause) { watched[p.node] = pauseOf(nodeKind, node) })
}

func (p *pauses) seeClasses(classes []*storagev1.StorageClass) {
	p.edit(func(watched map[metrics.Pausable]pause) {
		maps.DeleteFunc(watched, func(object metrics.Pausable, _ pause) bool { return object.Kind == classKind })
		for _, class := range classes {
			watched[classNamed(class.Name)] = pauseOf(classKind, class)
		}
	})
}

func (p *pauses) seeClass(class *storagev1.StorageClass, deleted bool) {
	p.edit(func(watched map[metrics.Pausable]pause) {
		if watched[classNamed(class.Name)] = pauseOf(classKind, class); deleted {
			delete(watched, classNamed(class.Name))
		}
	})
}

// shown says of the Node, and of each of the classes, whether it is paused.
func (p *pauses) shown(classes []string) map[metrics.Pausable]bool {
	objects := []metrics.Pausable{p.node}
	for _, class := range classes {
		objects = append(objects, classNamed(class))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := map[metrics.Pausable]bool{}
	for _, object := range objects {
		read := p.reads[object]
		paused[object] = p.watched[object].why != "" || (read.why != "" || read.err != nil) && time.Since(read.at) < pauseShownFor
	}
	return paused
}
