package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// devices finds a layout's parts in one inventory. It reads no disk.
type devices struct {
	layout.Layout
	inventory *discovery.Inventory
	// members is in the layout's order, with nil for one that is not found.
	members []*discovery.BlockDevice
	// renamed says that a member was found only under other identifiers than the stored
	// ones. It is not trusted until its label has been read.
	renamed bool
}

func devicesOf(l layout.Layout, inventory *discovery.Inventory) devices {
	d := devices{Layout: l, inventory: inventory}
	for _, member := range l.Members {
		found := d.only(func(b *discovery.BlockDevice) bool { return b.Identity().Matches(member) })
		if found == nil && inventory.Find(member) == discovery.Doubtful {
			found = d.only(func(b *discovery.BlockDevice) bool {
				plainDisk := len(b.Below) == 0 && !b.Disk.Weak
				return plainDisk && member.Partition == discovery.Extent{} && b.Identity().MayOverlap(member)
			})
			d.renamed = d.renamed || found != nil
		}
		d.members = append(d.members, found)
	}
	return d
}

// only gives the one device that fits, or nil if none does or several do.
func (d devices) only(fits func(*discovery.BlockDevice) bool) (found *discovery.BlockDevice) {
	for _, b := range d.inventory.Devices {
		if fits(b) {
			if found != nil {
				return nil
			}
			found = b
		}
	}
	return found
}

// lacking says which member is not found, if one is not.
func (d devices) lacking() error {
	i := slices.Index(d.members, nil)
	if i >= 0 {
		return fmt.Errorf("its disk %s is not found on the node", d.Members[i])
	}
	return nil
}

// isOurArray holds for an array with the layout's UUID, unless it is made of copies of
// our disks. Where the kernel gives no UUID, as for an array that is not running, it
// holds if all of the array's disks are members.
func (d devices) isOurArray(b *discovery.BlockDevice) bool {
	if !d.Stripe || b.Kind != discovery.KindRAID {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(b.Below), func(m *discovery.BlockDevice) bool { return slices.Contains(d.members, m) })
	id := uuidOf(b)
	if id != "" {
		return id == d.ID.String() && (len(others) == 0 || len(others) < len(b.Below))
	}
	return len(b.Below) > 0 && len(others) == 0
}

// uuidOf gives an array's UUID, or "" if neither the kernel nor udev tells it.
func uuidOf(array *discovery.BlockDevice) string {
	return cmp.Or(strings.TrimPrefix(array.Disk.Label, "md:"), array.Disk.MDUUID)
}

// arrays lists the layout's arrays, also those that have lost a member.
func (d devices) arrays() []*discovery.BlockDevice {
	return slices.DeleteFunc(slices.Clone(d.inventory.Devices), func(b *discovery.BlockDevice) bool { return !d.isOurArray(b) })
}

// base is the running array with all of its members, or the layout's one disk.
func (d devices) base() *discovery.BlockDevice {
	switch {
	case d.lacking() != nil:
		return nil
	case !d.Stripe:
		return d.members[0]
	}
	return d.only(func(b *discovery.BlockDevice) bool {
		outside := func(m *discovery.BlockDevice) bool { return !slices.Contains(b.Below, m) }
		running := d.isOurArray(b) && b.Size > 0
		return running && len(b.Below) == len(d.members) && !slices.ContainsFunc(d.members, outside)
	})
}

// carrier is the device that holds a volume's bytes, below any encryption.
func (d devices) carrier(v layout.Volume) *discovery.BlockDevice {
	base := d.base()
	if base == nil || d.Partitions == 0 {
		return base
	}
	for _, above := range base.Above {
		if above.Kind == discovery.KindPartition && above.Partition == d.Extent(v) {
			return above
		}
	}
	return nil
}

// mapping is a volume's dm-crypt device, even one whose disk has left.
func (d devices) mapping(v layout.Volume) *discovery.BlockDevice {
	name := mappingPrefix(v) + v.Name()
	return d.only(func(b *discovery.BlockDevice) bool { return b.Kind == discovery.KindMapper && b.Disk.DMUUID == name })
}

