package cleaner

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// External is a cleaner that opens the device by its path. Its word is not
// taken: unless it leaves zeros, the native wipe follows.
type External interface {
	// Name is shown to admins, and must stay the same across restarts.
	Name() string
	// Run returns only when the cleaner has stopped writing or ctx has ended.
	// After a restart it is called again for the same wipe.
	Run(ctx context.Context, path string) error
}

// asksOnlyForZeros is false for a method whose work a read-back cannot show,
// and which therefore runs whatever an External did.
func (s Settings) asksOnlyForZeros() bool {
	return !s.Leaving && s.Passes == 1 && slices.Contains([]Method{MethodAuto, MethodZero, MethodDiscard}, s.Method)
}

// runExternal reports whether the External left nothing for the native wipe.
func (w *deviceWipe) runExternal(ctx context.Context) (enough bool, err error) {
	s, name := w.plan.Settings, w.plan.External.Name()
	w.used = append(w.used, name)
	if s.Verify == VerifySampled {
		// A sample is enough only after an erase that is known to have covered the whole
		// device, and that is not known of an External.
		s.Verify = VerifyFull
	}
	if !w.state.ExternalDone {
		if err := w.lend(ctx); err != nil {
			return false, err
		}
	}
	if !s.asksOnlyForZeros() || w.state.Primitive != "" {
		return false, nil
	}
	if why := w.trust.NoDiscard; why != "" {
		w.notify(NoticeFellBack, fmt.Sprintf("%s, so a read-back cannot show what %s did; the native wipe follows", why, name))
		return false, nil
	}
	readBack := w.toVerify(s.Verify)
	w.begin(StepVerifying, 0, readBack.Bytes())
	err = w.watched(ctx, func(ctx context.Context) error {
		if err := newMarkers(w.medium, w.state.Markers).expectGone(ctx); err != nil {
			return err
		}
		// Missing markers show only that those pages changed, and noise cannot
		// be told from a tenant's encrypted data. Zeros can.
		return w.expectZeros(ctx, readBack)
	})
	switch {
	case errors.Is(err, ErrNotVerified):
		w.notify(NoticeCleanerLeftData, fmt.Sprintf("%s succeeded, but %v; the native wipe follows", name, err))
		return false, nil
	case err != nil && ctx.Err() == nil:
		return false, errors.Join(err, w.save(Checkpoint{}))
	case err != nil:
		return false, err
	}
	w.report.Level, w.report.Verify, w.report.BytesWiped = LevelClear, s.Verify, w.medium.Size
	if s.Verify == VerifyNone {
		w.report.Level, w.report.BytesWiped = LevelUnverified, 0
	}
	return true, nil
}

func (w *deviceWipe) lend(ctx context.Context) error {
	w.begin(StepExternal, 0, 0)
	w.hideFromUdev(ctx)
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if w.state.Markers == "" {
		w.state.Markers = rand.Text()
		if w.plan.Settings.asksOnlyForZeros() {
			if err := newMarkers(w.medium, w.state.Markers).plant(ctx); err != nil {
				return err
			}
		}
		if err := w.save(w.state); err != nil {
			return err
		}
	}
	if err := w.volume.Lend(func(path string) error { return w.runInTime(ctx, path) }); err != nil {
		return err
	}
	if err := w.measure(); err != nil {
		return err
	}
	if err := w.medium.Flush(); err != nil {
		return err
	}
	w.state.ExternalDone = true
	return w.save(w.state)
}

// luksMagic begins the header of both versions (LUKS2 On-Disk Format Specification, 2.1).
const luksMagic = "LUKS\xba\xbe"

// hideFromUdev erases the tenant's labels and drops its partitions. udev looks at a device
// whenever a writer closes it, and would activate the tenant's LVM or RAID under the External.
// A LUKS header activates nothing, and stays for a cleaner that destroys the key in it.
// An IO error stops nothing here: the External may be what mends it, and its work is read back.
func (w *deviceWipe) hideFromUdev(ctx context.Context) {
	m, labels := w.medium, w.medium.Labels()
	m.Done = nil
	_ = m.Read(ctx, medium.Spans{{Length: m.Block}}.All(), func(_ int64, head []byte) error {
		if bytes.HasPrefix(head, []byte(luksMagic)) {
			tail := min(1<<20, m.Size-m.Block) // md may keep its superblock there
			labels = medium.Spans{{Offset: m.Size - tail, Length: tail}}
		}
		return nil
	})
	if errors.Join(m.Write(ctx, labels.All(), medium.Pattern{}), m.Flush()) == nil {
		w.dropPartitions(ctx)
	}
}

func (w *deviceWipe) runInTime(ctx context.Context, path string) error {
	name, limit := w.plan.External.Name(), w.plan.Settings.timeLimit(w.medium.Size)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch err := w.plan.External.Run(limited, path); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil:
		return nil
	case limited.Err() != nil:
		return fmt.Errorf("%s did not finish within %s (raise wipe.commandTimeout if it needs longer): %w", name, limit, err)
	default:
		return fmt.Errorf("%s failed: %w", name, err)
	}
}
