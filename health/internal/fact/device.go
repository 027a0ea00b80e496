// Package fact owns the values that pass from the probes to the policy: what a
// drive said of itself, and what the kernel says of a device. It does no IO.
package fact

import "fmt"

// Link is one of the ways by which the kernel reaches a disk.
type Link struct {
	// Controller is the name of an NVMe controller, and empty for SCSI.
	Controller string
	State      string
}

// Up reports whether the link carries commands.
func (l Link) Up() bool { return l.State == "running" || l.State == "live" }

// Dead reports whether the kernel has given up. Resets and reconnects pass.
func (l Link) Dead() bool {
	return l.State == "offline" || l.State == "transport-offline" || l.State == "dead"
}

// Status is what sysfs says of a device. Reading it sends the device nothing.
type Status struct {
	Links []Link
	// Asleep is set if runtime power management has stopped the device.
	Asleep bool
	// Passive is set on a path of a dual-controller array that serves no IO.
	Passive bool
	// Suspended is set on a device-mapper device that queues all IO.
	Suspended bool
	// Counted is set if the device has the two counters of the SCSI layer.
	Counted            bool
	IOErrors, Timeouts int64
	// Paths is the number of paths of a multipath map or NVMe subsystem.
	Paths int64
	// Gone names the members of a map that have left the node.
	Gone  []string
	Array Array
}

// Array is the state of an md array.
type Array struct {
	Level, State   string
	Disks, Lacking int
	// Inactive names the members that hold no needed data: spare or faulty.
	Inactive []string
}

// Tolerance is how many members the array is sure to survive losing.
func (a Array) Tolerance() int {
	switch a.Level {
	case "raid1":
		return a.Disks - 1
	case "raid4", "raid5", "raid10":
		return 1
	case "raid6":
		return 2
	default:
		return 0
	}
}

// ReadError is a read that reached the device and failed.
type ReadError struct {
	// Start and Size are in bytes.
	Start, Size int64
	Cause       error
	// Medium is set if the drive blamed its medium.
	Medium bool
}

func (e *ReadError) Error() string {
	return fmt.Sprintf("a read of %d bytes at byte %d failed: %v", e.Size, e.Start, e.Cause)
}