// mappingPrefix begins the UUID that cryptsetup gives any mapping of the volume.
func mappingPrefix(v layout.Volume) string {
	id := v.UUID()
	return fmt.Sprintf("CRYPT-LUKS2-%x-", id[:])
}

// keyUnused fails while anyone could go on reading the volume without its key file.
func (d devices) keyUnused(v layout.Volume) error {
	own, prefix := d.mapping(v), mappingPrefix(v)
	for _, b := range d.inventory.Devices {
		if b != own && strings.HasPrefix(b.Disk.DMUUID, prefix) {
			return fmt.Errorf("%w: it has been opened by hand (dmsetup remove %s)", discovery.ErrInUse, b.Node)
		}
	}
	if own == nil {
		return nil
	}
	return d.unused(own)
}

// top is the device that a tenant gets, or nil if the volume is not put together.
func (d devices) top(v layout.Volume) *discovery.BlockDevice {
	carrier := d.carrier(v)
	if carrier == nil || !d.Encrypt {
		return carrier
	}
	mapping := d.mapping(v)
	if slices.Contains(carrier.Above, mapping) {
		return mapping
	}
	return nil
}

// look takes a new inventory.
func (j *job) look() (devices, error) {
	inventory, err := j.Host.Inventory()
	if err != nil {
		return devices{}, err
	}
	return devicesOf(j.Layout, inventory), nil
}

func (j *job) open(d *discovery.BlockDevice, access discovery.Access) (*discovery.Opened, error) {
	return j.Host.Open(d.Node, d.Identity(), access)
}

// peek opens a device for direct reads, and proves that it is the one that was found.
func peek(d *discovery.BlockDevice) (*os.File, error) {
	attachment, err := discovery.Attachment{Device: d}.Confirm()
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(d.Node, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	if err := attachment.Verify(int(f.Fd())); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// holding runs use while each device is open and proven to be itself. The
// kernel gives no other device its number meanwhile, so a program that opens it
// by name gets the same one.
func holding(held []*discovery.BlockDevice, use func() error) error {
	for _, d := range held {
		opened, err := peek(d)
		if err != nil {
			return err
		}
		defer func() { _ = opened.Close() }() // it was only read
	}
	return use()
}

// keepUdevOff takes the BSD lock on each device's whole disk, under which udev runs no rule for
// it. mdadm's own lock is in /run, which a pod does not share with the node. A disk that cannot
// be locked is left so, since losing a member to the node's mdadm only costs another try.
func keepUdevOff(members []*discovery.BlockDevice) (release func()) {
	locked := map[*discovery.BlockDevice]*os.File{}
	patience := 50 // udev shares the lock while it probes a disk
	for _, d := range members {
		if d.Kind == discovery.KindPartition {
			d = d.Below[0]
		}
		if locked[d] != nil {
			continue
		}
		f, err := peek(d)
		if err != nil {
			continue
		}
		for locked[d] = f; unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil && patience > 0; patience-- {
			time.Sleep(100 * time.Millisecond)
		}
	}
	return func() {
		for _, f := range locked {
			_ = f.Close() // it was only locked
		}
	}
}

// unused fails if anything on the node has the device.
func (d devices) unused(b *discovery.BlockDevice) error {
	holders := d.inventory.DeviceVolume(b).Holders
	if len(holders) > 0 {
		return fmt.Errorf("%w: %s", discovery.ErrInUse, holders[0])
	}
	return nil
}

// claim opens a device exclusively, for writing.
func (j *job) claim(ctx context.Context, d *discovery.BlockDevice) (*discovery.Opened, error) {
	return Patiently(ctx, func() (*discovery.Opened, error) { return j.open(d, discovery.Erase) })
}

// Patiently retries an open that finds the device in use, since udev and the partition
// scan hold a device for a moment.
func Patiently(ctx context.Context, open func() (*discovery.Opened, error)) (*discovery.Opened, error) {
	for tries := 1; ; tries++ {
		opened, err := open()
		if !errors.Is(err, discovery.ErrInUse) || tries == 5 || ctx.Err() != nil {
			return opened, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
