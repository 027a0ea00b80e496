package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Erasure is an order to wipe an encrypted volume by destroying its key.
type Erasure struct {
	Volume   layout.Volume
	Identity discovery.Identity
	Plan     cleaner.Plan
	// Overwrite first wipes the whole volume by the default method, whatever Plan's
	// settings are. That reaches what its disks held before they were encrypted.
	Overwrite bool
	// Approved lets a volume whose key is missing be wiped.
	Approved bool
	// Begin is called once the volume is found free, before anything is destroyed.
	Begin func() error
	// TakeDown removes the maps and arrays that lie on the volume's mapping, if it may.
	TakeDown func(mapping *discovery.BlockDevice) error
}

// Erase returns once the key is destroyed. The volume then has a new one, unless
// its disk does not answer.
func (m *Manager) Erase(ctx context.Context, e Erasure) (usage.Evidence, error) {
	j, err := m.await(ctx, e.Volume.Layout)
	if err != nil {
		return nil, err
	}
	defer j.end()
	l := &lock{job: j, volume: e.Volume, identity: e.Identity, takeDown: e.TakeDown, missing: m.keys.state(e.Volume) == layout.KeyMissing}
	if l.missing && !e.Approved {
		return nil, fmt.Errorf("its key %s is missing", m.KeyFile(e.Volume))
	}
	if err = Lacks(j.Shape); err == nil {
		err = l.uncover()
	}
	if err == nil {
		err = l.devices.keyUnused(e.Volume)
	}
	if err != nil {
		return nil, err
	}
	order := cleaner.KeyOrder{Volume: e.Identity, Lock: l, Begin: e.Begin, Overwrite: e.Overwrite}
	if j.PriorContents == layout.Residue || e.Overwrite {
		order.Remains = "what its disks held before encryption began was not overwritten"
	}
	return cleaner.DestroyKey(ctx, order, e.Plan)
}

// lock is cleaner.Lock for one volume.
type lock struct {
	*job
	volume   layout.Volume
	identity discovery.Identity
	// missing says that the key's file was gone before the wipe.
	missing bool
	// devices is from the inventory that was taken after the last step.
	devices  devices
	takeDown func(mapping *discovery.BlockDevice) error
}

// uncover has whatever lies on the volume's mapping taken down, and leaves a new inventory.
func (l *lock) uncover() (err error) {
	if l.devices, err = l.look(); err != nil {
		return err
	}
	mapping := l.devices.mapping(l.volume)
	if len(mapping.Overlay()) == 0 {
		return nil
	}
	if err := l.takeDown(mapping); err != nil {
		return err
	}
	l.devices, err = l.look()
	return err
}

func (l *lock) Open(ctx context.Context) (*discovery.Opened, error) {
	d := l.devices
	top := d.top(l.volume)
	if top == nil {
		return nil, fmt.Errorf("%w: %w", cleaner.ErrNoAnswer, cmp.Or(d.lacking(), errors.New("the volume is not open")))
	}
	return Patiently(ctx, func() (*discovery.Opened, error) { return l.Host.Open(top.Node, l.identity, discovery.Erase) })
}

// Destroy tries twice. A disk that takes no writes has kept the tenant's labels, so udev
// answers the wipe's own close of the volume by putting the tenant's array together again.
func (l *lock) Destroy(ctx context.Context) error {
	if err := l.destroy(ctx); err == nil || ctx.Err() != nil {
		return err
	}
	if err := l.uncover(); err != nil {
		return err
	}
	return l.destroy(ctx)
}

func (l *lock) destroy(ctx context.Context) error {
	if !l.missing {
		return l.discardKey(ctx)
	}
	// The key may exist elsewhere. Only erasing its slot in the header makes it useless.
	d, err := l.carriers(ctx)
	if err == nil {
		err = l.close(ctx, d, l.volume)
	}
	if err == nil {
		d, err = l.look()
	}
	if err == nil {
		err = l.onCarrier(d, func(carrier *discovery.BlockDevice) error { return cryptsetup(ctx, nil, "erase", carrier.Node) })
	}
	if err != nil {
		return fmt.Errorf("its key is missing, so its LUKS header has to be erased: %w", err)
	}
	return l.keys.destroy(l.volume)
}

// discardKey closes the volume first, since an open mapping holds the key too.
func (l *lock) discardKey(ctx context.Context) error {
	if err := errors.Join(l.close(ctx, l.devices, l.volume), ctx.Err()); err != nil {
		return err
	}
	return l.keys.destroy(l.volume)
}

// Renew stores the new key before the header that it opens.
func (l *lock) Renew(ctx context.Context) error {
	d, err := l.look()
	if err == nil && d.carrier(l.volume) == nil && l.stage == layout.Built {
		if err := l.checkMembers(ctx, d); err != nil {
			return fmt.Errorf("%w: %w", cleaner.ErrNoAnswer, err)
		}
		d, err = l.carriers(ctx)
	}
	if err != nil {
		return err
	}
	err = l.onCarrier(d, func(carrier *discovery.BlockDevice) error {
		key := l.keys.path(l.volume, next)
		if err := errors.Join(l.keys.draft(l.volume), ctx.Err()); err != nil {
			return err
		}
		if err := l.writeHeader(ctx, l.volume, carrier, key); err != nil {
			return err
		}
		return luksOpen(ctx, l.volume, carrier, key)
	})
	if err == nil {
		l.devices, err = l.look()
	}
	return err
}

// onCarrier runs write only if the device below the volume is free. Once the layout is
// Built, the device must also still have the volume's LUKS header.
func (l *lock) onCarrier(d devices, write func(*discovery.BlockDevice) error) error {
	carrier := d.carrier(l.volume)
	if carrier == nil || d.renamed {
		return fmt.Errorf("%w: its disk or partition is not found on the node", cleaner.ErrNoAnswer)
	}
	return holding([]*discovery.BlockDevice{carrier}, func() error {
		found, err := readLabel(carrier, luksLabel(l.volume))
		if err != nil {
			return fmt.Errorf("%w: %w", cleaner.ErrNoAnswer, err)
		}
		if found != layout.Whole && l.stage == layout.Built {
			return fmt.Errorf("%w: %s no longer has the volume's LUKS header", cleaner.ErrNoAnswer, carrier.Name)
		}
		if err := d.unused(carrier); err != nil {
			return err
		}
		return write(carrier)
	})
}

func (l *lock) Commit() error {
	err := l.keys.commit(l.volume)
	if err == nil {
		l.note(func(s *layoutState) { s.opened[l.volume], s.found = nil, "" })
	}
	return err
}
