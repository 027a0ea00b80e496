package health

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// archive keeps the records' histories in the Store.
type archive struct {
	reg   *registry
	store Store
	log   *slog.Logger
	// saving keeps writes in order. It is taken before the registry's lock.
	saving sync.Mutex
}

// load reads a record's history from the store, the first time.
func (a *archive) load(r *record) {
	a.reg.mu.Lock()
	loaded, id := r.loaded, r.id
	a.reg.mu.Unlock()
	if loaded {
		return
	}
	var h History
	if a.store != nil {
		h, _ = a.store.History(id)
	}
	a.reg.mu.Lock()
	defer a.reg.mu.Unlock()
	if r.loaded {
		return
	}
	r.loaded, r.history, r.saved = true, h.clone(), h.clone()
	for i := range r.history.Faults {
		r.history.Faults[i].Seen = time.Now()
	}
	r.pace = policy.ResumePace(h.Faults, a.reg.cfg.Thresholds.SlowFor)
	a.reg.spread(r)
	a.reg.cap.admit()
}

// keepSaving writes changed histories, and tries again each interval while the
// store refuses.
func (a *archive) keepSaving(ctx context.Context) {
	var retry <-chan time.Time
	for last := false; !last; {
		select {
		case <-ctx.Done():
			last = true
			a.noteProgress()
		case <-a.reg.unsaved:
		case <-retry:
		}
		err := a.saveAll()
		if err != nil && retry == nil {
			a.log.Warn("Cannot save disk health; probing goes on, and saving will be tried again", "error", err)
		}
		retry = nil
		if err != nil {
			retry = time.After(a.reg.config().Interval)
		}
	}
}

// noteProgress marks for saving the records whose patrol position or error count has
// moved. Those changes alone do not cause a write.
func (a *archive) noteProgress() {
	a.reg.mu.Lock()
	defer a.reg.mu.Unlock()
	for _, r := range a.reg.records {
		if a.store != nil && (r.history.Patrol != r.saved.Patrol || r.history.KernelErrors != r.saved.KernelErrors) {
			a.reg.dirty[r] = struct{}{}
		}
	}
}

func (a *archive) saveAll() (err error) {
	a.reg.mu.Lock()
	records := slices.Collect(maps.Keys(a.reg.dirty))
	a.reg.mu.Unlock()
	for _, r := range records {
		if saveErr := a.save(r); saveErr != nil {
			err = saveErr
		}
	}
	return err
}

func (a *archive) save(r *record) error {
	a.saving.Lock()
	defer a.saving.Unlock()
	a.reg.mu.Lock()
	id, h := r.id, r.history.clone()
	a.reg.mu.Unlock()
	if err := a.store.SaveHistory(id, h.clone()); err != nil {
		return fmt.Errorf("cannot save the history of %s: %w", id.Key(), err)
	}
	a.reg.mu.Lock()
	defer a.reg.mu.Unlock()
	r.saved = h
	delete(a.reg.dirty, r)
	a.reg.noteChange(r)
	a.reg.discard(r)
	return nil
}
