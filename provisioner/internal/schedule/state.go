package schedule

import (
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Content is the state of the last check of what the volume holds.
type Content struct {
	Running bool
	// Queued says what a check of every byte would have to wait for.
	Queued   string
	Progress *marks.Progress
	// Done is set while there is a result, and Fresh while that is enough for an offer.
	Done, Fresh bool
	Depth       cleaner.Depth
	Findings
	// Busy says that something claims the device, unseen from here.
	Busy bool
	Failure
}

// Findings is the result of a check.
type Findings struct {
	cleaner.Content
	Root cleaner.RootState
	// Written is a device's count of writes before it was read.
	Written discovery.Written
	// Prepared says that the data begins with the label of one of the node's layouts.
	Prepared bool
}

// WipeJob is the state of this process's work on the PV's intent.
type WipeJob struct {
	Running bool
	// Queued says what the wipe waits for, if it may not start yet.
	Queued   string
	Progress *marks.Progress
	Failure
}

// Failure is the last error of a job that is tried again.
type Failure struct {
	Error   string
	RetryAt time.Time
	// UnzeroedPool says that the error is cleaner.ErrUnzeroedPool.
	UnzeroedPool bool
	// OverlayStands says that the error is teardown.ErrLeftStanding.
	OverlayStands bool
}

// WipeReport is a wipe that is running, or has failed and waits to be repeated.
type WipeReport struct {
	PV          string
	Running     bool
	Failures    int
	Done, Total int64
	Moved       time.Time
}
