package schedule

import (
	"context"
	"errors"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// resultLife is how long the result of a content check is enough for an offer.
const resultLife = 30 * time.Second

// Check is an order to look at one volume's contents.
type Check struct {
	Volume discovery.Identity
	Size   int64
	Depth  cleaner.Depth
	Run    func(context.Context, Meter) (Findings, error)
}

type check struct {
	job
	size     int64
	result   Content
	finished time.Time
}

// StartCheck starts the check in place of any other at the path. One that reads
// a whole device waits for its turn, as a wipe does.
func (s *Scheduler) StartCheck(path marks.Path, order Check) {
	long := order.Depth == cleaner.Whole && !order.Volume.IsFilesystem()
	s.mu.Lock()
	if long && s.queued(path, order.Volume, reading) != "" {
		s.mu.Unlock()
		s.Wake(path)
		return
	}
	c := &check{job: job{kind: reading, volume: order.Volume}, size: order.Size, result: Content{Depth: order.Depth}}
	if old, found := s.checks[path]; found {
		old.cancel()
		if old.concerns(order.Volume, order.Size) {
			c.failures, c.failure = old.failures, old.failure
		}
	}
	s.checks[path] = c
	if long {
		s.occupy(path, &c.job)
	}
	launch := s.prepare(path, &c.job, func(ctx context.Context, meter Meter) error {
		findings, err := order.Run(ctx, meter)
		busy := errors.Is(err, discovery.ErrInUse)
		s.mu.Lock()
		defer s.mu.Unlock()
		c.finished, c.result = s.Now(), Content{Done: err == nil, Depth: order.Depth, Findings: findings, Busy: busy}
		if busy {
			return nil
		}
		return err
	})
	s.mu.Unlock()
	launch()
}

func (c *check) concerns(volume discovery.Identity, size int64) bool {
	return c.volume.Matches(volume) && (c.size == size || volume.IsFilesystem())
}

// CheckOf describes the check at the path, if it is of this very volume.
func (s *Scheduler) CheckOf(path marks.Path, volume discovery.Identity, size int64) (seen Content) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, found := s.checks[path]; found && c.concerns(volume, size) {
		seen = c.result
		seen.Running, seen.Failure = c.running, c.failure
		seen.Fresh = seen.Done && s.Now().Sub(c.finished) < resultLife
		if c.running {
			seen.Progress = c.rate.progress()
		}
	}
	if !seen.Running && !volume.IsFilesystem() {
		seen.Queued = s.queued(path, volume, reading)
	}
	return seen
}

// EndCheck stops the check at the path, and forgets its result.
func (s *Scheduler) EndCheck(path marks.Path) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, found := s.checks[path]; found {
		c.cancel()
		delete(s.checks, path)
	}
}

// Checking reports whether the path's next step waits for a content check, or
// has yet to use one.
func (s *Scheduler) Checking(path marks.Path) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checks[path] != nil
}
