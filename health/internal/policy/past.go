package policy

import (
	"maps"
	"slices"
	"time"
)

// Past is what the policy remembers of one disk.
type Past struct {
	// Faults holds the findings that stand.
	Faults []Fault
	// Baselines is keyed by counter.
	Baselines map[string]Baseline
	Wear      []WearSample
}

func (p Past) clone() Past {
	return Past{Faults: slices.Clone(p.Faults), Baselines: maps.Clone(p.Baselines), Wear: slices.Clone(p.Wear)}
}

// Evidence is what a fault rests on, which decides how it ends.
type Evidence string

// The kinds of evidence.
const (
	// Current faults end as soon as their cause does.
	Current Evidence = "current"
	// Transient faults end after the quiet period.
	Transient Evidence = "transient"
	// Predicted faults stay until they are accepted, and are subject to the cap.
	Predicted Evidence = "predicted"
	// Hard faults stay until they are accepted.
	Hard Evidence = "hard"
)

func (e Evidence) condemns() bool { return e == Predicted || e == Hard }

// Fault is a reason with its past.
type Fault struct {
	Reason
	Evidence Evidence `json:"evidence"`
	// Scope is empty for the disk as a whole. Otherwise it names one path to the
	// disk, a filesystem on it, or a member of a hardware RAID volume.
	Scope string `json:"scope,omitempty"`
	// Subject tells apart faults of one code, such as two counters.
	Subject string    `json:"subject,omitempty"`
	Since   time.Time `json:"since"`
	// Seen is when the cause last held. It is not stored: a restart begins the
	// quiet period again.
	Seen time.Time `json:"-"`
}

// Baseline is the value of a counter that growth is measured from.
type Baseline struct {
	Value int64     `json:"value"`
	Since time.Time `json:"since"`
	// Accepted is the value that an admin approved.
	Accepted int64 `json:"accepted,omitempty"`
}

// WearSample is the share of rated endurance that was used at one time.
type WearSample struct {
	At      time.Time `json:"at"`
	Percent int       `json:"percent"`
}

func (p *Past) setBaseline(counter string, b Baseline) {
	if p.Baselines == nil {
		p.Baselines = map[string]Baseline{}
	}
	p.Baselines[counter] = b
}

// Stamp makes a time that reads the same after a trip through JSON.
func Stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
