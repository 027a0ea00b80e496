package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/forecast"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// observer is what an agent has under observeOnly, or for a plan. Such an agent
// never calls Reconcile, has only a copy of the ledger, and cannot send a write.
type observer struct {
	forecast.Observer
	// scanned asks for the watches to be brought in line with the entries.
	scanned signal
}

func newObserver() *observer {
	return &observer{scanned: newSignal()}
}

// readOnly keeps an observer's promise under a role that would allow more.
type readOnly struct{ next http.RoundTripper }

func (r readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, fmt.Errorf("an observer sends no %s", request.Method)
	}
	return r.next.RoundTrip(request)
}

func (a *agent) copyLedger(ctx context.Context) (err error) {
	if a.ledger, err = ledger.Copy(a.StateDir, a.Log); err != nil {
		return err
	}
	return a.openLayouts(ctx)
}

// findPVs reads the node's PVs once, whoever made them.
func (a *agent) findPVs(ctx context.Context) error {
	own := follower[*corev1.PersistentVolume]{source: a.ownPVs(), listed: a.reconciler.Listed}
	listed := own.list(ctx) != ""
	if err := a.reconciler.Search(ctx); err != nil || listed {
		return err
	}
	return errors.New("cannot list the node's PVs")
}

func (a *agent) startObserving(ctx context.Context) error {
	if err := a.await(ctx, a.copyLedger, a.readNode); err != nil {
		return err
	}
	a.assemble(ctx)
	if err := a.await(ctx, a.scanner.first); err != nil {
		return err
	}
	if err := a.await(ctx, a.findPVs); err != nil {
		return err
	}
	a.started.Store(true)
	a.running.Go(func() { a.scanner.run(ctx) })
	a.running.Go(func() { a.followNames(ctx) })
	a.running.Go(func() { a.observe(ctx) })
	a.Log.Info("started to observe; nothing will be changed", "entries", len(a.reconciler.View().Places), "pvs", len(a.reconciler.PVs.All()))
	return nil
}

func (a *agent) observe(ctx context.Context) {
	for path, closed := a.queue.Get(); !closed; path, closed = a.queue.Get() {
		a.observer.Observe(ctx, a.reconciler, path)
		a.queue.Done(path)
	}
}

// followNames keeps a watch on the name of each PV that the node has or would
// get. Another provisioner's PVs have no label to select them by, and a watch
// on all of them would send every node the whole cluster's.
func (a *agent) followNames(ctx context.Context) {
	watches := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		wanted := map[string]bool{}
		for _, known := range a.reconciler.PVs.All() {
			wanted[known.PV.Name] = true
		}
		for _, place := range a.reconciler.View().Places {
			if place.Publishable() {
				wanted[marks.Name(place.Name, a.NodeName, place.Class.Name)] = true
			}
		}
		for name, stop := range watches {
			if !wanted[name] {
				stop()
				delete(watches, name)
			}
		}
		for name := range wanted {
			if watches[name] == nil {
				watches[name] = a.followName(ctx, name)
			}
		}
		select {
		case <-ctx.Done():
		case <-a.observer.scanned:
		}
	}
}

func (a *agent) followName(ctx context.Context, name string) (stop context.CancelFunc) {
	ctx, stop = context.WithCancel(ctx)
	go follower[*corev1.PersistentVolume]{
		source: a.coreSource("persistentvolumes", "", "metadata.name="+name),
		listed: func(pvs []*corev1.PersistentVolume) { a.reconciler.Named(name, append(pvs, nil)[0]) },
		changed: func(pv *corev1.PersistentVolume, deleted bool) {
			if deleted {
				pv = nil
			}
			a.reconciler.Named(name, pv)
		},
	}.run(ctx)
	return stop
}
