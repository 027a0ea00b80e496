package health

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// realFilesystem is on a loop device of its own. It has one directory, with one file.
type realFilesystem struct {
	t                          *testing.T
	kind, options, device, dir string
}

const (
	markedName = "a-name-that-is-found-only-in-metadata"
	markedData = "data that is found only in a file"
)

func newFilesystem(t *testing.T, kind, options string) realFilesystem {
	t.Helper()
	fs := realFilesystem{t, kind, options, newLoop(t, 320<<20).Name(), t.TempDir()}
	need(t, "mkfs."+kind, exec.CommandContext(t.Context(), "mkfs."+kind, "-q", fs.device).Run())
	need(t, "to mount "+kind, unix.Mount(fs.device, fs.dir, kind, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(fs.dir, unix.MNT_DETACH) }) // the test may have done that
	must(t, os.Mkdir(fs.dir+"/d", 0o700))
	must(t, os.WriteFile(fs.file(), bytes.Repeat([]byte(markedData), 1<<10), 0o600))
	// Mounting again leaves nothing in a cache.
	fs.unmount()
	fs.mount(0)
	return fs
}

func (fs realFilesystem) file() string { return fs.dir + "/d/" + markedName }

func (fs realFilesystem) mount(flags uintptr) {
	must(fs.t, unix.Mount(fs.device, fs.dir, fs.kind, flags, fs.options))
}

func (fs realFilesystem) unmount() { must(fs.t, unix.Unmount(fs.dir, 0)) }

func (fs realFilesystem) shutDown() {
	const goingDown, noLogFlush = 0x8004587d, 2 // the same for ext4 and XFS
	root, err := os.Open(fs.dir)
	must(fs.t, err)
	must(fs.t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), goingDown, noLogFlush), root.Close()))
}

func (fs realFilesystem) raiseExt4Error() {
	must(fs.t, os.WriteFile("/sys/fs/ext4/"+strings.TrimPrefix(fs.device, "/dev/")+"/trigger_fs_error", []byte("test"), 0))
}

// spoil changes each copy of a text on the medium, and has the filesystem read it.
func (fs realFilesystem) spoil(text string) {
	v, err := discovery.Local().Volume(fs.device)
	must(fs.t, err)
	image, err := os.OpenFile(v.Device.Disk.BackingFile, os.O_RDWR, 0)
	must(fs.t, err)
	defer image.Close()
	medium, err := unix.Mmap(int(image.Fd()), 0, int(v.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(fs.t, err)
	for rest := medium; ; {
		at := bytes.Index(rest, []byte(text))
		if at < 0 {
			break
		}
		rest = rest[at:]
		rest[0]++
	}
	must(fs.t, unix.Munmap(medium))
	if _, err := os.ReadFile(fs.file()); err == nil {
		fs.t.Fatal("the spoilt file can be read")
	}
}

func (fs realFilesystem) spoilData() { fs.spoil(markedData) }

func (fs realFilesystem) spoilMetadata() { fs.spoil(markedName) }

func awaitReason(t *testing.T, m *Monitor, codes ...ReasonCode) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		got := m.Verdict("it")
		if slices.ContainsFunc(got.Reasons, func(r Reason) bool { return r.State == Failed && slices.Contains(codes, r.Code) }) && !got.Condemned {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %+v, want Failed for one of %v", got, codes)
		}
	}
}

func TestRealFilesystemFaults(t *testing.T) {
	shutdown, counted := []ReasonCode{ReasonFilesystemShutdown}, []ReasonCode{ReasonFilesystemErrors}
	for name, c := range map[string]struct {
		kind, options string
		harm          func(realFilesystem)
		want          []ReasonCode
	}{
		"ext4 shuts down":        {"ext4", "", realFilesystem.shutDown, shutdown},
		"ext4 counts an error":   {"ext4", "errors=continue", realFilesystem.raiseExt4Error, counted},
		"ext4 stops writing":     {"ext4", "errors=remount-ro", realFilesystem.raiseExt4Error, []ReasonCode{ReasonFilesystemReadOnly}},
		"XFS shuts down":         {"xfs", "", realFilesystem.shutDown, shutdown},
		"XFS meets corruption":   {"xfs", "", realFilesystem.spoilMetadata, counted},
		"btrfs fails a checksum": {"btrfs", "", realFilesystem.spoilData, counted},
	} {
		t.Run(name+" at a mount point", func(t *testing.T) {
			fs := newFilesystem(t, c.kind, c.options)
			m, _ := watch(t, fs.dir, Idle)
			c.harm(fs)
			awaitReason(t, m, c.want...)
		})
		t.Run(name+" under a tenant", func(t *testing.T) {
			fs := newFilesystem(t, c.kind, c.options)
			m, v := watch(t, fs.device, Claimed)
			c.harm(fs)
			awaitReason(t, m, c.want...)
			fs.unmount()
			m.Track("it", v, Held)
			wantVerdict(t, m.Verdict("it"), Healthy)
		})
	}
}

func TestTenantMountsAndUnmountsAsItLikes(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			fs := newFilesystem(t, kind, "")
			m, v := watch(t, fs.device, Claimed)
			staysHealthy := func() {
				t.Helper()
				// Each round reads one block of eight sectors.
				for until := sectorsRead(t, v) + 3*8; sectorsRead(t, v) < until; time.Sleep(time.Millisecond) {
					wantVerdict(t, m.Verdict("it"), Healthy)
				}
			}
			for _, flags := range []uintptr{unix.MS_RDONLY, 0, unix.MS_RDONLY, 0} {
				fs.unmount()
				staysHealthy()
				fs.mount(flags)
				staysHealthy()
			}
			fs.mount(unix.MS_REMOUNT | unix.MS_RDONLY)
			staysHealthy()
		})
	}
}

func TestCheckFailsAnXFSThatHasShutDown(t *testing.T) {
	fs := newFilesystem(t, "xfs", "")
	fs.shutDown()
	results, err := Check(t.Context(), discovery.Local(), DefaultConfig(), []string{fs.dir})
	must(t, err)
	if got := results[0]; got.Health != Failed || got.Reasons[0].Code != ReasonFilesystemShutdown {
		t.Errorf("got %+v", got)
	}
}
