package cleaner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// toVerify chooses what to read back. Samples differ each time, so nothing
// that erases can know them.
func (w *deviceWipe) toVerify(verify Verify) medium.Spans {
	switch verify {
	case VerifyNone:
		return nil
	case VerifySampled:
		return w.medium.Union(w.medium.Labels(), w.medium.Tenth(rand.Text()))
	default:
		return w.medium.Whole()
	}
}

func (w *deviceWipe) expectZeros(ctx context.Context, spans medium.Spans) error {
	if err := w.medium.Flush(); err != nil {
		return err
	}
	w.step(StepVerifying)
	if err := w.medium.Expect(ctx, spans.All(), medium.Pattern{}); err != nil {
		return mismatchMeans(err, "there is still data")
	}
	w.report.BytesVerified = spans.Bytes()
	return nil
}

// mismatchMeans turns a mismatch into ErrNotVerified, and passes on the rest.
func mismatchMeans(err error, meaning string) error {
	if mismatch, ok := errors.AsType[*medium.MismatchError](err); ok {
		return fmt.Errorf("%w: %s at byte %d", ErrNotVerified, meaning, mismatch.Offset)
	}
	return err
}

// markers are pages of noise, written before an erase so that one that does
// nothing is caught even on a device that was nearly empty.
type markers struct {
	medium  medium.Medium
	spans   medium.Spans
	pattern medium.Pattern
}

// newMarkers must give the same markers for a seed in every release, since
// checkpoints hold the seed.
func newMarkers(m medium.Medium, seed string) markers {
	const count = 64
	m.Done = nil
	spans := m.Spread(seed, count)
	if len(spans) == count {
		spans = spans[1:] // a cleaner may need the header, to destroy a key in it
	}
	return markers{m, spans, medium.Noise(seed)}
}

func (m markers) plant(ctx context.Context) error {
	if err := m.medium.Write(ctx, m.spans.All(), m.pattern); err != nil {
		return err
	}
	if err := m.medium.Flush(); err != nil {
		return err
	}
	return mismatchMeans(m.medium.Expect(ctx, m.spans.All(), m.pattern), "the device lost a write")
}

// expectGone gives ErrNotVerified if any sector of a marker is left.
func (m markers) expectGone(ctx context.Context) error {
	const sector = 512
	return m.medium.Read(ctx, m.spans.All(), func(at int64, data []byte) error {
		for ; len(data) > 0; data, at = data[sector:], at+sector {
			if m.pattern.Differs(data[:sector], at) < 0 {
				return fmt.Errorf("%w: the marker planted at byte %d is still there", ErrNotVerified, at)
			}
		}
		return nil
	})
}
