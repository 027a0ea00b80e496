package reconcile_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
)

// manager models prepare.Manager. It makes the checks that the real one makes on its own
// files and on the disks' labels, and none that the real one leaves to its caller.
type manager struct {
	*world
	files     map[uuid.UUID]*file
	displaced map[uuid.UUID]bool
	// changed asks for a scan, which comes with the next round.
	changed bool
	// starts counts the plans, and the jobs that no disk has kept waiting.
	starts int
}

// stored is a layout's file.
type stored struct {
	*stack
	stage  layout.Stage
	intent *layout.Intent
}

// file is that, and what the process knows of the layout.
type file struct {
	stored
	busy             bool
	found, condition layout.Condition
	since            time.Time
}

func newManager(w *world) *manager {
	return &manager{world: w, files: map[uuid.UUID]*file{}, displaced: map[uuid.UUID]bool{}}
}

func (m *manager) sorted() []*file {
	return slices.SortedFunc(maps.Values(m.files), func(a, b *file) int { return bytes.Compare(a.ID[:], b.ID[:]) })
}

func (m *manager) has(d *disk) bool {
	return slices.ContainsFunc(m.sorted(), func(f *file) bool { return slices.Contains(f.members, d) })
}

func (m *manager) backUp() (all []stored) {
	for _, f := range m.files {
		all = append(all, f.stored)
	}
	return all
}

// restore leaves the keys alone, as the docs say to keep them out of backups.
func (m *manager) restore(all []stored) {
	clear(m.files)
	for _, s := range all {
		m.files[s.ID] = &file{stored: s}
		m.tally.oldLayouts++
	}
	m.layouts.sync()
}

func (m *manager) killed() {
	clear(m.displaced)
	for _, f := range m.files {
		switch {
		case !f.busy || f.intent == nil:
		case f.intent.Work == layout.Build:
			m.tally.crashesInBuild++
		case f.intent.Work == layout.TakeApart:
			m.tally.crashesInTakeApart++
		}
		*f = file{stored: f.stored}
	}
}

func (m *manager) save(f *file, stage layout.Stage, intent *layout.Intent) error {
	if m.chance("layout write fails", 60) {
		return errors.New("no space left on device")
	}
	m.mayCrash()
	f.stage, f.intent = stage, intent
	m.mayCrash()
	return nil
}

func (m *manager) recall(l layout.Layout) {
	if f, known := m.files[l.ID]; known {
		if f.stage != layout.Built && !f.busy {
			f.stage, f.intent = layout.Built, nil
		}
		return
	}
	rivals := slices.DeleteFunc(m.sorted(), func(f *file) bool { return !slices.ContainsFunc(l.Members, f.Overlaps) })
	stays := func(f *file) bool {
		foreign := func(d *disk) bool { return !d.pulled && d.label != f.stack && (d.label != nil || d.showsData()) }
		return f.busy || f.stage == layout.Built && f.found != layout.Foreign && (f.open || !slices.ContainsFunc(f.members, foreign))
	}
	if m.displaced[l.ID] || slices.ContainsFunc(rivals, stays) {
		return
	}
	for _, f := range rivals {
		delete(m.files, f.ID)
		m.displaced[f.ID] = true
	}
	s := m.layouts.stacks[slices.IndexFunc(m.layouts.stacks, func(s *stack) bool { return s.ID == l.ID })]
	m.files[l.ID] = &file{stored: stored{stack: s, stage: layout.Built}}
	m.tally.recalls++
}

// survey also opens what it can, at once.
func (m *manager) survey() (all []layout.Status) {
	m.changed = false
	if !m.layouts.inUse {
		return nil
	}
	for _, l := range m.agent.Orders.LayoutsOfPVs() {
		m.recall(l)
	}
	for _, s := range m.layouts.stacks {
		s.open = s.open && (m.files[s.ID] != nil || s.inUse()) // as after a reboot
	}
	for _, f := range m.sorted() {
		m.reopen(f)
		now := cmp.Or(f.found, layout.Whole)
		if !f.complete() {
			f.found, now = "", layout.Incomplete
		}
		if now != f.condition {
			f.condition, f.since = now, m.now
		}
		if f.intent != nil && !f.busy && !f.intent.Fits(m.status(f)) {
			f.intent = nil
		}
		all = append(all, m.status(f))
	}
	m.layouts.sync()
	return all
}

func (m *manager) reopen(f *file) {
	if f.stage != layout.Built || f.busy || !f.complete() || m.agent.Orders.Contested(f.Layout) != "" {
		return
	}
	switch {
	case f.labelled():
		f.found, f.open = "", true
		for _, v := range f.volumes {
			v.closed = v.closed && v.key != layout.KeyKept
		}
	case slices.ContainsFunc(f.members, func(d *disk) bool { return d.label != nil || d.showsData() }):
		f.found = layout.Foreign
	default:
		f.found = layout.Blank
	}
}

func (d *disk) showsData() bool { return d.data != "" && !d.hidden }

func (m *manager) status(f *file) layout.Status {
	s := layout.Status{Layout: f.Layout, Stage: f.stage, Condition: f.condition, Since: f.since, Busy: f.busy, Intent: f.intent}
	if s.Condition == layout.Whole {
		s.Condition = cmp.Or(f.found, layout.Whole)
	}
	for _, member := range f.members {
		if member.pulled {
			s.Absent = append(s.Absent, member.identity())
		}
	}
	for _, v := range f.volumes {
		var fault error
		if f.stage != layout.Built || !f.open || !m.layouts.opens(v) {
			fault = errors.New("it is closed")
		}
		s.Keys, s.Faults = append(s.Keys, v.key), append(s.Faults, fault)
	}
	return s
}

func (m *manager) Plan(l layout.Layout, intent layout.Intent) error {
	if slices.ContainsFunc(l.Members, func(id discovery.Identity) bool { return m.has(m.node.diskOf(id)) }) {
		return prepare.ErrTaken
	}
	m.must(l.Validate())
	m.starts++
	m.files[l.ID], m.changed = &file{stored: stored{m.layouts.newStack(l), layout.Planned, &intent}}, true
	m.mayCrash()
	return nil
}

func (m *manager) Yield(id discovery.Identity, v layout.Volume) error {
	switch f := m.files[v.Layout]; {
	case v.IsZero() && slices.ContainsFunc(m.sorted(), func(f *file) bool { return f.Overlaps(id) }):
		return prepare.ErrInWork
	case v.IsZero():
		return nil
	case f == nil || f.stage != layout.Built:
		return prepare.ErrInWork
	case !f.intent.Covers(v):
		return nil
	case f.busy:
		return prepare.ErrInWork
	default:
		return m.save(f, f.stage, nil)
	}
}

func (m *manager) Start(id uuid.UUID, intent layout.Intent, guard prepare.Guard) error {
	f := m.files[id]
	if f == nil || f.busy || !intent.Fits(m.status(f)) {
		return nil
	}
	if err := m.save(f, f.stage, &intent); err != nil {
		return err
	}
	f.busy = true
	m.spawn(func(ctx context.Context) {
		err := (&layoutJob{m, f, intent, guard}).carryOut(ctx)
		if errors.Is(err, layout.ErrVoid) {
			f.intent = nil
			m.tally.voided++
		}
		if !errors.Is(err, errNotOurs) {
			m.starts++
		}
		m.t.Logf("%s of %s ends with %v", intent.Work, id, err)
		f.busy, m.changed = false, true
	})
	return nil
}
