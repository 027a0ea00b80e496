//go:build linux

package discovery

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// Host names the roots under which the kernel describes the node. Tests point
// them at fixture trees.
type Host struct {
	Sys, Proc, Dev string
	// State is the agent's own directory, if it has one. A volume that holds it counts as
	// in use.
	State string

	// memory is shared by the copies of a Host. Without one, each inventory asks anew.
	memory *memory
}

// memory holds the questions that have been put to the node's devices, and the last mount table.
type memory struct {
	serials questions[string]
	loops   questions[loopBacking]
	leds    leds
	mounts  *mountCache
}

// Local is the machine that this process runs on.
func Local() Host {
	return Host{Sys: "/sys", Proc: "/proc", Dev: "/dev", memory: &memory{mounts: &localMounts}}
}

// localMounts is one for the process, since it keeps a descriptor open.
var localMounts mountCache

// BootID changes at every boot. It is empty if the kernel does not tell.
func (h Host) BootID() string { return kernel.Attribute(h.Proc, "sys/kernel/random/boot_id") }

// Uptime is a moment by the one clock that nobody can set. Its JSON form is a released format.
type Uptime struct {
	Boot  string        `json:"boot"`
	Since time.Duration `json:"since"`
}

// Uptime is the present moment.
func (h Host) Uptime() Uptime {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel has this clock
	return Uptime{h.BootID(), time.Duration(now.Nano())}
}

// After is the least time that has passed since an earlier moment. It leaves out
// what lies between that moment and the present boot.
func (u Uptime) After(earlier Uptime) time.Duration {
	if u.Boot != earlier.Boot {
		return u.Since
	}
	return max(u.Since-earlier.Since, 0)
}

// closeFD closes a descriptor that was only read, where failure loses nothing.
func closeFD(fd int) { _ = unix.Close(fd) }
