//go:build linux

package discovery

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// mountsKeepFor bounds the age of a mount table. The kernel announces every mount and unmount
// of this namespace, but not a renamed or removed directory, or every change of a filesystem's options.
// Those can as well come just after a check, and a volume is used through the descriptor that was checked.
const mountsKeepFor = 100 * time.Millisecond

// mountCache spares reads of the mount table: each wipe asks four times, and a node may
// have thousands of mounts.
type mountCache struct {
	mu    sync.Mutex
	table *mountTable
	// readAt is when the read of table began, or zero if it is outdated.
	readAt time.Time
	// events is a descriptor on the table, which stays open. It is no os.File, because
	// a poll takes the event, and the runtime would poll it too.
	events *unix.PollFd
}

func readMounts(path string, last *mountTable) (*mountTable, error) {
	text, err := os.ReadFile(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	case last != nil && last.text == string(text):
		return last, nil
	default:
		return parseMounts(string(text))
	}
}

// read has every mount and unmount that ended before the call. A nil cache always asks the kernel.
func (c *mountCache) read(path string) (*mountTable, error) {
	if c == nil {
		return readMounts(path, nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.changed(path) && time.Since(c.readAt) < mountsKeepFor {
		return c.table, nil
	}
	began := time.Now()
	table, err := readMounts(path, c.table)
	c.table, c.readAt = table, began
	if err != nil {
		c.readAt = time.Time{}
	}
	return table, err
}

// changed is false only if the kernel says that no mount has changed since the last call.
func (c *mountCache) changed(path string) bool {
	if c.events == nil {
		if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			c.events = &unix.PollFd{Fd: int32(fd), Events: unix.POLLPRI}
		}
		return true
	}
	ready, err := unix.Poll([]unix.PollFd{*c.events}, 0)
	return err != nil || ready > 0
}
