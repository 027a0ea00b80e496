package cleaner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/cleaner/methodlist"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// deviceWipe is the state of one attempt at one device.
type deviceWipe struct {
	*job
	medium medium.Medium
	// saved is what the caller has stored, and state what is true now.
	saved, state Checkpoint
	// saveAfter doubles with each checkpoint, since each costs two flushes.
	saveAfter time.Duration
	used      []string
	report    Report
}

const firstSaveAfter, longestSaveAfter = 2 * time.Second, time.Minute

func wipeDevice(ctx context.Context, j *job) (Report, error) {
	w := &deviceWipe{job: j, saved: j.plan.Resume, saveAfter: firstSaveAfter, report: Report{Verify: j.plan.Settings.Verify}}
	if err := w.measure(); err != nil {
		return Report{}, err
	}
	w.state.Recipe = w.recipe()
	if w.saved.Recipe == w.state.Recipe {
		w.state = w.saved
	}
	// What the tenant left in the page cache must not land after the wipe. If
	// this fails, so will the flushes that count.
	_ = w.medium.Flush()
	if err := w.run(ctx); err != nil {
		return Report{}, err
	}
	if err := w.measure(); err != nil {
		return Report{}, err
	}
	w.dropPartitions(ctx)
	w.report.Method = methodlist.Join(w.used...)
	return w.report, nil
}

// measure takes up the volume's descriptor, which changes when the volume is lent to
// an External. It refuses a device whose size has changed: part of it would be neither
// wiped nor read.
func (w *deviceWipe) measure() error {
	m, err := medium.OfDevice(w.volume.Fd())
	if err != nil {
		return err
	}
	if before := w.medium.Size; before != 0 && before != m.Size {
		return fmt.Errorf("%w: the device went from %d to %d bytes meanwhile", ErrNotVerified, before, m.Size)
	}
	m.Bulk, m.Admit, m.Done = true, w.plan.Limiter.Wait, w.advance
	w.medium = m
	return nil
}

func (w *deviceWipe) recipe() string {
	s := w.plan.Settings
	recipe := fmt.Sprintf("v1 %s %d %s %d", s.Method, s.Passes, s.Verify, w.medium.Size)
	if w.plan.BurnIn != nil {
		recipe += " " + methodBurnIn
	}
	if w.plan.External != nil {
		recipe += " " + w.plan.External.Name()
	}
	return recipe
}

func (w *deviceWipe) save(c Checkpoint) error {
	if w.plan.Save == nil || c == w.saved {
		return nil
	}
	if err := w.plan.Save(c); err != nil {
		return &saveError{err}
	}
	w.saved = c
	return nil
}

// saveError keeps a fault of the caller's storage apart from the device's.
type saveError struct{ cause error }

func (e *saveError) Error() string { return "cannot save the wipe's checkpoint: " + e.cause.Error() }

func (e *saveError) Unwrap() error { return e.cause }

func (w *deviceWipe) run(ctx context.Context) error {
	method := w.plan.Settings.Method
	if w.plan.BurnIn != nil {
		return w.watched(ctx, w.burnIn)
	}
	if w.plan.External != nil {
		enough, err := w.runExternal(ctx)
		if enough || err != nil {
			return err
		}
	}
	return w.watched(ctx, func(ctx context.Context) error {
		switch method {
		case MethodSignatures:
			return w.eraseSignatures(ctx)
		case MethodNVMeFormat, MethodNVMeSanitize:
			return w.eraseByDrive(ctx)
		default:
			return w.zero(ctx)
		}
	})
}

func (w *deviceWipe) eraseSignatures(ctx context.Context) error {
	labels := w.medium.Labels()
	var readBack medium.Spans
	if w.plan.Settings.Verify != VerifyNone {
		// Only the labels are read back, so the record says Sampled even under verify: Full.
		readBack, w.report.Verify = labels, VerifySampled
	}
	w.begin(StepErasing, 0, labels.Bytes()+readBack.Bytes())
	if err := w.medium.Write(ctx, labels.All(), medium.Pattern{}); err != nil {
		return err
	}
	w.used, w.report.Level, w.report.BytesWiped = append(w.used, string(MethodSignatures)), LevelSignatures, labels.Bytes()
	return w.expectZeros(ctx, readBack)
}

// dropPartitions removes the kernel's view of the tenant's partition table.
// Rereading the table is left to udev, which does it when the device is closed.
func (w *deviceWipe) dropPartitions(ctx context.Context) {
	d := w.volume.Volume().Device
	if d.Kind == discovery.KindPartition {
		return
	}
	patience := 20 // udev opens a partition for a moment to probe it
	for _, name := range kernel.Children(d.SysDir) {
		number := int32(kernel.Number(d.SysDir, name+"/partition"))
		if number == 0 {
			continue
		}
		err := w.medium.DropPartition(number)
		for ; errors.Is(err, unix.EBUSY) && patience > 0; patience-- {
			pause(ctx, 50*time.Millisecond)
			err = w.medium.DropPartition(number)
		}
		if err != nil {
			w.notify(NoticeStalePartitions, fmt.Sprintf("the kernel still lists partition %d of %s (%v); run partx -d %s on the node", number, d.Name, err, d.Node))
		}
	}
}
