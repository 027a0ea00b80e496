// Package transfer copies one opened, identified volume to another, on one node
// or between two, and proves the copy.
//
// The spare's side asks and the source's side answers, over a pipe or over TLS.
// It never writes to the source, keeps no state but the caller's Checkpoint and
// what is on the spare, and knows nothing of Kubernetes or the ledger.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

// Local copies source to spare, which must be opened with discovery.Erase.
//
// When ctx ends, a read of the source that hangs is left behind. No write
// outlives the call, and so a hung spare holds it.
func Local(ctx context.Context, source, spare *discovery.Opened, o Order) (Result, error) {
	if source.Volume().Identity.Matches(spare.Volume().Identity) {
		return Result{}, errors.New("the source and the spare are the same volume")
	}
	ctx, stop := context.WithCancel(ctx)
	near, far := net.Pipe()
	sent := make(chan error)
	go func() { sent <- send(ctx, far, source, SendOrder{o.Pass, o.SourceDir, o.SourceEpoch, o.Limiter}) }()
	result, err := receive(ctx, near, spare, o)
	stop()
	<-sent // the receiver was told of any failure
	return result, err
}

// errNoGreeting is a connection that broke before the sender had said anything.
var errNoGreeting = errors.New("the sender left before the copy began")

// receive is the spare's side of a copy. It closes conn.
func receive(ctx context.Context, conn net.Conn, spare *discovery.Opened, o Order) (Result, error) {
	w := newWire(conn)
	defer w.close()
	var report Report
	err := cleaner.Watched(ctx, spare, "copy", func(ctx context.Context) (err error) {
		defer context.AfterFunc(ctx, w.close)()
		if report, err = fill(ctx, w, spare, o); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
	if ctx.Err() != nil {
		return Result{}, stopped(ctx)
	}
	w.conclude(err)
	if err != nil {
		return Result{}, err
	}
	return Result{report: report, verified: o.Pass == Final}, nil
}

func fill(ctx context.Context, w *wire, spare *discovery.Opened, o Order) (report Report, err error) {
	var from greeting
	if err := w.receive(&from); Interrupted(err) {
		return report, fmt.Errorf("%w: %w", errNoGreeting, err)
	} else if err != nil {
		return report, err
	}
	if err := admit(from, spare, o); err != nil {
		return report, err
	}
	if from.Shape.Mounted {
		report, err = fillTree(ctx, w, from, spare, o)
	} else if o.Pass == Final {
		report, err = fillDevice(ctx, w, from, spare, o)
	}
	switch {
	case err != nil || o.Pass == Warm:
		return report, err
	case report.Unreadable.Count > 0 && !o.AllowUnreadable:
		return report, &UnreadableError{report.Unreadable}
	}
	if err := w.ask(request{Verb: verbRecheck}, &struct{}{}); err != nil {
		return report, err
	}
	return report, spare.Recheck()
}

// admit makes every check that comes before the first write.
func admit(from greeting, spare *discovery.Opened, o Order) error {
	switch {
	case spare.Access() != discovery.Erase:
		return errors.New("the spare was not opened for writing")
	case from.Version != wireVersion:
		return fmt.Errorf("the agents copy in different ways (%d and %d); run the same release on both nodes", from.Version, wireVersion)
	case o.Pass != Warm && o.Pass != Final:
		return fmt.Errorf("there is no pass %q", o.Pass)
	case from.Pass != o.Pass:
		return fmt.Errorf("%w: %w: the sender is at %.16q, and the receiver at %q", ErrInterrupted, ErrOtherPass, from.Pass, o.Pass)
	}
	if err := Fit(from.Shape, ShapeOf(spare.Volume())); err != nil {
		return err
	}
	if err := spare.Volume().Unwritable(); err != nil {
		return err
	}
	return spare.Recheck()
}
