package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// observer is what an agent has under observeOnly, or for a plan. Such an agent
// never calls Reconcile, has only a copy of the ledger, and cannot send a write.
type observer struct {
	mu    sync.Mutex
	shown map[reconcile.Path][]*corev1.PersistentVolume
	// scanned asks for the watches to be brought in line with the entries.
	scanned signal
}

func newObserver() *observer {
	return &observer{shown: map[reconcile.Path][]*corev1.PersistentVolume{}, scanned: newSignal()}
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
	return a.openWorkshop(ctx)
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
		shown := a.reconciler.Observe(ctx, path)
		a.observer.mu.Lock()
		if a.observer.shown[path] = shown; shown == nil {
			delete(a.observer.shown, path)
		}
		a.observer.mu.Unlock()
		a.queue.Done(path)
	}
}

// pvs lists each name once, since two paths can hash to one.
func (o *observer) pvs() []*corev1.PersistentVolume {
	o.mu.Lock()
	defer o.mu.Unlock()
	byName := map[string]*corev1.PersistentVolume{}
	for _, pv := range slices.Concat(slices.Collect(maps.Values(o.shown))...) {
		if byName[pv.Name] == nil || pv.UID != "" {
			byName[pv.Name] = pv
		}
	}
	return slices.Collect(maps.Values(byName))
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
			if place.Class != nil && place.Refusal == nil {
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

// withSelected adds an entry for each device that the linker would link.
func withSelected(view *reconcile.View, snapshot discovery.Snapshot) map[string]discovery.Listing {
	listings := maps.Clone(snapshot.Listings)
	for _, class := range view.Config.Classes {
		if len(class.Devices) > 0 { // the agent would make its directory
			listings[class.MountDir] = discovery.Listing{Entries: slices.Clone(listings[class.MountDir].Entries)}
		}
	}
	for _, c := range snapshot.Inventory.Candidates() {
		class := selectingClass(view.Config, c)
		if _, reached := view.EntryFor(c.Device.Identity()); class != nil && !reached && len(c.Unfit) == 0 && view.LayoutOn(c.Device.Identity()) == nil {
			entry := discovery.Entry{Name: c.LinkName(), Link: discovery.Link{Target: c.Device.Node}, Volume: snapshot.Inventory.DeviceVolume(c.Device)}
			listings[class.MountDir] = discovery.Listing{Entries: append(listings[class.MountDir].Entries, entry)}
		}
	}
	return listings
}
