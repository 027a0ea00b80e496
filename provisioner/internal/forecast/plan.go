// Package forecast tells what the agent would do, for plan, scan and observeOnly. It asks
// the agent's own decision table, and writes nothing but a ledger, which must be a copy.
package forecast

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Plan is what an agent would do on a node now. Its JSON form is public.
type Plan struct {
	Node     string     `json:"node"`
	Volumes  []Forecast `json:"volumes"`
	Warnings []string   `json:"warnings,omitempty"`
}

// Forecast is what the agent would do with one volume or PV. Its JSON form is
// public: docs/configuration.md.
type Forecast struct {
	Path      string                       `json:"path"`
	Class     string                       `json:"class,omitempty"`
	SizeBytes int64                        `json:"sizeBytes"`
	Health    string                       `json:"health,omitempty"`
	PV        string                       `json:"pv,omitempty"`
	Phase     corev1.PersistentVolumePhase `json:"phase,omitempty"`
	Claim     string                       `json:"claim,omitempty"`
	Steps     []Step                       `json:"steps"`
	Row       decide.Row                   `json:"row"`
	Why       string                       `json:"why"`
	Check     *PlannedCheck                `json:"check,omitempty"`
	Wipe      *PlannedWipe                 `json:"wipe,omitempty"`
}

// Step is one thing that the agent would do.
type Step string

// The steps.
const (
	StepAdopt   Step = "Adopt"
	StepPublish Step = "Publish"
	StepTaint   Step = "Taint"
	StepOffer   Step = "Offer"
	StepCheck   Step = "Check"
	StepWipe    Step = "Wipe"
	StepRemove  Step = "Remove"
	StepRetire  Step = "Retire"
	// StepPrepare builds a layout, and StepTakeApart ends one.
	StepPrepare   Step = "Prepare"
	StepTakeApart Step = "TakeApart"
)

// PlannedCheck is a read of every byte of a device, before it is offered.
type PlannedCheck struct {
	EstimatedSeconds int64 `json:"estimatedSeconds"`
}

// PlannedWipe is a wipe that would start, or go on, with nobody's further word.
type PlannedWipe struct {
	Cause  marks.Cause `json:"cause"`
	Method string      `json:"method"`
	// EstimatedSeconds is 0 where it cannot be told.
	EstimatedSeconds int64 `json:"estimatedSeconds,omitempty"`
	// WaitsFor is what has to pass first.
	WaitsFor string `json:"waitsFor,omitempty"`
}

func (f *Forecast) add(holds bool, step Step) {
	if holds {
		f.Steps = append(f.Steps, step)
	}
}
