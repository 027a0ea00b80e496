package cluster

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

const (
	relistPause = time.Second
	// watchLife bounds a watch that never answers.
	watchLife = time.Minute
)

// Version is one state of a PV that is being followed.
type Version struct {
	// PV is nil if there is nothing new of it to show.
	PV *corev1.PersistentVolume
	// Gone ends the series.
	Gone bool
}

// Follower tells what becomes of one incarnation of a PV. It never shows a
// successor of the same name.
type Follower struct {
	Versions chan Version
	// Outages has the outcome of each attempt to reach the API server.
	Outages chan error

	client *Client
	pv     *corev1.PersistentVolume
	stop   context.CancelFunc
}

// Follow begins after pv, and goes on until that is gone or ctx ends.
func (c *Client) Follow(ctx context.Context, pv *corev1.PersistentVolume) *Follower {
	f := &Follower{Versions: make(chan Version), Outages: make(chan error), client: c, pv: pv}
	// client-go would print the failures that Outages tells of.
	ctx, f.stop = context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	go func() {
		for from := pv.ResourceVersion; ctx.Err() == nil; kube.Sleep(ctx, relistPause) {
			f.watch(ctx, from)
			from = cmp.Or(f.list(ctx), from)
		}
	}()
	return f
}

func (f *Follower) only(o metav1.ListOptions) metav1.ListOptions {
	o.FieldSelector = fields.OneTermEqualSelector("metadata.name", f.pv.Name).String()
	return o
}

// watch lasts through outages, until the server has forgotten the versions that it needs.
func (f *Follower) watch(ctx context.Context, from string) {
	ctx, expire := context.WithCancel(ctx)
	defer expire()
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, from, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			limited, cancel := context.WithCancel(ctx)
			time.AfterFunc(watchLife, cancel)
			changes, err := f.client.core.PersistentVolumes().Watch(limited, f.only(o))
			if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
				expire()
			} else {
				f.report(ctx, err)
			}
			return changes, err
		},
	})
	if err != nil {
		return // it is no version to begin at, and a list gives one
	}
	for change := range changes.ResultChan() {
		if pv, ok := change.Object.(*corev1.PersistentVolume); ok {
			f.take(ctx, pv, change.Type == watch.Deleted)
		}
	}
}

// list gives the version to watch from, or "" if it fails.
func (f *Follower) list(ctx context.Context) string {
	list, err := f.client.core.PersistentVolumes().List(ctx, f.only(metav1.ListOptions{}))
	f.report(ctx, err)
	switch {
	case err != nil:
		return ""
	case len(list.Items) == 0:
		f.take(ctx, nil, true)
	default:
		f.take(ctx, &list.Items[0], false)
	}
	return list.ResourceVersion
}

func (f *Follower) take(ctx context.Context, pv *corev1.PersistentVolume, deleted bool) {
	if pv != nil && pv.UID != f.pv.UID {
		pv, deleted = nil, true
	}
	select {
	case f.Versions <- Version{PV: pv, Gone: deleted}:
	case <-ctx.Done():
	}
	if deleted {
		f.stop()
	}
}

func (f *Follower) report(ctx context.Context, outage error) {
	if ctx.Err() != nil {
		return // the request was cut short, which is no outage
	}
	select {
	case f.Outages <- outage:
	case <-ctx.Done():
	}
}
