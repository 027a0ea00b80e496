// Package guard makes an entry of a discovery directory lead to its PV's own volume or
// nowhere, whether or not an agent runs. It changes only links and the bare directories
// below mounts, and keeps on each what it needs to undo that. It decides nothing.
package guard

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// pinnedFrom is on a link that was pointed at a lasting name, and has its target before that.
const pinnedFrom = "trusted.diskwarden.pinned-from"

func firstTarget(path string) string {
	target := make([]byte, unix.PathMax)
	size, _ := unix.Lgetxattr(path, pinnedFrom, target)
	return string(target[:max(size, 0)])
}

// Unpin gives a link its first target again, if Relink has changed that.
func Unpin(path string) error {
	if first := firstTarget(path); first != "" {
		return errno(discovery.Link{Target: first}.Write(path))
	}
	return nil
}

// Relink puts one link in place of another, unless someone has changed it since the scan.
func Relink(path string, from, to discovery.Link) error {
	if discovery.ReadLink(path) != from {
		return nil // the next scan shows what it is now
	}
	first := firstTarget(path)
	// A name of udev's can lag behind the kernel.
	if from.Target != to.Target {
		first = cmp.Or(first, from.Target)
		was, wasErr := os.Stat(from.Destination(path))
		will, willErr := os.Stat(to.Destination(path))
		if err := errors.Join(wasErr, willErr); err != nil || !sameDevice(was, will) {
			return fmt.Errorf("its link could not be made to survive a reboot, as %s does not lead to its device", to.Target)
		}
	}
	if err := to.Write(path); err != nil {
		return fmt.Errorf("its link could not be changed, so the class's mountDir must be writable: %w", errno(err))
	}
	if first != "" {
		_ = unix.Lsetxattr(path, pinnedFrom, []byte(first), 0) // without it, the link merely stays pinned
	}
	return nil
}

func sameDevice(a, b os.FileInfo) bool {
	return a.Sys().(*syscall.Stat_t).Rdev == b.Sys().(*syscall.Stat_t).Rdev
}

// errno leaves out the names of temporary files, so that each try gives the same text.
func errno(err error) error {
	if number, is := errors.AsType[syscall.Errno](err); is {
		return number
	}
	return err
}
