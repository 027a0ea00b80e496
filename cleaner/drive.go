package cleaner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/diskwarden/diskwarden/cleaner/internal/nvme"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
)

// reachDrive gives the way to send admin commands for a volume.
type reachDrive func(*discovery.Opened) (nvme.Transport, error)

func wholeNamespace(v *discovery.Opened) (nvme.Transport, error) {
	switch d := v.Volume().Device; {
	case d.Kind == discovery.KindPartition:
		return nil, fmt.Errorf("%w: %s is a partition, and the rest of %s would be erased too", nvme.ErrRefused, d.Name, d.Below[0].Name)
	case d.Kind != discovery.KindDisk || d.Transport != discovery.TransportNVMe:
		return nil, fmt.Errorf("%w: %s is not an NVMe namespace", nvme.ErrRefused, d.Name)
	}
	return nvmeadmin.Device(v.Fd()), nil
}

func (w *deviceWipe) prepareErase(ctx context.Context) (nvme.Erase, error) {
	transport, err := w.drive(w.volume)
	if err != nil {
		return nvme.Erase{}, err
	}
	if w.plan.Settings.Method == MethodNVMeFormat {
		return nvme.Format(transport)
	}
	return nvme.Sanitize(ctx, transport, time.Second)
}

// eraseByDrive never falls back: an admin who asks for a purge must not be
// given less. Nor does it resume, since the command cannot be proven later.
func (w *deviceWipe) eraseByDrive(ctx context.Context) error {
	s := w.plan.Settings
	w.plan.Save, w.state = nil, Checkpoint{}
	w.begin(StepErasing, 0, 0)
	erase, err := w.prepareErase(ctx)
	if errors.Is(err, nvme.ErrRefused) {
		return fmt.Errorf("%s %w; set wipe.method to Auto for this class", s.Method, err)
	}
	if err == nil {
		err = w.runErase(ctx, erase)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.Method, err)
	}
	w.report.Level = LevelClear
	if erase.Purges {
		w.report.Level = LevelPurge
	}
	return nil
}

func (w *deviceWipe) runErase(ctx context.Context, erase nvme.Erase) error {
	s, size := w.plan.Settings, w.medium.Size
	planted := newMarkers(w.medium, rand.Text())
	if err := planted.plant(ctx); err != nil {
		return err
	}
	// The markers' pages are read back even under verify: None, because an erased drive
	// need not read as zeros.
	readBack := w.medium.Union(w.toVerify(s.Verify), planted.spans)
	total := size + readBack.Bytes()
	if err := erase.Run(ctx, func(fraction float64) { w.begin(StepErasing, int64(fraction*float64(size)), total) }); err != nil {
		return err
	}
	if err := planted.expectGone(ctx); err != nil {
		return err
	}
	w.used, w.report.BytesWiped = append(w.used, string(s.Method)), size
	if s.Leaving && !erase.Purges {
		return w.zero(ctx) // a drive may do no more for a user data erase than unmap its blocks
	}
	w.begin(StepVerifying, size, total)
	err := w.expectZeros(ctx, readBack)
	if !errors.Is(err, ErrNotVerified) {
		return err
	}
	w.notify(NoticeFellBack, fmt.Sprintf("the drive does not read as zeros after %s, so it is zeroed too", s.Method))
	return w.zero(ctx)
}
