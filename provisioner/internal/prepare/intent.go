package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Guard lets the caller check work on a layout against what it knows, and record that work
// in the ledger. An error from it stops the work, and layout.ErrVoid ends its intent.
type Guard interface {
	// MayWrite is asked just before each write that destroys.
	MayWrite(context.Context, layout.Intent) error
	// Taking comes before a build's first write. It gives the intent to go on with.
	Taking(layout.Intent) (layout.Intent, error)
	// Made tells of a new, empty volume. The evidence is nil unless labels on it were erased.
	Made(layout.Intent, layout.Volume, discovery.Identity, usage.Evidence) error
	// Freed tells of a member that has left its layout. It gives the intent to go on with.
	Freed(layout.Intent, Freed) (layout.Intent, error)
}

// Freed is what a member showed when its layout was taken apart.
type Freed struct {
	Member discovery.Identity
	Found  layout.Condition
	// Blanked is nil unless our labels on it were erased.
	Blanked usage.Evidence
}

// ErrInWork refuses a PV for a volume that is being worked on, or no longer exists.
var ErrInWork = errors.New("its layout has changed, or is being worked on")

var errNotStored = errors.New("its file does not hold the intent for that")

// Start stores an intent and begins its work beside the caller. It does nothing if the
// layout is busy, or has changed since the scan that the intent was made from.
func (m *Manager) Start(id uuid.UUID, intent layout.Intent, guard Guard) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.layouts[id]
	if s == nil || s.busy() || !intent.Fits(m.current(s)) {
		return nil
	}
	if err := m.intend(s, &intent); err != nil {
		return err
	}
	what := preparing
	if intent.Work == layout.TakeApart {
		what = takingApart
	}
	m.start(s, what, func(j *job, ctx context.Context) error {
		j.intent, j.guard = intent, guard
		return j.carryOut(ctx)
	})
	return nil
}

// current is what an intent has to fit. A job may have changed it since the last scan.
func (m *Manager) current(s *layoutState) layout.Status {
	now := layout.Status{Layout: s.Layout, Stage: s.Stage, Condition: s.condition, Intent: s.Intent}
	if now.Condition == layout.Whole {
		now.Condition = cmp.Or(s.found, layout.Whole)
	}
	for _, v := range s.Volumes() {
		now.Keys = append(now.Keys, m.keyOf(s, v))
	}
	return now
}

func (m *Manager) keyOf(s *layoutState, v layout.Volume) layout.Key {
	if !s.Encrypt {
		return ""
	}
	return m.keys.state(v)
}

// intend puts an intent, or none, in place of the stored one. The caller holds m.mu.
func (m *Manager) intend(s *layoutState, intent *layout.Intent) error {
	next := s.stored
	next.Intent = intent
	if err := m.store.put(next); err != nil {
		return fmt.Errorf("cannot store the intent of the layout %s: %w", s.ID, err)
	}
	s.stored, s.file = next, nil
	return nil
}

// Yield comes before a volume is reserved for a PV; v is zero for one that is not prepared.
// It voids an intent that would write to the volume. It fails if that work is running, or
// if the scan that showed the volume has been overtaken.
func (m *Manager) Yield(id discovery.Identity, v layout.Volume) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch s := m.layouts[v.Layout]; {
	case v.IsZero() && m.taken(layout.Layout{Members: []discovery.Identity{id}}):
		return ErrInWork
	case v.IsZero():
		return nil
	case s == nil || s.Stage != layout.Built:
		return ErrInWork
	case !s.Intent.Covers(v):
		return nil
	case len(s.turn) > 0:
		return ErrInWork
	default:
		return m.intend(s, nil)
	}
}

// dropUnfit voids an intent that a crash or a failure has left, once the layout has moved on.
func (m *Manager) dropUnfit(s *layoutState, status layout.Status) {
	if s.Intent != nil && len(s.turn) == 0 && !s.Intent.Fits(status) {
		_ = m.intend(s, nil) // it is tried again at the next scan
	}
}

func (j *job) carryOut(ctx context.Context) (err error) {
	switch j.intent.Work {
	case layout.Build:
		err = j.build(ctx)
	case layout.Rekey:
		err = j.rekey(ctx, layout.Volume{Layout: j.ID, Number: j.intent.Volume})
	case layout.TakeApart:
		err = j.takeApart(ctx)
	}
	if errors.Is(err, layout.ErrVoid) {
		j.note(func(s *layoutState) { err = errors.Join(err, j.intend(s, nil)) })
	}
	return err
}

// follow stores the intent as the job's own change of the ledger has left it. A crash
// between the two writes leaves one that is void.
func (j *job) follow(stage layout.Stage, next layout.Intent) error {
	j.intent = next
	return j.save(stage, &next)
}

// mayWrite comes just before each write that destroys.
func (j *job) mayWrite(ctx context.Context) error {
	if err := j.guard.MayWrite(ctx, j.intent); err != nil {
		return err
	}
	file, err := read(j.store.path(j.ID))
	if err != nil || !j.intent.Equal(file.Intent) {
		return errors.Join(errNotStored, err)
	}
	return nil
}
