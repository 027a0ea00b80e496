package schedule

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// CopyTerms are what one end of a copy was started for. If they change, it starts anew.
type CopyTerms struct {
	PV    types.UID
	Order marks.CopyOrder
	// PeerFingerprint and PeerAddress are from the other PV.
	PeerFingerprint, PeerAddress string
}

// Copy is an order to run one end of a copy. It waits for no turn, as a pod may be down meanwhile.
type Copy struct {
	CopyTerms
	// Confirmed is when the live read that showed the order began.
	Confirmed time.Time
	// Run calls listening once it has an address, if it needs one.
	Run     func(ctx context.Context, meter Meter, listening func(address string)) error
	Blinded func()
}

// CopyJob is the state of this process's end of a copy.
type CopyJob struct {
	// Writing says that the end which is Running is the spare's.
	Running, Writing bool
	Address          string
	Progress         *marks.Progress
	Failure
}

type copying struct {
	job
	CopyTerms
	address string
}

// RunCopy starts the copy, or lets it go on for another ConfirmationLifetime. One that runs
// on other terms is stopped, and its end wakes the path.
func (s *Scheduler) RunCopy(path marks.Path, order Copy) {
	launch := func() {}
	s.mu.Lock()
	last := s.copies[path]
	switch {
	case last == nil || !last.running:
		c := &copying{job: job{kind: transferring}, CopyTerms: order.CopyTerms}
		if last != nil && last.CopyTerms == order.CopyTerms {
			c.failures, c.failure = last.failures, last.failure
		}
		s.copies[path] = c
		launch = s.prepare(path, &c.job, func(ctx context.Context, meter Meter) error {
			return order.Run(ctx, meter, func(address string) { s.noteAddress(path, c, address) })
		})
		s.lease(&c.job, order.Confirmed, order.Blinded)
	case last.CopyTerms == order.CopyTerms:
		s.lease(&last.job, order.Confirmed, order.Blinded)
	default:
		last.cancel()
	}
	s.mu.Unlock()
	launch()
}

func (s *Scheduler) noteAddress(path marks.Path, c *copying, address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.address = address
	s.Wake(path)
}

// CopyOf describes the copy at the path. An error counts only for this order, and until the
// next try has made progress.
func (s *Scheduler) CopyOf(path marks.Path, order *marks.CopyOrder) (seen CopyJob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.copies[path]
	if c == nil {
		return seen
	}
	seen.Running, seen.Writing = c.running, c.running && c.PV == c.Order.Spare.UID
	if order == nil || *order != c.Order {
		return seen
	}
	if c.running {
		seen.Address, seen.Progress = c.address, c.rate.progress()
	}
	if seen.Progress == nil {
		seen.Failure = c.failure
	}
	return seen
}

// StopCopy stops the copy at the path if it is that of a PV for which ends holds.
func (s *Scheduler) StopCopy(path marks.Path, ends func(pv types.UID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.copies[path]; c != nil && ends(c.PV) {
		c.cancel()
	}
}
