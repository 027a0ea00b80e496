// Package teardown takes down the device-mapper maps and md arrays that lie on one
// device, so that the device can be wiped. It does not decide whether it may. It never
// forces or defers a removal, so the kernel refuses whatever is open.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// ErrLeftStanding is the fault of an overlay that is open, or may not be taken down.
var ErrLeftStanding = errors.New("that stays")

// errChanged is the fault of a layer that is no longer as the inventory showed it.
var errChanged = errors.New("it has changed meanwhile")

const (
	// setbacks is how many rounds may fail. udev opens a device for a moment after
	// each change, and the wipe of another volume may be removing the same layers.
	setbacks = 12
	// deepest ends a contest with something that keeps making new layers.
	deepest = 32
)

// Driver is the kernel's part.
type Driver interface {
	// Idle fails if anything but the layers on top of it is known to have the layer open.
	Idle(layer *discovery.BlockDevice) error
	// Remove fails unless the layer is still the same, and nothing has it open.
	Remove(layer *discovery.BlockDevice) error
}

// Permit is asked before each removal, about the device as the kernel has just shown it.
// It says why the device's overlay has to stay, or gives "".
type Permit func(*discovery.BlockDevice) string

// Node takes down overlays on one node.
type Node struct {
	Host   discovery.Host
	Driver Driver
	// Pause is the wait after a round that has failed.
	Pause time.Duration
}

// On gives the Node of a real host.
func On(host discovery.Host) Node {
	return Node{Host: host, Driver: ioctls{control: host.Dev + "/mapper/control"}, Pause: 250 * time.Millisecond}
}

// Clear takes down the overlay of a device that an earlier inventory found. It also gives
// what it has removed if it fails. A device that has left since has no overlay.
func (n Node) Clear(ctx context.Context, device *discovery.BlockDevice, permit Permit) (removed discovery.Overlay, err error) {
	failures := 0
	for range setbacks + deepest {
		inventory, err := n.Host.Inventory()
		if err != nil {
			return removed, err
		}
		now := find(inventory, device)
		overlay := now.Overlay()
		if len(overlay) == 0 {
			return removed, nil
		}
		if users := discovery.Users(inventory.DeviceVolume(now).Holders); len(users) > 0 {
			return removed, leftStanding(overlay, users[0].String())
		}
		gone, err := n.peel(ctx, now, permit)
		removed = append(removed, gone...)
		if err == nil {
			continue
		}
		if ctx.Err() != nil || errors.Is(err, ErrLeftStanding) {
			return removed, err
		}
		failures++
		if failures == setbacks {
			return removed, leftStanding(overlay, err.Error())
		}
		time.Sleep(n.Pause)
	}
	return removed, leftStanding(device.Overlay(), "something on the node keeps putting it back")
}

func leftStanding(overlay discovery.Overlay, why string) error {
	return fmt.Errorf("it carries %s, and %w while %s", overlay, ErrLeftStanding, why)
}

func find(inventory *discovery.Inventory, device *discovery.BlockDevice) *discovery.BlockDevice {
	for _, d := range inventory.Devices {
		if d.Num == device.Num && d.Identity().Matches(device.Identity()) {
			return d
		}
	}
	return nil
}

// peel removes the layers that have no other on top. It removes none if any layer is seen to be open.
func (n Node) peel(ctx context.Context, device *discovery.BlockDevice, permit Permit) (removed discovery.Overlay, err error) {
	overlay := device.Overlay()
	if why := permit(device); why != "" {
		return nil, leftStanding(overlay, why)
	}
	for _, layer := range overlay {
		if err := errors.Join(sameMembers(layer), n.Driver.Idle(layer)); err != nil {
			return nil, err
		}
	}
	for _, layer := range overlay {
		if len(layer.Overlay()) > 0 {
			continue
		}
		if why := permit(device); why != "" {
			return removed, leftStanding(overlay, why)
		}
		if err := context.Cause(ctx); err != nil {
			return removed, err
		}
		if err := n.Driver.Remove(layer); err != nil {
			return removed, err
		}
		removed = append(removed, layer)
	}
	return removed, nil
}

// sameMembers fails for a layer with a member that the inventory lacks: one that was
// added since, or one whose disk has left. The permit has not seen that member.
func sameMembers(layer *discovery.BlockDevice) error {
	for _, name := range kernel.Children(layer.SysDir, "slaves") {
		if !slices.ContainsFunc(layer.Below, func(member *discovery.BlockDevice) bool { return member.Name == name }) {
			return fmt.Errorf("%s also lies on %s, which the agent does not find on the node", discovery.Overlay{layer}, name)
		}
	}
	return nil
}
