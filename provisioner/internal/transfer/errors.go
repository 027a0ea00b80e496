package transfer

import (
	"context"
	"errors"
	"fmt"
)

// ErrInterrupted is in every error after which the same pass should be tried
// again: the peer was not reached, the connection broke, or ctx ended.
var ErrInterrupted = errors.New("the copy was interrupted")

// These come with ErrInterrupted, since the peer may only be a step behind.
var (
	ErrWrongKey  = errors.New("the two agents do not hold each other's key for this copy")
	ErrOtherPass = errors.New("the two agents are at different passes")
)

// Why a copy has failed for good.
var (
	// ErrUnreadable is an *UnreadableError on the spare's side.
	ErrUnreadable    = errors.New("the source cannot be read everywhere")
	ErrSourceDead    = errors.New("the source cannot be read at all")
	ErrSourceWritten = errors.New("something on its node wrote to the source during the copy")
	ErrNotVerified   = errors.New("the spare does not read back what was written")
	ErrSpareFailed   = errors.New("the spare has failed")
	ErrSpareFull     = errors.New("the spare is full")
	ErrTooSmall      = errors.New("the spare is too small")
	ErrKindsDiffer   = errors.New("one volume is a device and the other is mounted")
	// ErrIncomplete is rsync's own failure, with its words.
	ErrIncomplete = errors.New("rsync could not copy everything")
	ErrProtocol   = errors.New("the other agent broke the protocol")
)

// causes keep their identity across the wire.
var causes = []error{
	ErrInterrupted, ErrOtherPass, ErrUnreadable, ErrSourceDead, ErrSourceWritten, ErrNotVerified, ErrSpareFailed,
	ErrSpareFull, ErrTooSmall, ErrKindsDiffer, ErrSectorsDiffer, ErrIncomplete, ErrProtocol,
}

// Interrupted reports whether to try again. After any other error the copy has failed.
func Interrupted(err error) bool { return errors.Is(err, ErrInterrupted) }

func stopped(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(ctx))
}

// UnreadableError fails a copy that was not allowed to lose anything. All the
// rest has been copied, so a resume with AllowUnreadable is short.
type UnreadableError struct{ Unreadable Unreadable }

func (e *UnreadableError) Error() string { return fmt.Sprintf("%v: %s", ErrUnreadable, e.Unreadable) }

func (e *UnreadableError) Unwrap() error { return ErrUnreadable }
