// Package disk makes block devices for tests: loop devices over scratch files,
// sound or faulty, with planted data.
//
// It must never write to or detach a device that is somebody else's, although
// loop numbers are reused at once. So a Disk owns its device through an open
// descriptor, without which it does nothing. It never issues a detach: it closes
// that descriptor. And it hands out a link, which goes before the descriptor
// does, so that a stale path leads nowhere.
package disk

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// Sizes, in bytes.
const (
	KiB int64 = 1 << 10
	MiB int64 = 1 << 20
	GiB int64 = 1 << 30

	DefaultSize = 32 * MiB
	sectorSize  = 512
)

// Canary stands for a tenant's data. Its length divides a sector.
const Canary = "tenant-canary-42"

// Option changes a new disk.
type Option func(*Disk)

// Size sets the capacity. The medium is sparse, so a large disk costs nothing.
func Size(bytes int64) Option { return func(d *Disk) { d.size = bytes } }

// Disk is a medium that can be plugged in as a loop device.
type Disk struct {
	Extent // All of it.

	t          scope.T
	dir        string
	medium     string // The file that holds the bytes.
	backing    string // What the loop device reads: medium, or a faulty view of it.
	partitions []*Extent

	mu     sync.Mutex
	device *testdisk.Loop // Nil while pulled.
}

// Extent is a whole disk or one of its partitions.
type Extent struct {
	disk         *Disk
	suffix       string // Of the kernel's name, such as p1.
	offset, size int64
	fstype       string
}

// New plugs in a zeroed disk that can discard. It skips without root.
func New(t scope.T, options ...Option) *Disk {
	t.Helper()
	d := newMedium(t, options)
	t.Cleanup(d.release)
	d.Plug()
	return d
}

func newMedium(t scope.T, options []Option) *Disk {
	t.Helper()
	if err := Available(); err != nil {
		scope.Skip(t, err.Error())
	}
	d := &Disk{t: t, dir: sandbox.Dir(t, "disk")}
	d.Extent = Extent{disk: d, size: DefaultSize}
	for _, option := range options {
		option(d)
	}
	d.medium = filepath.Join(d.dir, "medium")
	d.backing = d.medium
	scope.Must(t, errors.Join(os.WriteFile(d.medium, nil, 0o600), os.Truncate(d.medium, d.size)))
	return d
}

// Plug attaches a pulled disk again, most likely under another kernel name.
func (d *Disk) Plug() {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.device != nil {
		d.t.Fatalf("the disk is plugged in already")
	}
	var err error
	d.device, err = testdisk.NewLoop(d.backing, sectorSize)
	scope.Must(d.t, err)
	scope.Must(d.t, os.Symlink(d.device.Name(), d.Path()))
	d.showPartitions()
}

// Reidentify gives a pulled, sound disk another identity, and keeps its data. A
// second call gives it back the first one.
func (d *Disk) Reidentify() {
	d.t.Helper()
	next, changed := strings.CutSuffix(d.medium, "-new")
	if !changed {
		next += "-new"
	}
	scope.Must(d.t, os.Rename(d.medium, next))
	d.medium, d.backing = next, next
}

// SetReadOnly does what blockdev --setro does.
func (d *Disk) SetReadOnly(on bool) {
	d.t.Helper()
	d.own(func(device *os.File) {
		scope.Must(d.t, unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, map[bool]int{true: 1}[on]))
	})
}

// Pull takes the disk out, and waits until the kernel has let go of it. That
// takes for ever while it is mounted or held open. The data stays.
func (d *Disk) Pull() {
	d.t.Helper()
	d.release()
	scope.Until(d.t, "nothing holds the pulled disk open", func() bool { return len(AttachedIn(d.dir)) == 0 })
}

func (d *Disk) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.device == nil {
		return
	}
	for _, extent := range append([]*Extent{&d.Extent}, d.partitions...) {
		_ = os.Remove(extent.Path())
	}
	d.device.Release()
	d.device = nil
}

// own runs f while the loop device is certain to be this disk's.
func (d *Disk) own(f func(device *os.File)) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.device == nil {
		d.t.Fatalf("the disk is pulled")
	}
	f(d.device.File)
}

// Resize changes the capacity of a sound disk in place.
func (d *Disk) Resize(size int64) {
	d.t.Helper()
	d.own(func(device *os.File) {
		scope.Must(d.t, os.Truncate(d.medium, size))
		scope.Must(d.t, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0))
		d.size = size
	})
}

// Path is a link to the device, like one in /dev/disk/by-id. It dangles while
// the disk is pulled. Give this, and not Device, to whatever may write.
func (e *Extent) Path() string { return filepath.Join(e.disk.dir, "dev"+e.suffix) }

// Device is the kernel's present name, such as /dev/loop3, for comparing.
func (e *Extent) Device() (name string) {
	e.disk.t.Helper()
	e.disk.own(func(device *os.File) { name = device.Name() + e.suffix })
	return name
}

// Size is the capacity in bytes.
func (e *Extent) Size() int64 { return e.size }

// Fill covers the extent with canaries.
func (e *Extent) Fill() {
	e.disk.t.Helper()
	e.Plant(0, e.size)
}

// Plant writes canaries over whole sectors, through the device as a tenant would.
func (e *Extent) Plant(offset, length int64) {
	t := e.disk.t
	t.Helper()
	if offset < 0 || offset+length > e.size {
		t.Fatalf("%d bytes at %d do not fit into %d", length, offset, e.size)
	}
	block, err := unix.Mmap(-1, 0, int(MiB), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON) // Aligned for O_DIRECT.
	scope.Must(t, err)
	defer unix.Munmap(block) //nolint:errcheck // It fails only for a bad address.
	copy(block, bytes.Repeat([]byte(Canary), len(block)/len(Canary)))
	e.disk.own(func(device *os.File) {
		for done := int64(0); done < length; done += MiB {
			_, err := device.WriteAt(block[:min(MiB, length-done)], e.offset+offset+done)
			scope.Must(t, err)
		}
		scope.Must(t, device.Sync())
	})
}

// Canaries counts the bytes of canary on the medium itself, past every cache
// and fault, and while pulled too.
func (e *Extent) Canaries() int64 {
	e.disk.t.Helper()
	return CanariesIn(e.disk.t, e.disk.medium, e.offset, e.size)
}

// CanariesIn counts the bytes of canary in a range of an image file.
func CanariesIn(t scope.T, image string, offset, length int64) (count int64) {
	t.Helper()
	file, err := os.Open(image)
	scope.Must(t, err)
	defer file.Close()
	// Chunks overlap by less than a canary, so each is counted once.
	buffer := make([]byte, MiB+int64(len(Canary))-1)
	for end := offset + length; ; offset += MiB {
		offset, err = file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || offset >= end {
			return count
		}
		scope.Must(t, err)
		n, err := file.ReadAt(buffer[:min(int64(len(buffer)), end-offset)], offset)
		if !errors.Is(err, io.EOF) {
			scope.Must(t, err)
		}
		count += int64(bytes.Count(buffer[:n], []byte(Canary)) * len(Canary))
	}
}
