// Package prepare builds, opens and takes apart the layouts of package layout,
// with mdadm, sfdisk and cryptsetup, and keeps their keys. It opens by itself,
// since that destroys nothing. It builds, rekeys and takes apart only under an
// intent in the layout's file, and erases only under the intent of a PV. It touches
// no disk that is not a member of a layout that it has stored.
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
	"github.com/diskwarden/diskwarden/provisioner/internal/backoff"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// ErrTaken refuses a plan for disks that another layout has.
var ErrTaken = errors.New("another layout has its disks")

// Options is what a Manager is made of.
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

// Manager keeps the node's layouts. It is safe for concurrent use.
type Manager struct {
	Options
	store store
	keys  keyring

	mu      sync.Mutex
	layouts map[uuid.UUID]*layoutState
	// displaced has the layouts that gave way to another. They are not recalled again.
	displaced map[uuid.UUID]bool
}

// layoutState is a layout, and what this process knows of it. Manager.mu guards it.
type layoutState struct {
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
	// challenged says that a PV names another layout on its disks, and answered that their labels have been read for that.
	challenged, answered bool
	// devices names the members' devices when they were last seen.
	devices string
	// file describes the layout's file when it was last known to match stored.
	file fs.FileInfo
}

// Open reads the layouts of a state directory, which need not exist.
func Open(o Options) (*Manager, error) {
	m := &Manager{Options: o, store: store(o.StateDir + "/layouts"), keys: keyring{dir: o.StateDir + "/keys"}, layouts: map[uuid.UUID]*layoutState{}, displaced: map[uuid.UUID]bool{}}
	all, err := m.store.load(o.Log)
	for _, s := range all {
		m.add(s)
	}
	return m, err
}

func (m *Manager) add(s stored) {
	m.layouts[s.ID] = &layoutState{stored: s, turn: make(chan struct{}, 1), opened: map[layout.Volume]error{}}
}

func (m *Manager) sorted() []*layoutState {
	return slices.SortedFunc(maps.Values(m.layouts), func(a, b *layoutState) int { return strings.Compare(a.ID.String(), b.ID.String()) })
}

func (m *Manager) taken(l layout.Layout) bool {
	return slices.ContainsFunc(m.sorted(), func(s *layoutState) bool { return slices.ContainsFunc(l.Members, s.Overlaps) })
}

// Plan stores a layout with the intent to build it. It writes to no disk.
func (m *Manager) Plan(l layout.Layout, intent layout.Intent) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.taken(l) {
		return ErrTaken
	}
	planned := stored{Layout: l, Stage: layout.Planned, Intent: &intent}
	if err := errors.Join(l.Validate(), m.store.put(planned)); err != nil {
		return err
	}
	m.add(planned)
	m.Changed()
	return nil
}

// Recall learns from a PV that its layout was built, in case the state directory has
// been lost or restored. The layout is opened only if its disks show its labels.
func (m *Manager) Recall(l layout.Layout) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch s := m.layouts[l.ID]; {
	case l.Validate() != nil:
	case s == nil && !m.displaced[l.ID] && m.displace(l):
		m.add(stored{Layout: l, Stage: layout.Built})
	case s != nil && s.Stage != layout.Built && len(s.turn) == 0:
		s.Stage, s.PartitionBytes, s.Intent, s.file = layout.Built, l.PartitionBytes, nil, nil
	}
}

// displace makes room for a PV's layout by forgetting the stored ones on the same disks.
// It refuses if one of those is busy, or is built and may be what the disks hold.
func (m *Manager) displace(l layout.Layout) bool {
	rivals := slices.DeleteFunc(m.sorted(), func(s *layoutState) bool { return !slices.ContainsFunc(l.Members, s.Overlaps) })
	for _, s := range rivals {
		s.challenged = s.Stage == layout.Built
	}
	if slices.ContainsFunc(rivals, func(s *layoutState) bool {
		return len(s.turn) > 0 || s.Stage == layout.Built && s.found != layout.Foreign
	}) {
		return false
	}
	for _, s := range rivals {
		delete(m.layouts, s.ID)
		m.displaced[s.ID] = true
	}
	return true
}

// Key reads the state of a volume's key now.
func (m *Manager) Key(v layout.Volume) layout.Key { return m.keys.state(v) }

// KeyFile is where a volume's key is kept.
func (m *Manager) KeyFile(v layout.Volume) string { return m.keys.path(v, kept) }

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
func (s *layoutState) resting(next task) bool {
	if next == opening {
		return s.failures > 0 && time.Since(s.ended) < min(backoff.After(s.failures), time.Minute)
	}
	return s.setbacks > 0 && time.Now().Before(s.retryAt)
}

// isNews holds for a failure that the last job did not have.
func (s *layoutState) isNews(err error) bool {
	return err != nil && (s.failure == nil || s.failure.Error() != err.Error())
}

// busy reports whether an order to build or take apart would be ignored now.
func (s *layoutState) busy() bool { return len(s.turn) > 0 || s.resting(preparing) }

// start runs work beside the caller, unless the layout is busy. The caller holds m.mu.
func (m *Manager) start(s *layoutState, what task, work func(*job, context.Context) error) {
	if s == nil || s.resting(what) {
		return
	}
	select {
	case s.turn <- struct{}{}:
	default:
		return
	}
	s.began = time.Now()
	j := &job{Manager: m, state: s, Layout: s.Layout, stage: s.Stage}
	m.Go(func(ctx context.Context) {
		err := work(j, ctx)
		if err != nil {
			err = fmt.Errorf("it cannot be %s: %w", what, err)
		}
		m.mu.Lock()
		if ctx.Err() == nil && s.isNews(err) {
			m.Log.Error("a layout has to wait", "layout", s.ID, "class", s.Class, "error", err)
		}
		s.failure, s.failures = err, s.failures+1
		if err == nil {
			s.failures = 0
		}
		if what != opening && err == nil {
			s.setbacks = 0
		} else if what != opening {
			s.setbacks++
			s.retryAt = time.Now().Add(backoff.After(s.setbacks))
		}
		m.mu.Unlock()
		j.end()
	})
}

// job is one turn of work on a layout. It has its own copy, so that it holds no
// lock while a disk keeps it waiting.
type job struct {
	*Manager
	state *layoutState
	layout.Layout
	stage layout.Stage
	// resumed says that an earlier job began the build.
	resumed bool
	// intent and guard are set for work that destroys, apart from the wipe of a PV, which has its own.
	intent layout.Intent
	guard  Guard
}

// await takes the layout's next turn.
func (m *Manager) await(ctx context.Context, id uuid.UUID) (*job, error) {
	m.mu.Lock()
	s := m.layouts[id]
	m.mu.Unlock()
	if s == nil {
		return nil, errors.New("its layout has been taken apart")
	}
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.began = time.Now()
	return &job{Manager: m, state: s, Layout: s.Layout, stage: s.Stage}, nil
}

func (j *job) end() {
	j.note(func(s *layoutState) { s.ended = time.Now(); <-s.turn })
	j.Changed()
}

func (j *job) note(change func(*layoutState)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(j.state)
}

// save stores the job's copy of the layout, at a stage and with an intent or none.
func (j *job) save(stage layout.Stage, intent *layout.Intent) (err error) {
	j.note(func(s *layoutState) {
		next := stored{Layout: j.Layout, Stage: stage, Intent: intent}
		if err = j.store.put(next); err == nil {
			s.stored, s.file, j.stage = next, nil, stage
		}
	})
	return err
}

// conclude stores the layout as built, with no work left to do.
func (j *job) conclude() error { return j.save(layout.Built, nil) }
