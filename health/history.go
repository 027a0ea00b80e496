package health

import (
	"maps"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// Store keeps histories over restarts. Its methods are never called with the
// Monitor's state locked.
type Store interface {
	History(discovery.DiskID) (History, bool)
	SaveHistory(discovery.DiskID, History) error
}

// History is what is remembered of one disk. Its JSON form is a released format.
type History struct {
	// Faults holds the findings that stand.
	Faults []Fault `json:"faults,omitempty"`
	// Ended holds the latest of those that no longer do.
	Ended []EndedFault `json:"ended,omitempty"`
	// Baselines is keyed by counter.
	Baselines map[string]Baseline `json:"baselines,omitempty"`
	// PredictedSince is when the cap let predictions fail this disk.
	PredictedSince time.Time `json:"predictedSince,omitzero"`
	// Suspect is where a read failed. The probe returns there until it reads.
	Suspect discovery.Extent `json:"suspect,omitzero"`
	// Kernel holds a position for each name that the disk had in this boot.
	Kernel []KernelPosition `json:"kernel,omitempty"`
	// KernelErrors counts the errors up to those positions.
	KernelErrors int64 `json:"kernelErrors,omitempty"`
	// Wear holds the times at which the wear figure was first seen, and rose.
	Wear   []WearSample   `json:"wear,omitempty"`
	Patrol PatrolPosition `json:"patrol,omitzero"`
}

type (
	// Evidence is what a fault rests on, which decides how it ends.
	Evidence = policy.Evidence
	// Fault is a Reason with its Evidence, and the time Since it has stood.
	Fault = policy.Fault
	// EndedFault is a Reason that stood from Since to Until, so many Times.
	EndedFault = policy.EndedFault
	// Baseline is the value of a counter that growth is measured from.
	Baseline = policy.Baseline
	// WearSample is the share of rated endurance that was used at one time.
	WearSample = policy.WearSample
)

// The kinds of evidence.
const (
	// Current faults end as soon as their cause does.
	Current = policy.Current
	// Transient faults end after the quiet period.
	Transient = policy.Transient
	// Predicted faults stay until they are accepted, and are subject to the cap.
	Predicted = policy.Predicted
	// Hard faults stay until they are accepted.
	Hard = policy.Hard
)

// KernelPosition is the last kernel log record that was counted for one
// attachment of the disk.
type KernelPosition struct {
	Boot    string `json:"boot"`
	Name    string `json:"name"`
	DiskSeq int64  `json:"diskseq,omitempty"`
	Seq     uint64 `json:"seq"`
}

// PatrolPosition is how far the patrol has come.
type PatrolPosition struct {
	Offset   int64     `json:"offset,omitempty"`
	Finished time.Time `json:"finished,omitzero"`
}

// past gives the part of the history that the policy reads and writes.
func (h History) past() policy.Past {
	return policy.Past{Faults: h.Faults, Ended: h.Ended, Baselines: h.Baselines, Wear: h.Wear}
}

func (h History) with(p policy.Past) History {
	h.Faults, h.Ended, h.Baselines, h.Wear = p.Faults, p.Ended, p.Baselines, p.Wear
	return h
}

func (h History) clone() History {
	h.Faults, h.Baselines = slices.Clone(h.Faults), maps.Clone(h.Baselines)
	h.Ended, h.Kernel, h.Wear = slices.Clone(h.Ended), slices.Clone(h.Kernel), slices.Clone(h.Wear)
	return h
}

// patrolSaveStep is how much patrol progress is worth a write.
const patrolSaveStep = 16 << 30

// differsMaterially leaves out what moves all the time on a failing or
// patrolled disk. That is saved along with the next change, and at exit.
func (h History) differsMaterially(o History) bool {
	sameFault := func(a, b Fault) bool {
		a.Seen = b.Seen
		return a == b
	}
	sameAttachment := func(a, b KernelPosition) bool {
		a.Seq = b.Seq
		return a == b
	}
	switch {
	case !slices.EqualFunc(h.Faults, o.Faults, sameFault), !slices.Equal(h.Ended, o.Ended), !h.PredictedSince.Equal(o.PredictedSince):
		return true
	case !maps.Equal(h.Baselines, o.Baselines), !slices.Equal(h.Wear, o.Wear):
		return true
	case !slices.EqualFunc(h.Kernel, o.Kernel, sameAttachment), h.Suspect != o.Suspect:
		return true
	default:
		return !h.Patrol.Finished.Equal(o.Patrol.Finished) || h.Patrol.Offset/patrolSaveStep != o.Patrol.Offset/patrolSaveStep
	}
}

// maxKernelPositions is more than a disk has paths.
const maxKernelPositions = 32

func (h *History) setKernelPosition(p KernelPosition) {
	h.Kernel = slices.DeleteFunc(h.Kernel, func(o KernelPosition) bool { return o.Boot != p.Boot })
	if i := slices.IndexFunc(h.Kernel, func(o KernelPosition) bool { return o.Name == p.Name }); i >= 0 {
		h.Kernel[i] = p
		return
	}
	h.Kernel = append(h.Kernel[max(0, len(h.Kernel)+1-maxKernelPositions):], p)
}
