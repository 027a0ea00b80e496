package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/guard"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// localHost is this machine, on which no volume may hold the state directory.
func localHost(stateDir string) discovery.Host {
	host := discovery.Local()
	host.State, _ = filepath.Abs(stateDir) // it fails only where the ledger cannot be opened either
	if resolved, err := filepath.EvalSymlinks(host.State); err == nil {
		host.State = resolved
	}
	return host
}

// disks is reconcile.Disks on the real node.
type disks struct {
	host  discovery.Host
	lamps *lamps
}

func (d disks) Find(id discovery.Identity) discovery.Presence {
	inventory, err := d.host.Inventory()
	if err != nil {
		return discovery.Undecidable
	}
	return inventory.Find(id)
}

func (d disks) Light(disk *discovery.BlockDevice, on bool) error {
	return d.lamps.set(d.host.Bay(disk), disk.Identity(), on)
}

func (d disks) Identify(path string) discovery.Identity {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return discovery.Identity{}
	}
	inventory, err := d.host.Inventory()
	if err != nil {
		return discovery.Identity{}
	}
	for _, device := range inventory.Devices {
		if device.Name == filepath.Base(target) {
			return device.Identity()
		}
	}
	return discovery.Identity{}
}

func (d disks) Written(v discovery.Volume) discovery.Written { return d.host.Written(v) }

func (d disks) Inspect(ctx context.Context, v discovery.Volume, how reconcile.Inspection) (found decide.Findings, err error) {
	if err := cleaner.RequireZeroingPools(v); err != nil && !how.AnyPool {
		return found, err
	}
	found.Written = d.host.Written(v)
	// The exclusive open finds users that sysfs does not show. It is given up
	// at once: reading every byte takes hours, and the PV may be bound meanwhile.
	if !how.Shared {
		claimed, err := prepare.Patiently(ctx, func() (*discovery.Opened, error) { return d.host.Reopen(v, discovery.Examine) })
		if err != nil {
			return found, err
		}
		if err := claimed.Close(); err != nil {
			return found, err
		}
	}
	opened, err := d.host.Reopen(v, discovery.Peek)
	if err != nil {
		return found, err
	}
	defer func() { _ = opened.Close() }() // a change of its door has been synced
	if found.Root, err = cleaner.ReadRoot(opened); err != nil {
		return found, err
	}
	found.Content, err = cleaner.Inspection{Depth: how.Depth, Encrypted: how.Encrypted, Limiter: how.Limiter, Progress: how.Progress, Earlier: how.Earlier}.Run(ctx, opened)
	switch door := how.Door; {
	case err != nil:
	case door != nil && door.HandOver:
		err = cleaner.HandOver(opened, door.From, door.Name)
	case door != nil && found.Clean:
		err = cleaner.FitDoor(opened, door.Name, found.Root != door.Known)
	case found.Clean && how.Depth == cleaner.Whole && d.host.Written(v).MovedSince(found.Written):
		err = errors.New("something on the node wrote to it during the read")
	case !found.Clean && v.Mount == nil:
		found.Prepared, err = prepare.Labelled(opened.Volume().Device, how.Layouts)
	}
	return found, err
}

func (d disks) Wipe(ctx context.Context, v discovery.Volume, plan cleaner.Plan, begin func() error) (usage.Evidence, error) {
	opened, err := prepare.Patiently(ctx, func() (*discovery.Opened, error) { return d.host.Open(v.Path, v.Identity, discovery.Erase) })
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }() // the wipe has synced and read back what it wrote
	if err := begin(); err != nil {
		return nil, err
	}
	return cleaner.Wipe(ctx, opened, plan)
}

// guards is reconcile.Guards on the real node.
type guards struct{}

func (guards) Relink(entry string, from, to discovery.Link) error {
	return guard.Relink(entry, from, to)
}
func (guards) Unpin(entry string) error  { return guard.Unpin(entry) }
func (guards) Lock(entry string) error   { return guard.Lock(entry) }
func (guards) Unlock(entry string) error { return guard.Unlock(entry) }

// hardware is nodeview.Hardware on the real node.
type hardware struct {
	*discovery.Inventory
	host discovery.Host
	// candidates holds the node's devices by kernel name.
	candidates func() map[string]discovery.Candidate
	layouts    []layout.Status
}

func newHardware(inventory *discovery.Inventory, host discovery.Host, layouts []layout.Status) hardware {
	return hardware{inventory, host, sync.OnceValue(func() map[string]discovery.Candidate {
		byName := map[string]discovery.Candidate{}
		for _, c := range inventory.Candidates() {
			byName[c.Device.Name] = c
		}
		return byName
	}), layouts}
}

func (h hardware) Layouts() []layout.Status { return h.layouts }

func (h hardware) CannotPrepare(shape layout.Shape) error {
	if why := whyNotDurable(h.MountHolding(h.host.State)); why != "" && shape.Encrypt {
		return fmt.Errorf("the state directory %s, where its key would be kept, %s; mount a hostPath on a disk there", h.host.State, why)
	}
	return prepare.Lacks(shape)
}

// openLayouts keeps the links of open volumes in /dev, which a reboot empties.
func openLayouts(host discovery.Host, o prepare.Options) (*prepare.Manager, error) {
	o.Host, o.StateDir, o.LinkDir = host, host.State, host.Dev+"/diskwarden"
	return prepare.Open(o)
}

func (h hardware) Deselected(entry discovery.Entry, class *config.Class) bool {
	d := entry.Volume.Device
	isDevice := d != nil && entry.Volume.Mount == nil
	return isDevice && discovery.IsSelectorLink(entry.Name) && !class.Selects(h.candidates()[d.Name])
}

func (h hardware) Lookalikes(id discovery.Identity) (found []discovery.Identity) {
	for _, d := range h.Devices {
		if d.Kind != discovery.KindPartition && len(d.Below) == 0 && d.Identity().MayOverlap(id) {
			found = append(found, d.Identity())
		}
	}
	return found
}

func (h hardware) LastingName(d *discovery.BlockDevice) string {
	return h.Inventory.LastingName(h.candidates(), d)
}

func (h hardware) Bay(disk *discovery.BlockDevice) discovery.Bay { return h.host.Bay(disk) }

// unreadable is the hardware of a node that cannot be read.
type unreadable struct{}

func (unreadable) Find(discovery.Identity) discovery.Presence         { return discovery.Undecidable }
func (unreadable) Dead(discovery.Identity) string                     { return "" }
func (unreadable) Bay(*discovery.BlockDevice) discovery.Bay           { return discovery.Bay{} }
func (unreadable) Deselected(discovery.Entry, *config.Class) bool     { return false }
func (unreadable) Lookalikes(discovery.Identity) []discovery.Identity { return nil }
func (unreadable) HoldsSystem(*discovery.BlockDevice) bool            { return true }
func (unreadable) Drives(discovery.Identity) []discovery.Volume       { return nil }
func (unreadable) OtherNamespaces(discovery.DiskID) int               { return 0 }
func (unreadable) LastingName(*discovery.BlockDevice) string          { return "" }
func (unreadable) Layouts() []layout.Status                           { return nil }
func (unreadable) CannotPrepare(layout.Shape) error                   { return nil }
