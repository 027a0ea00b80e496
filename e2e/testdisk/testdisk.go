// Package testdisk makes the loop devices and mounts of this module's tests. It
// writes to no device that it did not make.
package testdisk

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// MiB is a mebibyte.
const MiB = 1 << 20

// Secret is the tenant's data.
const Secret = "tenant's secret!"

const insideVariable = "TESTDISK_NAMESPACE"

// Main runs the tests in a mount namespace of their own, where it can.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) == "" {
		runtime.LockOSThread() // Pdeathsig follows the thread
		inner := exec.Command("/proc/self/exe", os.Args[1:]...)
		inner.Env = append(os.Environ(), insideVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		inner.Stdout, inner.Stderr = os.Stdout, os.Stderr
		inner.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		if inner.Start() == nil {
			_ = inner.Wait()
			os.Exit(inner.ProcessState.ExitCode())
		}
	}
	os.Exit(m.Run())
}

// Lacks skips a test that this machine cannot run, and fails it under CI.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("needs " + what)
	}
	t.Skip("needs " + what)
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		Lacks(t, "root, for loop devices and a mount namespace")
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Run runs a program in dir and gives its output.
func Run(t testing.TB, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		Lacks(t, argv[0])
	}
	if err != nil {
		t.Fatalf("%q: %v: %s", argv, err, output)
	}
	return string(output)
}

// Disk is a loop device.
type Disk struct {
	Path, Image string
	Size        int64
}

// New makes a disk of zeros that can discard.
func New(t testing.TB, size int64) Disk { return NewWithBlock(t, size, 512) }

// NewWithBlock is New with a logical block size.
func NewWithBlock(t testing.TB, size int64, block int) Disk {
	t.Helper()
	needRoot(t)
	image := filepath.Join(t.TempDir(), "image")
	Must(t, os.WriteFile(image, nil, 0o600))
	Must(t, os.Truncate(image, size))
	return Disk{Attach(t, image, block), image, size}
}

// Attach maps a file until the test ends or the process dies.
func Attach(t testing.TB, file string, block int) string {
	t.Helper()
	if err := unix.Access(loopControl, unix.W_OK); err != nil {
		Lacks(t, "loop devices: "+err.Error())
	}
	loop, err := NewLoop(file, block)
	Must(t, err)
	t.Cleanup(loop.Release)
	return loop.Name()
}

// Plant writes the secret over a range, as a tenant would.
func (d Disk) Plant(t testing.TB, offset, length int64) {
	t.Helper()
	f, err := os.OpenFile(d.Path, os.O_WRONLY, 0)
	Must(t, err)
	defer f.Close()
	data := bytes.Repeat([]byte(Secret), MiB/len(Secret))
	for at := offset; at < offset+length; at += MiB {
		_, err := f.WriteAt(data[:min(MiB, offset+length-at)], at)
		Must(t, err)
	}
	Must(t, f.Sync())
}

// Filled plants the secret everywhere.
func (d Disk) Filled(t testing.TB) Disk {
	t.Helper()
	d.Plant(t, 0, d.Size)
	return d
}

// Contents reads the image file, behind the device's back.
func (d Disk) Contents(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile(d.Image)
	Must(t, err)
	return data
}

// Filesystem makes and mounts a filesystem. Options go to mkfs, and data to mount.
func Filesystem(t testing.TB, kind string, size int64, data string, options ...string) (string, Disk) {
	t.Helper()
	if kind == "tmpfs" {
		return Mount(t, "tmpfs", t.TempDir(), kind, 0, data), Disk{}
	}
	d := New(t, size)
	Run(t, "", append(append([]string{"mkfs." + kind, "-q"}, options...), d.Path)...)
	return Mount(t, d.Path, t.TempDir(), kind, 0, data), d
}

// Mount mounts until the test ends.
func Mount(t testing.TB, source, point, kind string, flags uintptr, data string) string {
	t.Helper()
	needRoot(t)
	err := unix.Mount(source, point, kind, flags, data)
	if errors.Is(err, unix.ENODEV) {
		Lacks(t, "a kernel with "+kind)
	}
	Must(t, err)
	t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	return point
}
