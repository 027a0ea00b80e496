//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func seen(t *testing.T, path string) Volume {
	t.Helper()
	v, err := Local().Volume(path)
	must(t, err)
	return v
}

// point makes the link lead to target, and gives its path.
func point(t *testing.T, link, target string) string {
	t.Helper()
	must(t, errors.Join(os.RemoveAll(link), os.Symlink(target, link)))
	return link
}

func mustOpen(t *testing.T, v Volume, access Access) *Opened {
	t.Helper()
	o, err := Local().Open(v.Path, v.Identity, access)
	must(t, err)
	t.Cleanup(func() { _ = o.Close() }) // unless the test has
	return o
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantOpening tries both ways to open a volume that a scan saw.
func wantOpening(t *testing.T, v Volume, want error, accesses ...Access) {
	t.Helper()
	for _, access := range accesses {
		for name, open := range map[string]func() (*Opened, error){
			"Open":   func() (*Opened, error) { return Local().Open(v.Path, v.Identity, access) },
			"Reopen": func() (*Opened, error) { return Local().Reopen(v, access) },
		} {
			o, err := open()
			if wantError(t, fmt.Sprint(name, " with access ", access), err, want); err == nil {
				must(t, o.Close())
			}
		}
	}
}

func claim(path string) (*os.File, error) { return os.OpenFile(path, os.O_RDONLY|unix.O_EXCL, 0) }

func TestAnotherDiskAtThePathIsNotOpened(t *testing.T) {
	mine, other := testdisk.New(t, mib), testdisk.New(t, mib)
	v := seen(t, point(t, t.TempDir()+"/entry", mine.Path))
	wantOpening(t, v, nil, Peek, Examine, Erase)
	point(t, v.Path, other.Path)
	wantOpening(t, v, ErrOtherVolume, Peek, Examine, Erase)

	// Had it been tried, the answer would be that it is in use.
	owner, err := claim(other.Path)
	must(t, err)
	defer owner.Close()
	wantOpening(t, v, ErrOtherVolume, Erase)
}

// The path can change between the look and the open.
func TestDescriptorItselfIsIdentified(t *testing.T) {
	mine, other := testdisk.New(t, mib), testdisk.New(t, mib)
	o := mustOpen(t, seen(t, mine.Path), Erase)
	must(t, o.Recheck())
	stranger, err := os.Open(other.Path)
	must(t, err)
	defer stranger.Close()
	must(t, unix.Dup3(int(stranger.Fd()), o.Fd(), unix.O_CLOEXEC))
	wantError(t, "Recheck", o.Recheck(), ErrOtherVolume)
}

func TestDescriptorOfAnEarlierAttachmentIsRefused(t *testing.T) {
	disk := seen(t, testdisk.New(t, mib).Path).Device
	if disk.attachment == 0 {
		testdisk.Lacks(t, "diskseq, of Linux 5.15")
	}
	n := newTree(t)
	n.disk("sda", "dev", disk.Num.String(), "diskseq", fmt.Sprint(disk.attachment))
	o, err := n.Open(disk.Node, n.identity("sda"), Erase)
	must(t, err)
	must(t, o.Close())
	n.write(n.dirs["sda"], "diskseq", fmt.Sprint(disk.attachment+1))
	_, err = n.Open(disk.Node, n.identity("sda"), Erase)
	wantError(t, "Open", err, ErrOtherVolume)
}

func TestOnlyPeekExcludesNobodyAndOnlyEraseWrites(t *testing.T) {
	v := seen(t, testdisk.New(t, mib).Path)
	for access, mode := range map[Access]int{Peek: unix.O_RDONLY, Examine: unix.O_RDONLY, Erase: unix.O_RDWR} {
		o := mustOpen(t, v, access)
		flags, err := unix.FcntlInt(uintptr(o.Fd()), unix.F_GETFL, 0)
		must(t, err)
		want(t, "the descriptor's flags", flags&(unix.O_ACCMODE|unix.O_DIRECT), mode|unix.O_DIRECT)
		mkfs, err := claim(v.Path)
		if want(t, fmt.Sprint("a claim beside access ", access, " is refused"), errors.Is(err, unix.EBUSY), access != Peek); err == nil {
			wantOpening(t, v, ErrInUse, Examine, Erase)
			must(t, mkfs.Close())
		}
		must(t, o.Close())
	}
}

// That is how kubelet hands a device to a pod, and it makes no claim.
func TestLoopMappingIsUse(t *testing.T) {
	disk, bystander := testdisk.New(t, mib), testdisk.New(t, mib)
	o := mustOpen(t, seen(t, disk.Path), Erase)
	file := t.TempDir() + "/volumeDevices/pv/uid-1"
	must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600)))
	testdisk.Attach(t, testdisk.Mount(t, disk.Path, file, "", unix.MS_BIND, ""), 512)

	wantError(t, "Recheck", o.Recheck(), ErrInUse)
	must(t, o.Close())
	v := seen(t, disk.Path)
	wantText(t, "holders", holdersOf(v), "into pod uid-1")
	wantOpening(t, v, ErrInUse, Examine, Erase)
	wantOpening(t, v, nil, Peek)
	wantOpening(t, seen(t, bystander.Path), nil, Erase)
}

