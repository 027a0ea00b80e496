// Package foreign owns what is known of the PVs that the agent's watch cannot see:
// when they were last searched for, and which of them lead to this node's disks.
// It writes to no PV.
package foreign

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/backoff"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const (
	// searchLife is how long a path may act on the search that it asked for, while
	// the step that needed it keeps failing.
	searchLife = 30 * time.Minute
	// RecentFor is how long a search counts for work that reaches beyond one volume.
	RecentFor = 20 * time.Second
)

// Cluster visits every PV that has no node label of ours.
type Cluster interface {
	EachUnlabelledPV(ctx context.Context, visit func(*corev1.PersistentVolume)) error
}

// Disks tells which device a path in /dev leads to, if any.
type Disks interface {
	Identify(path string) discovery.Identity
}

// Options is what a Finder is made of.
type Options struct {
	Cluster Cluster
	Disks   Disks
	// Adopt takes in a PV that is the agent's to manage, and reports whether it is one.
	Adopt      func(*corev1.PersistentVolume) bool
	NodeLabels func() map[string]string
	Now        func() time.Time
	// Go runs a search beside the caller.
	Go func(func(context.Context))
	// Wake asks for a pass over a path, and Changed tells that a foreign PV has come or gone.
	Wake    func(marks.Path)
	Changed func()
}

// Finder searches for PVs. No selector finds them by node, so a search pages through every
// unlabelled PV of the cluster. It is made only when a path asks, and one search serves
// all the paths that have asked. A Finder is safe for concurrent use.
type Finder struct {
	with Options

	mu sync.Mutex
	// asked holds the number of the search that each path waits for. served holds the time
	// at which a path's search ended.
	asked    map[marks.Path]int
	served   map[marks.Path]time.Time
	begun    int
	running  bool
	nextAt   time.Time
	failures int
	failure  string
	pvs      map[string]localPV
}

// New makes a Finder that knows of no PV.
func New(o Options) *Finder {
	return &Finder{with: o, asked: map[marks.Path]int{}, served: map[marks.Path]time.Time{}, pvs: map[string]localPV{}}
}

// State says whether a path has had its search.
func (f *Finder) State(path marks.Path) decide.Search {
	f.mu.Lock()
	defer f.mu.Unlock()
	return decide.Search{Done: f.servedWithin(path, searchLife), Error: f.failure}
}

// Recent reports whether the path's search ended less than RecentFor ago.
func (f *Finder) Recent(path marks.Path) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.servedWithin(path, RecentFor)
}

func (f *Finder) servedWithin(path marks.Path, life time.Duration) bool {
	at, served := f.served[path]
	return served && f.with.Now().Sub(at) < life
}

// Spare lets a path get its next PV without a search. It does not count as Recent.
func (f *Finder) Spare(path marks.Path) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.served[path] = f.with.Now().Add(-RecentFor)
}

// Spend makes the path's next step wait for a new search.
func (f *Finder) Spend(path marks.Path) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.served, path)
}

// Renew makes the path wait for a search that has yet to begin. It is for a path that has
// another volume than before, since any earlier search was not made for that one.
func (f *Finder) Renew(path marks.Path) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.served, path)
	if _, asked := f.asked[path]; asked {
		f.asked[path] = f.begun + 1
	}
}

// Forget makes each path wait for a search that has yet to begin. It is for a
// broken watch, since a restore can bring back a PV that no earlier search has seen.
func (f *Finder) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.served)
	for path := range f.asked {
		f.asked[path] = f.begun + 1
	}
}

// Ask starts a search, unless one is running or the last was too recent.
func (f *Finder) Ask(path marks.Path) {
	f.mu.Lock()
	if _, asked := f.asked[path]; !asked && !f.servedWithin(path, searchLife) {
		f.asked[path] = f.begun + 1
	}
	start := !f.running && len(f.asked) > 0 && !f.with.Now().Before(f.nextAt)
	f.running = f.running || start
	f.mu.Unlock()
	if start {
		f.with.Go(func(ctx context.Context) { _ = f.Search(ctx, nil) }) // each path that asked tells of a failure
	}
}

// Search searches now, for these paths and for those that have asked.
func (f *Finder) Search(ctx context.Context, paths []marks.Path) error {
	began := f.with.Now()
	f.mu.Lock()
	f.begun++
	number := f.begun
	for _, path := range paths {
		f.asked[path] = number
	}
	f.mu.Unlock()
	err := f.with.Cluster.EachUnlabelledPV(ctx, func(pv *corev1.PersistentVolume) {
		if !f.with.Adopt(pv) {
			f.Note(pv.Name, pv)
		}
	})
	if err != nil {
		err = fmt.Errorf("cannot list the cluster's PVs: %w", err)
	}
	f.conclude(number, f.with.Now().Sub(began), err)
	return err
}

func (f *Finder) conclude(number int, took time.Duration, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.with.Now()
	f.running = false
	if err != nil {
		f.failures++
		f.failure, f.nextAt = err.Error(), now.Add(min(backoff.After(f.failures)/2, time.Minute))
	} else {
		f.failures, f.failure = 0, ""
	}
	if err == nil && took > time.Second {
		f.nextAt = now.Add(4 * took) // a large cluster's API server is left some rest
	}
	for path, wanted := range f.asked {
		if err == nil && wanted <= number {
			f.served[path] = now
			delete(f.asked, path)
		}
		f.with.Wake(path)
	}
}
