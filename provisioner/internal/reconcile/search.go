package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// searchLife is how long a path may act on the search that it asked for, while
// the step that needed it keeps failing.
const searchLife = 30 * time.Minute

// others is what is known of the PVs that the watch cannot see. No selector finds them
// by node, so a search pages through every unlabelled PV of the cluster. It is made
// only when a path asks, and one search serves all the paths that have asked.
type others struct {
	mu sync.Mutex
	// asked holds the number of the search that each path waits for. served holds the time
	// at which a path's search ended.
	asked    map[Path]int
	served   map[Path]time.Time
	begun    int
	running  bool
	nextAt   time.Time
	failures int
	failure  string
	foreign  map[string]foreignPV
}

// foreignPV is a local PV of this node that is neither ours nor upstream's.
type foreignPV struct {
	path Path
	// device is set for a path in /dev.
	device discovery.Identity
	readAt time.Time
}

func (r *Reconciler) searchState(path Path) decide.Search {
	o := &r.others
	o.mu.Lock()
	defer o.mu.Unlock()
	return decide.Search{Done: o.serves(path, r.Now()), Error: o.failure}
}

func (o *others) serves(path Path, now time.Time) bool {
	at, served := o.served[path]
	return served && now.Sub(at) < searchLife
}

// spareSearch lets a path get its next PV without a search, if the agent has just
// wiped and removed its last one. The time is put back so that work on a layout, which
// reaches beyond this volume, still asks for a search.
func (r *Reconciler) spareSearch(path Path, warrant decide.Warrant) {
	if warrant.RemovalReason() == decide.WipeVerified {
		r.others.mu.Lock()
		defer r.others.mu.Unlock()
		r.others.served[path] = r.Now().Add(-readLife)
	}
}

// askForSearch starts a search, unless one is running or the last was too recent.
func (r *Reconciler) askForSearch(path Path) {
	o := &r.others
	o.mu.Lock()
	if _, asked := o.asked[path]; !asked && !o.serves(path, r.Now()) {
		o.asked[path] = o.begun + 1
	}
	start := !o.running && len(o.asked) > 0 && !r.Now().Before(o.nextAt)
	o.running = o.running || start
	o.mu.Unlock()
	if start {
		r.Go(func(ctx context.Context) { _ = r.search(ctx) }) // each path that asked tells of a failure
	}
}

func (r *Reconciler) spendSearch(path Path) {
	r.others.mu.Lock()
	defer r.others.mu.Unlock()
	delete(r.others.served, path)
}

// ForgetSearches makes each path wait for a search that has yet to begin. It is for a
// broken watch, since a restore can bring back a PV that no earlier search has seen.
func (r *Reconciler) ForgetSearches() {
	o := &r.others
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.served)
	for path := range o.asked {
		o.asked[path] = o.begun + 1
	}
}

// Search adopts upstream's PVs of this node, and notes those that others made.
// It also serves every entry that has no PV yet.
func (r *Reconciler) Search(ctx context.Context) error {
	o := &r.others
	o.mu.Lock()
	for path := range r.View().Places {
		if len(r.PVs.At(path)) == 0 {
			o.asked[path] = o.begun + 1
		}
	}
	o.mu.Unlock()
	return r.search(ctx)
}

func (r *Reconciler) search(ctx context.Context) error {
	o, began := &r.others, r.Now()
	o.mu.Lock()
	o.begun++
	number := o.begun
	o.mu.Unlock()
	err := r.Cluster.EachUnlabelledPV(ctx, func(pv *corev1.PersistentVolume) {
		if !r.Owns(pv) {
			r.noteForeign(pv.Name, pv)
		} else if _, known := r.PVs.Get(pv.Name); !known {
			r.Log.Info("found a PV of this node that has no label yet", "pv", pv.Name, "phase", pv.Status.Phase)
			r.PVs.Watched(pv.DeepCopy()) // a copy, or the whole page would stay in memory
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running = false
	if took := r.Now().Sub(began); err != nil {
		err = fmt.Errorf("cannot list the cluster's PVs: %w", err)
		o.failures++
		o.failure, o.nextAt = err.Error(), r.Now().Add(min(schedule.Backoff(o.failures)/2, time.Minute))
	} else if o.failures, o.failure = 0, ""; took > time.Second {
		o.nextAt = r.Now().Add(4 * took) // a large cluster's API server is left some rest
	}
	for path, wanted := range o.asked {
		if err == nil && wanted <= number {
			o.served[path] = r.Now()
			delete(o.asked, path)
		}
		r.Enqueue(path)
	}
	return err
}

// noteForeign takes in a PV that is not the agent's, or nil for a name that is free.
func (r *Reconciler) noteForeign(name string, pv *corev1.PersistentVolume) {
	var found foreignPV
	if pv != nil && r.reaches(pv) {
		found = foreignPV{path: marks.PathOf(pv), readAt: r.Now()}
		if strings.HasPrefix(string(found.path), "/dev/") {
			found.device = r.Disks.Identify(string(found.path))
		}
	}
	o := &r.others
	o.mu.Lock()
	_, known := o.foreign[name]
	if found.path == "" {
		delete(o.foreign, name)
	} else {
		o.foreign[name] = found
	}
	o.mu.Unlock()
	if known != (found.path != "") && r.View() != nil {
		r.EnqueueAll()
	}
}

// reaches reports whether a pod on this node could use the local PV. It leaves out a PV
// that another node's provisioner manages, as happens with a shared disk.
func (r *Reconciler) reaches(pv *corev1.PersistentVolume) bool {
	if pv.Spec.Local == nil {
		return false
	}
	node, host := r.node.Load(), marks.Hostname(pv)
	if host != "" && host != node.Hostname() && marks.Provisioned(pv) {
		return false
	}
	return !metav1.HasLabel(pv.ObjectMeta, marks.LabelNode) && volume.CheckNodeAffinity(pv, node.Labels) == nil || host == node.Hostname()
}

// foreignAt lists the foreign PVs whose path leads into the volume.
func (r *Reconciler) foreignAt(v *View, path Path, id discovery.Identity) []string {
	r.others.mu.Lock()
	defer r.others.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.others.foreign)), func(name string) bool {
		pv := r.others.foreign[name]
		for _, entry := range append(v.index.Overlapping(id), path) {
			if entry != "" && strings.HasPrefix(string(pv.path)+"/", string(entry)+"/") {
				return false
			}
		}
		return pv.device.IsZero() || !pv.device.Overlaps(id)
	})
}

// confirmForeign reads the foreign PVs that stand in the way of a path, if they
// were not read lately. The ledger remembers them over a restart.
func (r *Reconciler) confirmForeign(ctx context.Context, path Path) error {
	v := r.View()
	id := v.Places[path].Volume.Identity
	if pvs := r.PVs.At(path); id.IsZero() && len(pvs) > 0 {
		id = pvs[0].Identity
	}
	names := r.foreignAt(v, path, id)
	// A layout waits for a PV on any of its disks, and those may have no entry of their own.
	if l := v.Places[path].Prepared.Status; l != nil {
		for _, member := range l.Members {
			names = append(names, r.foreignAt(v, "", member)...)
		}
	}
	if !id.IsZero() {
		names = append(names, r.Ledger.Lookup(id).Foreign...)
	}
	for _, name := range names {
		r.others.mu.Lock()
		fresh := r.Now().Sub(r.others.foreign[name].readAt) < decide.ForeignTick
		r.others.mu.Unlock()
		if fresh {
			continue
		}
		if _, err := r.Read(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
