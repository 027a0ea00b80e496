// Package cleaner wipes one opened, identified volume, and proves it.
//
// It does not decide whether or when a volume may be wiped, keeps no state of
// its own, and knows nothing of Kubernetes. It writes only through the
// descriptor that it is handed; an External alone is given a path.
package cleaner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/cleaner/internal/stack"
	"github.com/diskwarden/diskwarden/discovery"
)

// ErrNotVerified is the fault of a volume that still holds data after a wipe.
var ErrNotVerified = errors.New("the wipe did not verify")

// recheckEvery is how often a long wipe looks for a new user of its volume.
const recheckEvery = 5 * time.Second

// Wipe erases v, which must be opened with discovery.Erase.
//
// When ctx ends it issues nothing more, and returns once the requests in
// flight are answered: no write outlives it, and so a hung disk holds it.
func Wipe(ctx context.Context, v *discovery.Opened, plan Plan) (Proof, error) {
	return wipe(ctx, v, plan, wholeNamespace)
}

func wipe(ctx context.Context, v *discovery.Opened, plan Plan, drive reachDrive) (Proof, error) {
	if v.Access() != discovery.Erase {
		return Proof{}, errors.New("the volume was not opened for erasing")
	}
	if err := plan.Settings.Validate(); err != nil {
		return Proof{}, err
	}
	if err := context.Cause(ctx); err != nil {
		return Proof{}, err
	}
	if plan.BurnIn != nil {
		if v.Volume().Identity.IsFilesystem() {
			return Proof{}, errors.New("only a device can be burnt in")
		}
		plan.Settings, plan.External = Settings{}, nil
	}
	plan.Settings = plan.Settings.withDefaults()
	j := &job{volume: v, plan: plan, drive: drive, trust: trustIn(v.Volume())}
	run := wipeDevice
	if v.Volume().Identity.IsFilesystem() {
		run = wipeFilesystem
	}
	report, err := run(ctx, j)
	if err == nil {
		err = v.Recheck()
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return Proof{}, err
	}
	return j.conclude(report), nil
}

// job is what wipes of both kinds share: the volume, and the way back to the
// caller.
type job struct {
	volume *discovery.Opened
	plan   Plan
	drive  reachDrive
	trust  stack.Trust

	callbacks sync.Mutex
	progress  Progress
	// before and after count the bytes of the stages around the present one.
	before, after int64
}

func (j *job) update(change func(*Progress)) {
	j.callbacks.Lock()
	defer j.callbacks.Unlock()
	change(&j.progress)
	if p := j.progress; j.plan.Progress != nil {
		if p.Total > 0 {
			p.Done = min(p.Done, p.Total)
		}
		j.plan.Progress(p)
	}
}

func (j *job) begin(step Step, done, total int64) {
	j.update(func(p *Progress) { p.Step, p.Done, p.Total = step, j.before+done, j.before+total+j.after })
}

func (j *job) step(step Step) { j.update(func(p *Progress) { p.Step = step }) }

func (j *job) advance(bytes int64) { j.update(func(p *Progress) { p.Done += bytes }) }

func (j *job) notify(kind NoticeKind, text string) {
	if j.plan.Notice != nil {
		j.callbacks.Lock()
		defer j.callbacks.Unlock()
		j.plan.Notice(Notice{Kind: kind, Text: text})
	}
}

func (j *job) watched(ctx context.Context, work func(context.Context) error) error {
	return Watched(ctx, j.volume, "wipe", work)
}

// Watched runs the named work, and stops it if the volume gains a user or changes.
func Watched(ctx context.Context, v *discovery.Opened, name string, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	watcher.Go(func() {
		for pause(ctx, recheckEvery); ctx.Err() == nil; pause(ctx, recheckEvery) {
			if err := v.Recheck(); err != nil {
				stop(fmt.Errorf("the %s was stopped: %w", name, err))
			}
		}
	})
	return work(ctx)
}
