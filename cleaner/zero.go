package cleaner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// zero goes down the ladder until a primitive leaves the device verified. It
// steps down for a command that is refused or that left data, never for
// an IO error: that is a fault to report, not to work around.
func (w *deviceWipe) zero(ctx context.Context) error {
	ladder := w.plan.Settings.ladderFor(w.trust)
	if why := w.trust.NoDiscard; why != "" && w.plan.Settings.Method == MethodDiscard && !w.plan.Settings.Leaving {
		w.notify(NoticeFellBack, why+", so a discard would prove nothing and the device is zeroed instead")
	}
	if i := slices.Index(ladder, primitive(w.state.Primitive)); i >= 0 && w.resumable() {
		w.notify(NoticeResumed, fmt.Sprintf("the wipe resumes at byte %d of pass %d", w.state.Offset, w.state.Pass+1))
		err := w.attempt(ctx, ladder[i])
		if !errors.Is(err, ErrNotVerified) && !unsupported(err) {
			return err
		}
		w.notify(NoticeRestarted, fmt.Sprintf("the resumed wipe starts over: %v", err))
	}
	var err error
	for _, p := range ladder {
		w.state.Primitive, w.state.Pass, w.state.Offset = string(p), 0, 0
		err = w.attempt(ctx, p)
		switch {
		case p == write:
		case errors.Is(err, ErrNotVerified):
			w.notify(NoticeFellBack, fmt.Sprintf("%s did not zero the device, so the next method follows: %v", p, err))
		case !unsupported(err):
			return err
		case p == discard && w.plan.Settings.Method == MethodDiscard:
			w.notify(NoticeFellBack, "the device cannot discard, so it is zeroed instead")
		}
	}
	return err
}

func unsupported(err error) bool {
	var saving *saveError
	return errors.Is(err, errors.ErrUnsupported) && !errors.As(err, &saving)
}

func (w *deviceWipe) resumable() bool {
	c := w.state
	knownPass := c.Pass >= 0 && c.Pass < w.plan.Settings.totalPasses()
	onDevice := c.Offset >= 0 && c.Offset <= w.medium.Size
	return knownPass && onDevice && c.Offset%w.medium.Block == 0
}

// attempt erases with one primitive from where w.state stands, and verifies.
func (w *deviceWipe) attempt(ctx context.Context, p primitive) error {
	if !p.offeredBy(w.volume.Volume().Device) {
		return fmt.Errorf("%s: %w", p, errors.ErrUnsupported)
	}
	if p == write && w.trust.NoRoom != "" {
		return errors.New(w.trust.NoRoom)
	}
	s, size := w.plan.Settings, w.medium.Size
	last := s.totalPasses() - 1
	// skipped counts the bytes that an earlier attempt zeroed. Anyone may have written
	// there since, so they have to be read back.
	var skipped int64
	if w.state.Pass == last {
		skipped = w.state.Offset
	}
	var planted markers
	if s.Verify == VerifySampled {
		planted = newMarkers(w.medium, rand.Text())
		planted.spans = planted.spans.From(skipped)
		if err := planted.plant(ctx); err != nil {
			return err
		}
	}
	readBack := w.medium.Union(w.toVerify(s.Verify), planted.spans, medium.Spans{{Length: skipped}})
	w.report.BytesWiped = int64(last+1) * size
	w.begin(StepErasing, int64(w.state.Pass)*size+w.state.Offset, w.report.BytesWiped+readBack.Bytes())
	for {
		var pattern medium.Pattern
		if s.Method == MethodOverwrite && w.state.Pass < last {
			pattern = medium.Noise(rand.Text())
		}
		if err := w.pass(ctx, p, pattern); err != nil {
			return err
		}
		if w.state.Pass == last {
			break
		}
		w.state.Pass, w.state.Offset = w.state.Pass+1, 0
	}
	if err := w.expectZeros(ctx, readBack); err != nil {
		if ctx.Err() == nil {
			// The next attempt must write again: even an unreadable sector may
			// be mended by that.
			err = errors.Join(err, w.save(Checkpoint{}))
		}
		return err
	}
	w.finish(p)
	if p == scrub {
		w.giveBack(ctx)
	}
	return nil
}

// giveBack returns the zeroed blocks of a thin volume to their pool. It comes
// after the read-back, which would otherwise read unmapped blocks and prove nothing.
func (w *deviceWipe) giveBack(ctx context.Context) {
	m := w.medium
	m.Done = nil
	_ = discard.apply(ctx, m, medium.Split(m.Whole().All(), discard.stride()), medium.Pattern{}) // they are zeros either way
}

func (w *deviceWipe) finish(p primitive) {
	name := string(p)
	if w.plan.Settings.Method == MethodOverwrite {
		name = string(MethodOverwrite)
	}
	w.used, w.report.Level = append(w.used, name), LevelClear
	if p == discard && w.plan.Settings.Verify == VerifyNone {
		w.report.Level = LevelUnverified
	}
}

// pass finishes the current pass, pausing now and then for a checkpoint.
func (w *deviceWipe) pass(ctx context.Context, p primitive, pattern medium.Pattern) error {
	for w.state.Offset < w.medium.Size {
		due := time.Now().Add(w.saveAfter)
		rest := medium.Spans{{Offset: w.state.Offset, Length: w.medium.Size - w.state.Offset}}
		untilDue := func(yield func(medium.Span) bool) {
			for s := range medium.Split(rest.All(), p.stride()) {
				w.state.Offset = s.End()
				if !yield(s) || time.Now().After(due) {
					return
				}
			}
		}
		if err := p.apply(ctx, w.medium, untilDue, pattern); err != nil {
			return err
		}
		// Also keeps one pass from replacing another in the drive's cache.
		if err := w.medium.Flush(); err != nil {
			return err
		}
		if time.Now().After(due) || w.saveAfter > firstSaveAfter {
			if err := w.save(w.state); err != nil {
				return err
			}
			w.saveAfter = min(2*w.saveAfter, longestSaveAfter)
		}
	}
	return nil
}
