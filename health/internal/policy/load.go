package policy

import (
	"math"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Load is what one disk did in one period, and how long that took.
type Load struct {
	Period time.Duration
	// Latency is the mean of the reads and writes, give or take Uncertainty.
	Latency, Uncertainty time.Duration
	// Probe is the latency of the read probe, which is the same request on every disk.
	Probe time.Duration
	// Throughput is in bytes per second, and RequestSize in bytes.
	Throughput, RequestSize float64
	// ReadShare and OtherShare are the parts of the requests that were reads, and
	// discards or flushes.
	ReadShare, OtherShare float64
	// Busy is the part of the period with a request in flight, and Depth the mean
	// number in flight during that part.
	Busy, Depth float64
}

// LoadOf takes the difference of two lines of diskstats. It reports false if no
// read or write completed between them.
func LoadOf(t fact.Traffic, period, probe time.Duration) (Load, bool) {
	all := t.Reads.Plus(t.Writes)
	if all.Count == 0 || period <= 0 {
		return Load{}, false
	}
	count, completed := float64(all.Count), float64(t.Completed())
	// The kernel counts busy time in whole ticks of its clock, which is too much
	// for short requests, and on some kernels too little for long ones.
	busy := min(max(t.Busy, all.Time/time.Duration(all.Count)), all.Time)
	// Diskstats round the time of the reads, and of the writes, to a millisecond.
	rounding := time.Duration(min(t.Reads.Count, 1)+min(t.Writes.Count, 1)) * time.Millisecond
	return Load{
		Period: period, Probe: probe, Latency: all.Time / time.Duration(all.Count), Uncertainty: rounding / time.Duration(all.Count),
		Throughput: float64(all.Bytes) / period.Seconds(), RequestSize: float64(all.Bytes) / count,
		ReadShare: float64(t.Reads.Count) / completed, OtherShare: float64(t.Others) / completed,
		Busy: float64(busy) / float64(period), Depth: float64(all.Time) / float64(max(busy, 1)),
	}, true
}

// The bounds of a comparable load.
const (
	// A disk may move this many times a peer's bytes, in requests this many times as large.
	moreWork = 2
	// It may move this many times fewer, or any amount if it is busy for wakefulShare.
	lessWork     = 4
	wakefulShare = 0.25
	// mixSlack is how far the shares of the kinds of request may differ.
	mixSlack = 0.25
)

// comparesWith reports whether the loads are so alike that they cannot explain why l
// is slower. More work could. So could far less, as an idle drive wakes slowly.
func (l Load) comparesWith(peer Load) bool {
	noMoreWork := l.Throughput <= moreWork*peer.Throughput && l.RequestSize <= moreWork*peer.RequestSize
	awake := lessWork*l.Throughput >= peer.Throughput || l.Busy >= wakefulShare
	sameMix := math.Abs(l.ReadShare-peer.ReadShare) <= mixSlack && math.Abs(l.OtherShare-peer.OtherShare) <= mixSlack
	return noMoreWork && awake && sameMix
}

// slowFactor is how many times a peer's latency is far slower.
const slowFactor = 2

// trails reports whether l is far slower than a peer, and not merely because more
// requests wait in its queue.
func (l Load) trails(peer Load) bool {
	least, most := float64(l.Latency-l.Uncertainty), float64(peer.Latency+peer.Uncertainty)
	return least > slowFactor*most && least/max(l.Depth, 1) > slowFactor*most/max(peer.Depth, 1)
}
