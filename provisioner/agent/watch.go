package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// A watch is asked to end after one to one and a half times watchLife, and the next goes on
// from there. A silent one looks like a quiet one, until it fails to end.
const watchLife = 40 * time.Second

// watched is a kind of object that the agent watches.
type watched interface {
	*corev1.PersistentVolume | *corev1.Node | *storagev1.StorageClass
	runtime.Object
	GetResourceVersion() string
}

// follower lists and watches some objects. Unlike client-go's reflector, it
// lists again whenever a watch breaks: a restored API server accepts a watch
// from a resourceVersion that it has not reached, and then stays silent.
type follower[T watched] struct {
	source  cache.ListerWatcherWithContext
	listed  func([]T)
	changed func(object T, deleted bool)
	// broke, if set, is called before the pause that follows a broken watch or a failed list.
	broke func()
}

// coreSource selects objects of the core group.
func (a *agent) coreSource(resource, labels, fields string) cache.ListerWatcherWithContext {
	return cache.NewFilteredListWatchFromClient(a.cluster.client.CoreV1().RESTClient(), resource, "", func(o *metav1.ListOptions) {
		o.LabelSelector, o.FieldSelector = labels, fields
	})
}

// run ends with ctx. The client's transport reports each failure as a fault.
func (f follower[T]) run(ctx context.Context) {
	const first, last = 100 * time.Millisecond, 5 * time.Second
	for pause := first; ctx.Err() == nil; pause = min(2*pause, last) {
		began := time.Now()
		for version := f.list(ctx); version != ""; {
			version = f.watch(ctx, version)
		}
		if f.broke != nil {
			f.broke()
		}
		if time.Since(began) > 2*last {
			pause = first
		}
		kube.Sleep(ctx, wait.Jitter(pause, 1))
	}
}

// list gives the version to watch from, or "" if it failed. It is served from
// the API server's cache, so it may be behind; the watch then catches up.
func (f follower[T]) list(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	list, err := f.source.ListWithContext(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return ""
	}
	var objects []T
	header, headerErr := meta.ListAccessor(list)
	if errors.Join(headerErr, meta.EachListItemWithAlloc(list, func(object runtime.Object) error {
		objects = append(objects, object.(T))
		return nil
	})) != nil {
		return ""
	}
	f.listed(objects)
	return header.GetResourceVersion()
}

// watch gives the version to go on from if the watch ran its full time, and ""
// if it broke.
func (f follower[T]) watch(ctx context.Context, version string) string {
	began, life := time.Now(), wait.Jitter(watchLife, 0.5).Truncate(time.Second)
	ctx, cancel := context.WithTimeout(ctx, life+passTimeout)
	defer cancel()
	events, err := f.source.WatchWithContext(ctx, metav1.ListOptions{
		ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(life.Seconds())),
	})
	if err != nil {
		return ""
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return "" // an error, such as a version that has expired
		}
		version = object.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.changed(object, event.Type == watch.Deleted)
		}
	}
	if time.Since(began) < life || ctx.Err() != nil {
		return ""
	}
	return version
}

func (a *agent) ownPVs() cache.ListerWatcherWithContext {
	return a.coreSource("persistentvolumes", marks.LabelNode+"="+marks.NodeLabel(a.NodeName), "")
}

// watchPVs follows the PVs with this node's label. The function that it
// returns succeeds once all are known.
func (a *agent) watchPVs(ctx context.Context) func(context.Context) error {
	listed := make(chan struct{})
	announce := sync.OnceFunc(func() { close(listed) })
	go follower[*corev1.PersistentVolume]{
		source:  a.ownPVs(),
		listed:  func(pvs []*corev1.PersistentVolume) { a.reconciler.Listed(pvs); announce() },
		changed: a.reconciler.Watched,
		broke:   a.reconciler.Foreign.Forget,
	}.run(ctx)
	return func(ctx context.Context) error {
		select {
		case <-listed:
			return nil
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
		}
		return errors.Join(errors.New("the node's PVs have not been listed yet"), a.faults.get(apiFault))
	}
}

func (a *agent) resync(ctx context.Context) {
	for {
		kube.Sleep(ctx, wait.Jitter(a.config.Load().MinResyncPeriod, 1))
		if ctx.Err() != nil {
			return
		}
		a.reconciler.Resync()
	}
}