func TestMountThroughAnotherLoopDeviceIsUse(t *testing.T) {
	_, disk := testdisk.Filesystem(t, "ext4", 8*mib, "")
	wantOpening(t, seen(t, testdisk.Attach(t, disk.Image, 512)), ErrInUse, Erase)
}

func TestLendChecksBeforeAndAfter(t *testing.T) {
	mine, other := testdisk.New(t, mib), testdisk.New(t, mib)
	v := seen(t, point(t, t.TempDir()+"/entry", mine.Path))
	o := mustOpen(t, v, Erase)
	must(t, o.Lend(func(path string) error {
		program, err := claim(path)
		return errors.Join(err, program.Close())
	}))
	wantOpening(t, v, ErrInUse, Examine)

	point(t, v.Path, other.Path)
	wantError(t, "a swap before", o.Lend(func(string) error { return errors.New("it ran") }), ErrOtherVolume)
	point(t, v.Path, mine.Path)
	wantError(t, "a swap meanwhile", o.Lend(func(path string) error { point(t, path, other.Path); return nil }), ErrOtherVolume)
}

func TestFilesystemIsKnownByItsUUID(t *testing.T) {
	const uuid = "01234567-89ab-cdef-0123-456789abcd"
	for kind, options := range map[string]string{"ext4": "-U " + uuid + "01", "xfs": "-m uuid=" + uuid + "02", "btrfs": "-U " + uuid + "03"} {
		t.Run(kind, func(t *testing.T) {
			dir, disk := testdisk.Filesystem(t, kind, 320*mib, "", strings.Fields(options)...)
			v, device := seen(t, dir), seen(t, disk.Path)
			want(t, "the filesystem", v.Identity.Filesystem, FilesystemID{Type: kind, UUID: options[len(options)-36:], Root: "/"})
			want(t, "it overlaps its device", v.Identity.Overlaps(device.Identity), true)
			wantOpening(t, v, nil, Peek, Erase)
			wantOpening(t, device, ErrInUse, Erase)

			must(t, unix.Unmount(dir, 0))
			wantOpening(t, v, ErrNotMounted, Peek, Erase)
			testdisk.Run(t, "", "wipefs", "-a", disk.Path)
			testdisk.Run(t, "", "mkfs."+kind, "-q", disk.Path)
			testdisk.Mount(t, disk.Path, dir, kind, 0, "")
			wantOpening(t, v, ErrOtherVolume, Peek, Erase)
			want(t, "it was reformatted", seen(t, dir).Identity.Reformats(v.Identity), true)
		})
	}
}

