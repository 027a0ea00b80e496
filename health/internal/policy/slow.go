package policy

import (
	"fmt"
	"slices"
	"time"
)

// Likeness is equal for disks that should be as fast as each other.
type Likeness struct {
	Model, Transport string
	Rotational       bool
	// Size stands in for the model of a disk that has none.
	Size int64
}

// Sample is one disk's latest period.
type Sample struct {
	Like Likeness
	// Drive is equal for the namespaces of one NVMe drive, and otherwise empty.
	Drive string
	Load  Load
	// Excused is set if the load says nothing of the disk: it was being wiped or
	// patrolled, was in standby or had just left it, or did not answer.
	Excused bool
}

// PaceState is how a disk compared with similar disks in one period.
type PaceState int

// The standings.
const (
	Excused PaceState = iota
	// TooFewPeers means that too few similar disks had a comparable load.
	TooFewPeers
	KeptUp
	Lagged
)

// Comparison is a disk's state, with the numbers behind it.
type Comparison struct {
	State PaceState
	Load  Load
	// Peers counts the like disks at a comparable load. Where the disk lagged,
	// PeerLatency is their median.
	Peers       int
	PeerLatency time.Duration
}

// minPeers is the fewest that show which disk is the odd one out.
const minPeers = 2

// Compare takes the same period of all the disks of a node, and gives a
// comparison for each.
func Compare(node []Sample) []Comparison {
	likes := map[Likeness][]*Sample{}
	for i := range node {
		likes[node[i].Like] = append(likes[node[i].Like], &node[i])
	}
	comparisons := make([]Comparison, len(node))
	for i := range node {
		comparisons[i] = compare(&node[i], likes[node[i].Like])
	}
	return comparisons
}

func compare(disk *Sample, like []*Sample) Comparison {
	// A namespace waits for the work of its drive's other namespaces.
	if disk.Excused || disk.Drive != "" && slices.ContainsFunc(like, func(o *Sample) bool {
		return o.Drive == disk.Drive && (o.Excused || o.Load.Throughput > moreWork*disk.Load.Throughput)
	}) {
		return Comparison{State: Excused}
	}
	c := Comparison{State: KeptUp, Load: disk.Load}
	var faster []time.Duration
	for _, peer := range like {
		if peer == disk || peer.Excused || !disk.Load.comparesWith(peer.Load) {
			continue
		}
		c.Peers++
		// Diskstats do not show seeks, so on a hard disk the probe must agree.
		if disk.Load.trails(peer.Load) && (!disk.Like.Rotational || disk.Load.Probe > slowFactor*peer.Load.Probe) {
			faster = append(faster, peer.Load.Latency+peer.Load.Uncertainty)
		}
	}
	switch {
	case c.Peers < minPeers:
		c.State = TooFewPeers
	case len(faster) > c.Peers/2:
		slices.Sort(faster)
		c.State, c.PeerLatency = Lagged, faster[c.Peers/2]
	}
	return c
}

// Pace is how a disk has compared with similar disks over time. The zero value is
// that of a disk that has kept up.
type Pace struct {
	// lag is the time that the disk has lagged, less the time that it has not. The
	// disk is slow from when that reaches slowFor until it is zero again.
	lag time.Duration
	// finding is set while it is slow. It keeps its first numbers, so that the
	// reason's text is steady.
	finding string
	// These are sums over the periods in which it lagged, for those numbers.
	periods              int64
	latency, peerLatency time.Duration
	throughput           float64
}

// ResumePace goes on from the faults that were stored before a restart.
func ResumePace(faults []Fault, slowFor time.Duration) Pace {
	if i := slices.IndexFunc(faults, func(f Fault) bool { return f.Code == ReasonSlow }); i >= 0 {
		return Pace{lag: slowFor, finding: faults[i].Text}
	}
	return Pace{}
}

// Slow reports whether the disk is slow.
func (p Pace) Slow() bool { return p.finding != "" }

// minPeriods keeps one long period, such as a hang, from deciding alone.
const minPeriods = 3

// After gives the pace after one more period. A slowFor of 0 turns the rule off.
func (p Pace) After(c Comparison, slowFor time.Duration) Pace {
	step := min(c.Load.Period, slowFor/minPeriods+1)
	switch c.State {
	case Excused:
	case Lagged:
		p.lag, p.periods = p.lag+step, p.periods+1
		p.latency, p.peerLatency, p.throughput = p.latency+c.Load.Latency, p.peerLatency+c.PeerLatency, p.throughput+c.Load.Throughput
	default:
		p.lag -= step
	}
	p.lag = min(p.lag, slowFor)
	if p.lag <= 0 {
		return Pace{}
	}
	if p.lag == slowFor && !p.Slow() && c.State == Lagged {
		p.finding = fmt.Sprintf("it is slow: requests take %s at %s, against %s on %d like disks at a comparable load",
			milliseconds(p.latency/time.Duration(p.periods)), rate(p.throughput/float64(p.periods)), milliseconds(p.peerLatency/time.Duration(p.periods)), c.Peers)
	}
	return p
}

func milliseconds(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
}

func (j *judgement) judgePace(f Facts) {
	if f.Pace != nil && f.Pace.Slow() {
		j.find("", "", ReasonSlow, Degraded, Current, f.Pace.finding)
	}
}

func rate(bytesPerSecond float64) string {
	if bytesPerSecond < 1e6 {
		return fmt.Sprintf("%.1f kB/s", bytesPerSecond/1e3)
	}
	return fmt.Sprintf("%.1f MB/s", bytesPerSecond/1e6)
}
