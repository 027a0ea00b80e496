package cleaner

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

const methodBurnIn = "BurnIn"

// NotBlankError is the end of a burn-in that found data, and so wrote nothing.
type NotBlankError struct {
	// Found completes "the volume holds ...".
	Found string
}

func (e *NotBlankError) Error() string { return "it is not blank: it holds " + e.Found }

// UnfitError is the end of a burn-in that the device failed.
type UnfitError struct{ Cause error }

func (e *UnfitError) Error() string { return e.Cause.Error() }

// deviceFaults are what the block layer makes of a request that the device failed.
var deviceFaults = []error{ErrNotVerified, unix.EIO, unix.ENODATA, unix.EILSEQ, unix.EREMOTEIO, unix.ETIMEDOUT}

// burnIn reads the device, writes a pattern to every block, reads that back, and zeroes it.
func (w *deviceWipe) burnIn(ctx context.Context) error {
	err := w.exercise(ctx)
	_, saving := errors.AsType[*saveError](err)
	if saving || !slices.ContainsFunc(deviceFaults, func(fault error) bool { return errors.Is(err, fault) }) {
		return err
	}
	// A sound disk that is pulled fails its requests too.
	if gone := w.volume.Recheck(); gone != nil {
		return gone
	}
	return &UnfitError{err}
}

func (w *deviceWipe) exercise(ctx context.Context) error {
	if w.trust.NoRoom != "" {
		return errors.New(w.trust.NoRoom)
	}
	size, resumed := w.medium.Size, w.state.Markers != ""
	w.state.Markers = cmp.Or(w.state.Markers, rand.Text())
	pattern := medium.Noise(w.state.Markers)

	w.after = 4 * size
	if err := w.expectBlank(ctx, pattern); err != nil {
		return err
	}
	// What another program has written meanwhile then shows in the kernel's count.
	if err := w.medium.Flush(); err != nil {
		return err
	}
	// The seed is stored first, or the next process would take the pattern for someone's data.
	if err := w.plan.BurnIn(); err != nil {
		return &saveError{err}
	}
	if err := w.save(w.state); err != nil {
		return err
	}

	w.before, w.after = size, 2*size
	if w.state.Primitive == "" {
		err := w.testPattern(ctx, pattern)
		if resumed && errors.Is(err, ErrNotVerified) {
			w.notify(NoticeRestarted, fmt.Sprintf("the resumed burn-in starts over: %v", err))
			w.state.Offset = 0
			err = w.testPattern(ctx, pattern)
		}
		if err != nil {
			return err
		}
		// From here on a missing pattern is no fault of the disk's.
		w.state.Primitive, w.state.Offset = string(w.plan.Settings.ladderFor(w.trust)[0]), 0
		if err := w.save(w.state); err != nil {
			return err
		}
		w.state.Primitive = ""
	}

	w.before, w.after, w.used = 3*size, 0, append(w.used, methodBurnIn)
	err := w.zero(ctx)
	w.report.BytesWiped += size
	return err
}

// expectBlank runs under the descriptor that will write, in every process anew, so that
// no record of an earlier read has to be trusted.
func (w *deviceWipe) expectBlank(ctx context.Context, own medium.Pattern) error {
	w.begin(StepReading, 0, w.medium.Size)
	err := w.medium.ExpectZerosOr(ctx, w.medium.Whole().All(), own)
	if mismatch, ok := errors.AsType[*medium.MismatchError](err); ok {
		return &NotBlankError{cmp.Or(w.medium.Signature(ctx), mismatch.Error())}
	}
	return err
}

// testPattern reads only once all is written, which also catches a disk that is smaller
// than it says, and folds its addresses.
func (w *deviceWipe) testPattern(ctx context.Context, pattern medium.Pattern) error {
	if !w.resumable() {
		w.state.Pass, w.state.Offset = 0, 0
	}
	w.begin(StepPattern, w.state.Offset, 2*w.medium.Size)
	if err := w.pass(ctx, write, pattern); err != nil {
		return err
	}
	w.step(StepVerifying)
	return mismatchMeans(w.medium.Expect(ctx, w.medium.Whole().All(), pattern), "the device lost or changed a write")
}
