// Package schedule owns the wipes, content checks and copies that run beside the work
// queue: which may run now, how far each has come, and when a failed one is
// tried again. It decides nothing about a volume, and touches no disk itself.
package schedule

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/backoff"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/teardown"
)

const (
	// stallLimit is how long a job may stand still and keep its place among
	// those that run at once. A hung disk must not hold up the others.
	stallLimit = 30 * time.Second
	// poolRetry is how often a thin pool is asked again whether it zeroes. That reads no disk.
	poolRetry = 15 * time.Second
	// overlayRetry is the longest wait for an overlay to be closed, of which no event tells.
	overlayRetry = 30 * time.Second
	// copyRetry is the longest wait before a copy is tried again, since a pod may be down meanwhile.
	copyRetry = 5 * time.Second
	// defaultWipes is how many wipes run at once unless an admin sets a limit. Reads then have none.
	defaultWipes = 8
)

// Options is what a Scheduler is made of.
type Options struct {
	Now func() time.Time
	// After calls f after d, unless stop is called first.
	After func(d time.Duration, f func()) (stop func() bool)
	// Go runs a job beside the queue.
	Go func(func(context.Context))
	// Wake asks for a pass over a path. It must not block.
	Wake func(marks.Path)
}

// Scheduler holds at most one wipe, one check and one end of a copy for each path. It is
// safe for concurrent use.
type Scheduler struct {
	Options
	limiter *cleaner.Limiter

	mu       sync.Mutex
	parallel *int
	wipes    map[marks.Path]*wipe
	checks   map[marks.Path]*check
	copies   map[marks.Path]*copying
	// busy holds the running jobs that work through a whole volume.
	busy map[*job]marks.Path
	// A turn is either waiting, and then in one of the lines, or called.
	waiting, called map[marks.Path]*turn
	lines           map[line][]*turn
	tickets         int
}

// Meter is how a job keeps to the bandwidth cap and tells of its progress.
type Meter struct {
	Limiter  *cleaner.Limiter
	Progress func(cleaner.Progress)
}

type kind int

const (
	wiping kind = iota
	reading
	transferring
)

// job is what wipes, checks and copies share. Scheduler.mu guards it.
type job struct {
	kind     kind
	volume   discovery.Identity
	cancel   context.CancelFunc
	running  bool
	rate     rate
	failures int
	failure  Failure
	// disarm stops the timer of its lease, if it has one.
	disarm func() bool
}

// New makes a Scheduler. SetLimits must come before the first job.
func New(o Options) *Scheduler {
	return &Scheduler{
		Options: o, limiter: cleaner.NewLimiter(),
		wipes: map[marks.Path]*wipe{}, checks: map[marks.Path]*check{}, copies: map[marks.Path]*copying{},
		busy: map[*job]marks.Path{}, waiting: map[marks.Path]*turn{}, called: map[marks.Path]*turn{}, lines: map[line][]*turn{},
	}
}

// SetLimits says how many jobs work through whole volumes at once, if an admin has
// set that, and how many bytes a second they share. It follows each scan, and so also
// hands on the turn of a job that has come to stand still.
func (s *Scheduler) SetLimits(parallel *int, bandwidth int64) {
	s.limiter.SetRate(bandwidth)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parallel = parallel
	s.callWaiting()
}

// prepare makes j ready to run, and gives what runs it once the lock is free.
// work gives an error only for a failure that is to be retried later.
func (s *Scheduler) prepare(path marks.Path, j *job, work func(context.Context, Meter) error) (launch func()) {
	stop, cancel := context.WithCancel(context.Background())
	j.cancel, j.running, j.rate = cancel, true, rate{moved: s.Now()}
	meter := Meter{Limiter: s.limiter, Progress: func(p cleaner.Progress) {
		s.mu.Lock()
		defer s.mu.Unlock()
		j.rate.note(p, s.Now())
	}}
	return func() {
		s.Go(func(ctx context.Context) {
			defer context.AfterFunc(ctx, cancel)()
			defer cancel()
			err := work(stop, meter)
			s.conclude(path, j, err, stop.Err() != nil)
		})
	}
}

// lease lets a job run until ConfirmationLifetime after the live read that confirmed it. It has a
// timer of its own, so that neither a request that hangs nor a full work queue can keep it running.
func (s *Scheduler) lease(j *job, confirmed time.Time, blinded func()) {
	if j.disarm != nil {
		j.disarm()
	}
	left := confirmed.Add(ConfirmationLifetime).Sub(s.Now())
	if left <= 0 {
		j.cancel() // the read was too slow, and the job must not race with the timer
	}
	j.disarm = s.After(left, func() {
		s.mu.Lock()
		running := j.running
		j.cancel()
		s.mu.Unlock()
		if running {
			blinded()
		}
	})
}

func (s *Scheduler) conclude(path marks.Path, j *job, err error, stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.running = false
	if err == nil {
		j.failures, j.failure = 0, Failure{}
	} else if !stopped {
		j.failures++
		j.failure = Failure{Error: err.Error(), RetryAt: s.Now().Add(backoff.After(j.failures))}
		if j.kind == transferring {
			j.failure.RetryAt = s.Now().Add(min(backoff.After(j.failures), copyRetry))
		}
		if errors.Is(err, cleaner.ErrUnzeroedPool) {
			j.failure.UnzeroedPool, j.failure.RetryAt = true, s.Now().Add(poolRetry)
		}
		if errors.Is(err, teardown.ErrLeftStanding) {
			j.failure.OverlayStands, j.failure.RetryAt = true, s.Now().Add(min(backoff.After(j.failures), overlayRetry))
		}
	}
	s.Wake(path)
	if _, was := s.busy[j]; was {
		delete(s.busy, j)
		s.callWaiting()
	}
}
