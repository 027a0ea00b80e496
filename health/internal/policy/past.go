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
	// Ended holds those that no longer do, oldest first.
	Ended []EndedFault
	// Baselines is keyed by counter.
	Baselines map[string]Baseline
	Wear      []WearSample
}

func (p Past) clone() Past {
	return Past{Faults: slices.Clone(p.Faults), Ended: slices.Clone(p.Ended), Baselines: maps.Clone(p.Baselines), Wear: slices.Clone(p.Wear)}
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
	// Mount is the mount of a filesystem against which the kernel logged the fault.
	Mount string `json:"mount,omitempty"`
	// Seen is when the cause last held. It is not stored: a restart begins the
	// quiet period again.
	Seen time.Time `json:"-"`
}

// EndedFault is a fault that passed, or that an admin accepted. One that came back
// is there once, with its latest text.
type EndedFault struct {
	Reason
	Scope   string `json:"scope,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Since is when it first began, and Until when it last ended.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	Times int       `json:"times"`
}

// maxEnded bounds what is kept, in the ledger and on each PV of the disk.
const maxEnded = 8

// noteEnded records those of the earlier faults that no longer stand. Those of a
// filesystem are left out, since a tenant's would crowd out the disk's own.
func (p *Past) noteEnded(earlier []Fault, now time.Time) {
	for _, f := range earlier {
		if OfFilesystem(f.Scope) || slices.ContainsFunc(p.Faults, f.sameCause) {
			continue
		}
		ended := EndedFault{Reason: f.Reason, Scope: f.Scope, Subject: f.Subject, Since: f.Since, Until: Stamp(now), Times: 1}
		drop := slices.IndexFunc(p.Ended, func(e EndedFault) bool {
			return e.Code == f.Code && e.State == f.State && e.Scope == f.Scope && e.Subject == f.Subject
		})
		if drop >= 0 {
			ended.Since, ended.Times = p.Ended[drop].Since, p.Ended[drop].Times+1
		} else if len(p.Ended) >= maxEnded {
			// The list is full: drop the oldest warning, or with none, the oldest failure.
			drop = max(0, slices.IndexFunc(p.Ended, func(e EndedFault) bool { return e.State != Failed }))
		}
		if drop >= 0 {
			p.Ended = slices.Delete(p.Ended, drop, drop+1)
		}
		p.Ended = append(p.Ended, ended)
	}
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
