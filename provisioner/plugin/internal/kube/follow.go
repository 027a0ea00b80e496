package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	reconnectPause = time.Second
	// watchLife bounds a watch that never answers.
	watchLife = time.Minute
)

// Version is one state of a PV that is being followed.
type Version struct {
	PV *corev1.PersistentVolume
	// Gone ends the series. PV is then the last state that was seen.
	Gone bool
	// Err says that the API server is out of reach. It is tried again, unless
	// the error is a denial.
	Err error
}

// Denied reports whether asking again would be of no use.
func Denied(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// Follow sends each later version of this very incarnation of pv, until it is
// gone or ctx ends. A successor of the same name is never sent.
func (c *Client) Follow(ctx context.Context, pv *corev1.PersistentVolume) <-chan Version {
	versions := make(chan Version)
	f := &follower{Client: c, last: Version{PV: pv}, out: versions}
	go func() {
		for ctx.Err() == nil && !f.last.Gone {
			if err := f.watch(ctx); err != nil && ctx.Err() == nil {
				f.send(ctx, Version{PV: f.last.PV, Err: err})
			}
			select {
			case <-ctx.Done():
			case <-time.After(reconnectPause):
			}
		}
	}()
	return versions
}

type follower struct {
	*Client
	last Version
	// resume is where to watch from, if not from the last version.
	resume string
	out    chan<- Version
}

func (f *follower) send(ctx context.Context, v Version) {
	f.last = v
	select {
	case f.out <- v:
	case <-ctx.Done():
	}
}

func (f *follower) options() metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", f.last.PV.Name).String()}
}

func (f *follower) watch(ctx context.Context) error {
	options := f.options()
	if options.ResourceVersion = f.resume; f.resume == "" {
		options.ResourceVersion = f.last.PV.ResourceVersion
	}
	limited, cancel := context.WithTimeout(ctx, watchLife)
	defer cancel()
	changes, err := f.core.PersistentVolumes().Watch(limited, options)
	if err != nil {
		return f.recover(ctx, err)
	}
	defer changes.Stop()
	if f.last.Err != nil {
		f.send(ctx, Version{PV: f.last.PV})
	}
	for change := range changes.ResultChan() {
		pv, ok := change.Object.(*corev1.PersistentVolume)
		if !ok && limited.Err() != nil {
			break
		} else if !ok {
			return f.recover(ctx, apierrors.FromObject(change.Object))
		}
		if f.resume = ""; f.take(ctx, pv, change.Type == watch.Deleted) {
			break
		}
	}
	return nil
}

// recover starts afresh from a list once the versions between are forgotten.
func (f *follower) recover(ctx context.Context, err error) error {
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		return err
	}
	list, err := f.core.PersistentVolumes().List(ctx, f.options())
	if err != nil {
		return err
	}
	if f.resume = list.ResourceVersion; len(list.Items) == 0 {
		f.take(ctx, f.last.PV, true)
	} else {
		f.take(ctx, &list.Items[0], false)
	}
	return nil
}

func (f *follower) take(ctx context.Context, pv *corev1.PersistentVolume, deleted bool) (gone bool) {
	if pv.UID != f.last.PV.UID {
		pv, deleted = f.last.PV, true
	}
	f.send(ctx, Version{PV: pv, Gone: deleted})
	return deleted
}
