// Package prepare builds, opens and takes apart the layouts of package layout,
// with mdadm, sfdisk and cryptsetup, and keeps their keys. It opens by itself,
// since that destroys nothing. It builds, erases and takes apart only when it is
// told to, and touches no disk that is not a member of a layout that it has stored.
package prepare

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// ErrTaken refuses a plan for disks that another layout has.
var ErrTaken = errors.New("another layout has its disks")

// Options is what a Workshop is made of.
type Options struct {
	Host     discovery.Host
	StateDir string
	// LinkDir must be emptied by a reboot. A volume's link there says that it is open.
	LinkDir string
	Log     *slog.Logger
	// Go runs a job beside the caller, and Changed asks for a new scan.
	Go      func(func(context.Context))
	Changed func()
}

// Workshop keeps the node's layouts. It is safe for concurrent use.
type Workshop struct {
	Options
	store store
	keys  keyring

	mu    sync.Mutex
	sites map[uuid.UUID]*site
	// displaced has the layouts that gave way to another. They are not recalled again.
	displaced map[uuid.UUID]bool
}

// site is a layout, and what this process knows of it. Workshop.mu guards it.
type site struct {
	stored
	// turn holds a token while a job works on the layout.
	turn chan struct{}
	// began and ended are the times of the last job.
	began, ended time.Time
	// failure is that of the last job, and failures counts the jobs that failed in a row.
	failure  error
	failures int
	// setbacks counts the failed tries to build or take apart, and retryAt is the time of
	// the next. An open that succeeds in between does not reset them.
	setbacks int
	retryAt  time.Time
	// opened has the result of the last try to open each volume.
	opened map[layout.Volume]error
	// found is Blank or Foreign if that is what the disks last showed.
	found     layout.Condition
	condition layout.Condition
	since     time.Time
	// devices names the members' devices when they were last seen.
	devices string
	// file describes the layout's file when it was last known to match stored.
	file fs.FileInfo
}

// Open reads the layouts of a state directory, which need not exist.
func Open(o Options) (*Workshop, error) {
	w := &Workshop{Options: o, store: store(o.StateDir + "/layouts"), keys: keyring{dir: o.StateDir + "/keys"}, sites: map[uuid.UUID]*site{}, displaced: map[uuid.UUID]bool{}}
	all, err := w.store.load(o.Log)
	for _, s := range all {
		w.add(s)
	}
	return w, err
}

func (w *Workshop) add(s stored) {
	w.sites[s.ID] = &site{stored: s, turn: make(chan struct{}, 1), opened: map[layout.Volume]error{}}
}

func (w *Workshop) sorted() []*site {
	return slices.SortedFunc(maps.Values(w.sites), func(a, b *site) int { return strings.Compare(a.ID.String(), b.ID.String()) })
}

func (w *Workshop) taken(l layout.Layout) bool {
	return slices.ContainsFunc(w.sorted(), func(s *site) bool { return slices.ContainsFunc(l.Members, s.Overlaps) })
}

// Plan stores a layout that is to be built. It writes to no disk.
func (w *Workshop) Plan(l layout.Layout) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.taken(l) {
		return ErrTaken
	}
	planned := stored{Layout: l, Stage: layout.Planned}
	if err := errors.Join(l.Validate(), w.store.put(planned)); err != nil {
		return err
	}
	w.add(planned)
	w.Changed()
	return nil
}

// Recall learns from a PV that its layout was built, in case the state directory has
// been lost or restored. The layout is opened only if its disks show its labels.
func (w *Workshop) Recall(l layout.Layout) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch s := w.sites[l.ID]; {
	case l.Validate() != nil:
	case s == nil && !w.displaced[l.ID] && w.displace(l):
		w.add(stored{Layout: l, Stage: layout.Built})
	case s != nil && s.Stage != layout.Built && len(s.turn) == 0:
		s.Stage, s.PartitionBytes, s.file = layout.Built, l.PartitionBytes, nil
	}
}

