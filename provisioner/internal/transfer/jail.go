package transfer

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// jailVolume is where a jail shows the tenant's directory.
const jailVolume = "/volume"

// toolDirs hold the image's programs and libraries.
var toolDirs = []string{"/usr", "/bin", "/lib", "/lib64"}

// Mount flags. Without MS_NODEV a tenant's device node would lead to any disk.
const (
	forWriting = unix.MS_NODEV | unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NOATIME
	forReading = forWriting | unix.MS_RDONLY
	forTools   = unix.MS_NODEV | unix.MS_NOSUID | unix.MS_RDONLY
)

// jail is a mount namespace that holds one directory of one volume, without
// what is mounted below it, and the image's programs, read-only. Whatever a
// link says, a program in it can reach nothing else. It lives on one thread.
type jail struct {
	// top is that directory. No name below it leads to another mount or opens a device.
	top   int
	tools []string
	calls chan func()
}

func newJail(volume int, door string, flags uintptr) (*jail, error) {
	if door != "" && !discovery.IsDoor(door) {
		return nil, fmt.Errorf("%q is not a door", door)
	}
	j := &jail{calls: make(chan func())}
	go onOwnThread(func() {
		for call := range j.calls {
			call()
		}
	})
	if err := j.do(func() error { return j.build(volume, door, flags) }); err != nil {
		close(j.calls)
		return nil, fmt.Errorf("cannot confine the copy to its volume: %w", err)
	}
	return j, nil
}

// onOwnThread runs work on a thread that ends with it. That is never the main
// one, which cannot end, and whose namespace /proc/self shows.
func onOwnThread(work func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		work()
		return
	}
	defer runtime.UnlockOSThread()
	moved := make(chan struct{})
	go onOwnThread(func() {
		close(moved)
		work()
	})
	<-moved
}

// do runs call inside the jail.
func (j *jail) do(call func() error) error {
	done := make(chan error)
	j.calls <- func() { done <- call() }
	return <-done
}

// close lets go of the volume before it returns, which the thread's end would not.
func (j *jail) close() {
	closeFD(j.top)
	_ = j.do(func() error { return unix.Unmount(jailVolume, unix.MNT_DETACH) })
	close(j.calls)
}

// seal takes the programs away, and leaves the volume alone in the jail.
func (j *jail) seal() error {
	return j.do(func() (err error) {
		for _, dir := range j.tools {
			err = errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH))
		}
		return err
	})
}

func (j *jail) build(volume int, door string, flags uintptr) error {
	// Only a mount of the caller's own namespace can be cloned.
	whole, err := cloneMount(volume)
	if err != nil {
		return err
	}
	defer closeFD(whole)
	if err := enterEmptyRoot(); err != nil {
		return err
	}
	if err := attach(whole, "whole", flags); err != nil {
		return err
	}
	if err := attachDoor(whole, door, flags); err != nil {
		return err
	}
	if err := j.attachTools(); err != nil {
		return err
	}
	if err := leaveOldRoot(); err != nil {
		return err
	}
	j.top, err = unix.Open(jailVolume, openDirectory, 0)
	return os.NewSyscallError("open", err)
}

// cloneMount makes a new mount of the directory, with nothing mounted below it.
func cloneMount(dir int) (int, error) {
	clone, err := unix.OpenTree(dir, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if errors.Is(err, unix.EPERM) {
		return -1, fmt.Errorf("open_tree: %w; the agent must run privileged", err)
	}
	return clone, os.NewSyscallError("open_tree", err)
}

// enterEmptyRoot makes the namespace, and goes to the directory that will be its root.
func enterEmptyRoot() error {
	const anywhere = "/proc"
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("cannot make the mounts private: %w", err)
	}
	if err := unix.Mount("jail", anywhere, "tmpfs", forWriting, "size=64k,mode=700"); err != nil {
		return fmt.Errorf("cannot mount a tmpfs: %w", err)
	}
	return os.Chdir(anywhere)
}

// attach makes the clone private, or it would gain what is later mounted below its original.
func attach(clone int, point string, flags uintptr) error {
	if err := os.Mkdir(point, 0o700); err != nil {
		return err
	}
	if err := unix.MoveMount(clone, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return os.NewSyscallError("move_mount", err)
	}
	for _, change := range []uintptr{unix.MS_PRIVATE, unix.MS_REMOUNT | unix.MS_BIND | flags} {
		if err := unix.Mount("", point, "", change, ""); err != nil {
			return fmt.Errorf("cannot restrict %s: %w", point, err)
		}
	}
	return nil
}

func attachDirectory(dir int, point string, flags uintptr) error {
	defer closeFD(dir)
	clone, err := cloneMount(dir)
	if err != nil {
		return err
	}
	defer closeFD(clone)
	return attach(clone, point, flags)
}

func attachDoor(whole int, door string, flags uintptr) error {
	if door == "" {
		door = "."
	} else if flags == forWriting {
		if err := unix.Mkdirat(whole, door, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
			return spareFault(err)
		}
	}
	dir, err := unix.Openat(whole, door, openDirectory, 0)
	if err != nil {
		return fmt.Errorf("cannot open the directory %s: %w", door, err)
	}
	if err := attachDirectory(dir, "."+jailVolume, flags); err != nil {
		return err
	}
	return os.NewSyscallError("umount", unix.Unmount("whole", unix.MNT_DETACH))
}

func (j *jail) attachTools() error {
	for _, path := range toolDirs {
		dir, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err == nil {
			err = attachDirectory(dir, "."+path, forTools)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		j.tools = append(j.tools, path)
	}
	// A shell and os/exec open it for reading, and an empty file does as well.
	return errors.Join(os.Mkdir("dev", 0o700), os.WriteFile("dev/null", nil, 0o400))
}

// leaveOldRoot drops every other mount, which could else not be unmounted for
// good meanwhile. The way is that of the notes in pivot_root(2).
func leaveOldRoot() error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("umount", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|forReading, ""); err != nil {
		return fmt.Errorf("cannot restrict the root: %w", err)
	}
	return os.Chdir("/")
}