func TestMountHolders(t *testing.T) {
	bind := func(t *testing.T, source, point string) string {
		must(t, errors.Join(os.MkdirAll(source, 0o700), os.MkdirAll(point, 0o700)))
		return testdisk.Mount(t, source, point, "", unix.MS_BIND, "")
	}
	for name, c := range map[string]struct {
		use    func(t *testing.T, entry string)
		holder string
	}{
		"another bind mount": {func(t *testing.T, entry string) { bind(t, entry, t.TempDir()) }, ""},
		"pod":                {func(t *testing.T, entry string) { bind(t, entry, t.TempDir()+"/pods/uid-1/volumes/local/pv") }, "for pod uid-1"},
		"subPath": {func(t *testing.T, entry string) {
			bind(t, entry+"/sub", t.TempDir()+"/pods/uid-2/volume-subpaths/pv/c/0")
		}, "for pod uid-2"},
		"nested mount": {func(t *testing.T, entry string) { bind(t, t.TempDir(), entry+"/inner") }, "mounted inside it"},
		"mapped file": {func(t *testing.T, entry string) {
			must(t, os.WriteFile(entry+"/image", make([]byte, 4096), 0o600))
			testdisk.Attach(t, entry+"/image", 512)
		}, "a file in it is mapped"},
	} {
		t.Run(name, func(t *testing.T) {
			shared, _ := testdisk.Filesystem(t, "ext4", 8*mib, "")
			entry, neighbour := bind(t, shared+"/a", t.TempDir()), bind(t, shared+"/ab", t.TempDir())
			c.use(t, entry)
			v := seen(t, entry)
			if wantText(t, "holders", holdersOf(v), c.holder); c.holder != "" {
				wantOpening(t, v, ErrInUse, Examine, Erase)
			}
			wantOpening(t, seen(t, neighbour), nil, Erase)
		})
	}
}

func TestKubeletsSilentLoopDeviceDelaysAWipeButIsNoUse(t *testing.T) {
	dir := t.TempDir() + "/kubernetes.io~local-volume/volumeDevices/pv"
	must(t, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/uid-1", make([]byte, 4096), 0o600)))
	disk, loop := testdisk.New(t, mib), testdisk.Attach(t, dir+"/uid-1", 512)
	host := Local()
	// Of this process's loop devices, only the disk can be asked.
	host.Dev = t.TempDir()
	point(t, host.Dev+"/"+filepath.Base(disk.Path), disk.Path)
	v, err := host.Volume(disk.Path)
	must(t, err)
	want(t, "holders", len(v.Holders), 0)
	for _, access := range []Access{Examine, Erase} {
		_, err = host.Reopen(v, access)
		if err == nil || errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), "does not say which device it maps") {
			t.Errorf("beside the silent %s, opening gave %v", loop, err)
		}
	}
}

func TestLoopDeviceThatWasJustDetachedMapsNothing(t *testing.T) {
	n := newTree(t)
	n.device("loop0", "virtual/block", "loop/backing_file", "/dev/sda\n")
	inv, err := n.Inventory()
	must(t, err)
	want(t, "the backings while it is silent", len(inv.loops), 1)
	must(t, os.RemoveAll(n.dirs["loop0"]+"/loop"))
	want(t, "the backings once it is detached", len(loopBackings(inv.Devices, &n.memory.loops)), 0)
}

func TestMappedFileIsFoundWhicheverWayItWasReached(t *testing.T) {
	for _, kind := range []string{"ext4", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			shared, _ := testdisk.Filesystem(t, kind, 300*mib, "")
			bind := func(name string) string {
				must(t, os.MkdirAll(shared+"/"+name+"/vm", 0o700))
				return testdisk.Mount(t, shared+"/"+name, t.TempDir(), "", unix.MS_BIND, "")
			}
			entry, neighbour := bind("a"), bind("b")
			// This mount is gone by the time of the wipe, as is a pod's.
			elsewhere := bind("a")
			must(t, errors.Join(os.WriteFile(entry+"/vm/image", make([]byte, 4096), 0o600), os.Symlink(entry+"/vm/image", neighbour+"/vm/image")))
			testdisk.Attach(t, elsewhere+"/vm/image", 512)
			must(t, unix.Unmount(elsewhere, unix.MNT_DETACH))
			wantOpening(t, seen(t, entry), ErrInUse, Erase)
			wantOpening(t, seen(t, neighbour), nil, Erase)
		})
	}
}

func TestDirectoryThatWasEmptiedIsReopenedWithoutAnInventory(t *testing.T) {
	v := seen(t, testdisk.Mount(t, "tmpfs", t.TempDir(), "tmpfs", 0, ""))
	v.seen.changed = v.seen.changed.Add(-time.Minute)
	host := Local()
	host.Sys = t.TempDir() // no inventory can be taken of it
	opened, err := host.Reopen(v, Examine)
	must(t, err)
	must(t, opened.Close())
}