// displace makes room for a PV's layout by forgetting the stored ones on the same disks.
// It refuses if one of those is busy, or is built and may be what the disks hold.
func (w *Workshop) displace(l layout.Layout) bool {
	rivals := slices.DeleteFunc(w.sorted(), func(s *site) bool { return !slices.ContainsFunc(l.Members, s.Overlaps) })
	if slices.ContainsFunc(rivals, func(s *site) bool { return len(s.turn) > 0 || s.Stage == layout.Built && s.found != layout.Foreign }) {
		return false
	}
	for _, s := range rivals {
		delete(w.sites, s.ID)
		w.displaced[s.ID] = true
	}
	return true
}

// Key reads the state of a volume's key now.
func (w *Workshop) Key(v layout.Volume) layout.Key { return w.keys.state(v) }

// KeyFile is where a volume's key is kept.
func (w *Workshop) KeyFile(v layout.Volume) string { return w.keys.path(v, kept) }

// task is a kind of job. It completes "it cannot be ...".
type task string

const (
	opening     task = "opened"
	preparing   task = "prepared"
	takingApart task = "taken apart"
)

// resting reports whether a task has to wait for the back-off after a failure. Opening
// waits a minute at most, since a pod may need the volume. Other tasks do not wait
// after a failed open, since they may mend its cause.
func (s *site) resting(next task) bool {
	if next == opening {
		return s.failures > 0 && time.Since(s.ended) < min(schedule.Backoff(s.failures), time.Minute)
	}
	return s.setbacks > 0 && time.Now().Before(s.retryAt)
}

// busy reports whether an order to build or take apart would be ignored now.
func (s *site) busy() bool { return len(s.turn) > 0 || s.resting(preparing) }

// start runs work beside the caller, unless the layout is busy. The caller holds w.mu.
func (w *Workshop) start(s *site, what task, work func(*job, context.Context) error) {
	if s == nil || s.resting(what) {
		return
	}
	select {
	case s.turn <- struct{}{}:
	default:
		return
	}
	s.began = time.Now()
	j := &job{Workshop: w, site: s, Layout: s.Layout, stage: s.Stage}
	w.Go(func(ctx context.Context) {
		err := work(j, ctx)
		if err != nil {
			err = fmt.Errorf("it cannot be %s: %w", what, err)
		}
		w.mu.Lock()
		if err != nil && ctx.Err() == nil && (s.failure == nil || s.failure.Error() != err.Error()) {
			w.Log.Error("a layout has to wait", "layout", s.ID, "class", s.Class, "error", err)
		}
		if s.failure, s.failures = err, s.failures+1; err == nil {
			s.failures = 0
		}
		if what != opening && err == nil {
			s.setbacks = 0
		} else if what != opening {
			s.setbacks++
			s.retryAt = time.Now().Add(schedule.Backoff(s.setbacks))
		}
		w.mu.Unlock()
		j.end()
	})
}

// job is one turn of work on a layout. It has its own copy, so that it holds no
// lock while a disk keeps it waiting.
type job struct {
	*Workshop
	site *site
	layout.Layout
	stage layout.Stage
	// resumed says that an earlier job began the build.
	resumed bool
}

// await takes the layout's next turn.
func (w *Workshop) await(ctx context.Context, id uuid.UUID) (*job, error) {
	w.mu.Lock()
	s := w.sites[id]
	w.mu.Unlock()
	if s == nil {
		return nil, errors.New("its layout has been taken apart")
	}
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.began = time.Now()
	return &job{Workshop: w, site: s, Layout: s.Layout, stage: s.Stage}, nil
}

func (j *job) end() {
	j.note(func(s *site) { s.ended = time.Now(); <-s.turn })
	j.Changed()
}

func (j *job) note(change func(*site)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(j.site)
}

// reach stores the job's copy of the layout, at a stage.
func (j *job) reach(stage layout.Stage) (err error) {
	j.note(func(s *site) {
		next := stored{Layout: j.Layout, Stage: stage}
		if err = j.store.put(next); err == nil {
			s.stored, s.file, j.stage = next, nil, stage
		}
	})
	return err
}
