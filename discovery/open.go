//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Why a volume could not be opened.
var (
	ErrOtherVolume = errors.New("it is not the expected volume")
	ErrInUse       = errors.New("it is in use")
)

// Access is what an opened volume is wanted for.
type Access int

// The kinds of access.
const (
	// Peek reads and excludes nobody. It alone is safe on an offered or Bound
	// volume, where an exclusive open would fail kubelet's mkfs.
	Peek Access = iota
	// Examine reads a volume that nothing else uses, and keeps it that way.
	Examine
	// Erase is Examine with the right to write.
	Erase
)

// Opened is a descriptor that was proven, after it was opened, to lead to the
// expected volume. Only Host.Open makes one.
type Opened struct {
	host   Host
	volume Volume
	access Access
	file   *os.File
}

// Open opens the volume at path if it is the one with that identity. A device
// is opened with O_DIRECT and, unless access is Peek, exclusively.
func (h Host) Open(path string, want Identity, access Access) (*Opened, error) {
	o := &Opened{host: h, access: access, volume: Volume{Path: path, Identity: want}}
	if err := o.open(); err != nil {
		return nil, err
	}
	return o, nil
}

// Reopen opens, for reading, a volume that a scan found. Where the descriptor
// plainly is what that scan saw it takes no new inventory, which on a node of
// many volumes is most of the cost of Open.
func (h Host) Reopen(v Volume, access Access) (*Opened, error) {
	mayBeHeld := len(v.Holders) > 0 || v.silentLoop != nil
	recognisable := v.Mount != nil || v.Device != nil && v.Device.attachment != 0
	if access == Erase || mayBeHeld || !recognisable {
		return h.Open(v.Path, v.Identity, access)
	}
	o := &Opened{host: h, access: access, volume: v}
	if fd, err := o.openPath(); err == nil {
		if h.unchanged(fd, v) {
			o.file = os.NewFile(uintptr(fd), v.Path)
			return o, nil
		}
		closeFD(fd)
	}
	return h.Open(v.Path, v.Identity, access)
}

func (h Host) unchanged(fd int, v Volume) bool {
	if v.Mount != nil {
		now := h.sightDirectory(fd, v.Path)
		now.contents = v.seen.contents // a wipe or a chmod does not make it another directory
		return now == v.seen
	}
	d := v.Device
	return d.attached().Verify(fd) == nil &&
		kernel.Number(d.SysDir, "size")*sectorSize == d.Size && kernel.Number(d.SysDir, "start")*sectorSize == d.Partition.Start
}

// lookFirst is for a device, since even opening the wrong one can disturb its owner.
func (o *Opened) lookFirst() error {
	want := o.volume.Identity
	if want.IsFilesystem() {
		return nil
	}
	there, err := o.host.Volume(o.volume.Path)
	switch {
	case err != nil:
		return err
	case !there.Identity.Matches(want):
		return otherVolume(there, want)
	case o.access == Erase:
		return there.Unwritable()
	default:
		return nil
	}
}

func (o *Opened) open() error {
	if err := o.lookFirst(); err != nil {
		return err
	}
	fd, err := o.openPath()
	if err != nil {
		return err
	}
	o.file = os.NewFile(uintptr(fd), o.volume.Path)
	found, err := o.identify()
	if err != nil {
		return errors.Join(err, o.file.Close())
	}
	o.volume = found
	return nil
}

func (o *Opened) openPath() (int, error) {
	path := o.volume.Path
	if o.volume.Identity.IsFilesystem() {
		return openDirectory(path)
	}
	flags := [...]int{Peek: unix.O_RDONLY, Examine: unix.O_RDONLY | unix.O_EXCL, Erase: unix.O_RDWR | unix.O_EXCL}[o.access]
	fd, err := unix.Open(path, flags|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return -1, fmt.Errorf("cannot open %s: %w: it is mounted or claimed on the node (see lsblk and fuser there)", Printable(path), ErrInUse)
	}
	if err != nil {
		return -1, fmt.Errorf("cannot open %s: %w", Printable(path), err)
	}
	return fd, nil
}

// identify describes the descriptor itself. The kernel does not hand a device
// number or mount ID to anything else while it is open.
func (o *Opened) identify() (Volume, error) {
	path, want := o.volume.Path, o.volume.Identity
	var st unix.Stat_t
	if err := unix.Fstat(o.Fd(), &st); err != nil {
		return Volume{}, fmt.Errorf("cannot stat %s: %w", Printable(path), err)
	}
	var seen sighting
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFBLK:
		seen = sighting{isDevice: true, device: devNumOf(st.Rdev)}
	case unix.S_IFDIR:
		seen = o.host.sightDirectory(o.Fd(), path)
	default:
		return Volume{}, fmt.Errorf("%s: %w: it is neither a device nor a directory", Printable(path), ErrOtherVolume)
	}
	inv, err := o.host.Inventory()
	if err != nil {
		return Volume{}, err
	}
	found, err := inv.volume(path, seen)
	if found.Mount != nil {
		found.Holders = append(found.Holders, inv.loopsIn(o.Fd(), *found.Mount)...)
	}
	switch {
	case err != nil:
		return Volume{}, err
	case !found.Identity.Matches(want), seen.isDevice && found.Device.attached().Verify(o.Fd()) != nil:
		return Volume{}, otherVolume(found, want)
	case o.access != Peek && len(found.Holders) > 0:
		return Volume{}, fmt.Errorf("%s: %w: %s", Printable(path), ErrInUse, found.Holders[0])
	case o.access != Peek && found.silentLoop != nil:
		return Volume{}, fmt.Errorf("cannot tell whether a pod has %s, as %s does not say which device it maps; see losetup on the node", Printable(path), found.silentLoop.Name)
	}
	return found, nil
}

func otherVolume(found Volume, want Identity) error {
	return fmt.Errorf("%s: %w: it is %s, not %s", Printable(found.Path), ErrOtherVolume, found.Identity, want)
}

// Volume describes what was opened.
func (o *Opened) Volume() Volume { return o.volume }

// Access tells what it was opened for.
func (o *Opened) Access() Access { return o.access }

// Fd is the descriptor of the device, or of the mounted directory. It changes
// across Lend.
func (o *Opened) Fd() int { return int(o.file.Fd()) }

// Written reads the device's count of writes now.
func (o *Opened) Written() Written { return o.host.Written(o.volume) }

// Close lets the volume go.
func (o *Opened) Close() error { return o.file.Close() }

// Recheck proves again that the descriptor is the expected volume and that
// nothing has begun to use it. A loop mapping ignores an exclusive open.
func (o *Opened) Recheck() error {
	_, err := o.identify()
	return err
}

// Lend gives up the exclusive claim while use runs, for a program that must
// open the volume by its path, then takes it back and checks the identity
// again. If that fails, only Close may follow.
func (o *Opened) Lend(use func(path string) error) error {
	if there, err := o.host.Volume(o.volume.Path); err != nil {
		return err
	} else if !there.Identity.Matches(o.volume.Identity) {
		return otherVolume(there, o.volume.Identity)
	}
	if err := o.file.Close(); err != nil {
		return err
	}
	useErr := use(o.volume.Path)
	return errors.Join(useErr, o.open())
}

// Neighbours takes a fresh inventory of the opened volume's node, for commands
// that reach beyond one device.
func (o *Opened) Neighbours() (*Inventory, error) { return o.host.Inventory() }
