package layout

import (
	"time"

	"github.com/diskwarden/diskwarden/discovery"
)

// Stage is how far a layout has been built. Each is stored before its work begins.
type Stage string

// The stages.
const (
	// Planned: nothing has been written to its disks.
	Planned  Stage = "Planned"
	Building Stage = "Building"
	Built    Stage = "Built"
)

// Condition is what the node shows of a layout's disks.
type Condition string

// The conditions.
const (
	// Whole: each disk is on the node, and none is known to have lost our label.
	Whole Condition = "Whole"
	// Unsure: a disk is not found, but is not known to be absent.
	Unsure Condition = "Unsure"
	// Incomplete: a disk is absent.
	Incomplete Condition = "Incomplete"
	// Blank: the disks are there and are empty, as a cloud's are after a stop.
	Blank Condition = "Blank"
	// Foreign: a disk holds something other than the layout.
	Foreign Condition = "Foreign"
)

// Key is the state of an encrypted volume's key. It is "" for any other volume.
type Key string

// The states of a key.
const (
	KeyKept Key = "Kept"
	// KeyDestroyed: the agent itself destroyed it, and the volume has no new one yet.
	KeyDestroyed Key = "Destroyed"
	// KeyMissing: it is gone, and nothing shows that it was destroyed.
	KeyMissing Key = "Missing"
)

// Status is a layout as one scan found it.
type Status struct {
	Layout
	Stage     Stage
	Condition Condition
	// Since is when this process first saw it in that condition.
	Since time.Time
	// Absent lists the members that are not on the node.
	Absent []discovery.Identity
	// Intent is the work that its file orders, or nil. It is never changed in place.
	Intent *Intent
	// Busy says that work on it is running, or waits to be tried again.
	Busy bool
	// Keys and Faults have an entry for each volume. A volume with no fault is open.
	Keys   []Key
	Faults []error
}

// OnNode reports whether any of the layout's disks is, or may be, on the node.
func (s Status) OnNode() bool { return len(s.Absent) < len(s.Members) }
