package agent

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

const (
	// A pass waits only for the API server and the state directory, never for
	// a volume, so a few workers serve any number of them.
	workers     = 16
	passTimeout = 15 * time.Second
)

func newQueue(disksAt func(reconcile.Path) discovery.HardwareKey) workqueue.TypedRateLimitingInterface[reconcile.Path] {
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Path]{Queue: newLanes(disksAt)})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Path]{Queue: queue})
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Path](20*time.Millisecond, 10*time.Second)
	return workqueue.NewTypedRateLimitingQueueWithConfig(backOff, workqueue.TypedRateLimitingQueueConfig[reconcile.Path]{DelayingQueue: delaying})
}

// disksAt goes by the last scan, so the paths that lead nowhere share a lane.
func (a *agent) disksAt(path reconcile.Path) discovery.HardwareKey {
	view := a.reconciler.View()
	if view == nil {
		return ""
	}
	return view.Places[path].Volume.Identity.HardwareKey()
}

func (a *agent) work(ctx context.Context) {
	for {
		path, closed := a.queue.Get()
		if closed {
			return
		}
		if ctx.Err() == nil {
			a.pass(ctx, path)
		}
		a.queue.Done(path)
	}
}

func (a *agent) pass(ctx context.Context, path reconcile.Path) {
	limited, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	again, err := a.reconciler.Reconcile(limited, path)
	if again > 0 {
		a.queue.AddAfter(path, again)
	}
	if err == nil {
		// The back-off is kept while a content check runs, since starting a check again is no
		// sign that the step after it will work.
		if !a.reconciler.Schedule.Checking(path) {
			a.queue.Forget(path)
		}
		return
	}
	// The first three tries and then every 64th, about ten minutes apart, are logged.
	tries := a.queue.NumRequeues(path)
	worthLogging := tries < 3 || tries%64 == 0
	if ctx.Err() == nil && !reconcile.Outdated(err) && worthLogging {
		a.Log.Error("volume has to wait", "path", path, "error", err)
	}
	a.queue.AddRateLimited(path)
}
