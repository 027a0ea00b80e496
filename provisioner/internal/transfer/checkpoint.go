package transfer

import (
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
)

// Range is a device's bytes from From up to To.
type Range struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

func (r Range) String() string { return fmt.Sprintf("bytes %d-%d", r.From, r.To-1) }

func (r Range) length() int64 { return r.To - r.From }

func (r Range) span() medium.Span { return medium.Span{Offset: r.From, Length: r.length()} }

// maxGaps bounds Checkpoint.Gaps, and so its JSON form to 12 KiB.
const maxGaps = 128

// Checkpoint lets a device's copy go on without reading the source again. It is
// a hint, never evidence: what it calls done is read back and compared with Sum.
// A mounted volume needs none. Its JSON form is a released format.
type Checkpoint struct {
	// Recipe names the source and the sizes. The rest counts only while it stays the same.
	Recipe string `json:"recipe,omitempty"`
	// Written is the source's count of writes. The rest is void once that has moved.
	Written discovery.Written `json:"written,omitzero"`
	// Dirty says that the copy began anew, on a spare that an earlier attempt had written to.
	Dirty bool `json:"dirty,omitempty"`
	// Everything before Offset is on the spare, but for the Gaps, which are in order.
	Offset int64 `json:"offset,omitempty"`
	Gaps   []Gap `json:"gaps,omitempty"`
	// Sum is the digest of all that.
	Sum    digest `json:"sum,omitempty,string"`
	Copied int64  `json:"copied,omitempty"`
	// Lost has been given up, and LostTo is where its latest place ends.
	Lost   Unreadable `json:"lost,omitzero"`
	LostTo int64      `json:"lostTo,omitempty"`
}

// Gap is a range that was put off. Its bytes before Tried have failed a large
// read, and the rest were only skipped.
type Gap struct {
	Range
	Tried int64 `json:"tried"`
}

func (c Checkpoint) clone() Checkpoint {
	c.Gaps, c.Lost.Ranges = slices.Clone(c.Gaps), slices.Clone(c.Lost.Ranges)
	return c
}

// sound reports whether the checkpoint names only whole grains of a source of that size.
func (c Checkpoint) sound(size, grain int64) bool {
	bounds := []int64{0}
	for _, g := range c.Gaps {
		bounds = append(bounds, g.From, g.Tried, g.To)
	}
	bounds = append(bounds, c.Offset, size)
	splitsGrain := func(at int64) bool { return at%grain != 0 && at != size }
	return slices.IsSorted(bounds) && !slices.ContainsFunc(bounds, splitsGrain)
}

// done is what is on the spare.
func (c Checkpoint) done() (spans medium.Spans) {
	var at int64
	for _, g := range c.Gaps {
		spans, at = append(spans, Range{at, g.From}.span()), g.To
	}
	return append(spans, Range{at, c.Offset}.span())
}

// task is a range to read next: in large pieces, or carefully, grain by grain.
type task struct {
	Range
	careful bool
	// gap is its index in Gaps, or -1 for the part after Offset.
	gap int
}

// next puts the easy parts first: what was never reached, what was skipped, and
// at last what has failed. Only a full list of gaps makes it turn to one early.
func (c Checkpoint) next(size int64) (_ task, ok bool) {
	hasRoom := len(c.Gaps) < maxGaps
	skipped := slices.IndexFunc(c.Gaps, func(g Gap) bool { return g.Tried < g.To })
	switch {
	case hasRoom && c.Offset < size:
		return task{Range: Range{c.Offset, size}, gap: -1}, true
	case hasRoom && skipped >= 0:
		return task{Range: Range{c.Gaps[skipped].Tried, c.Gaps[skipped].To}, gap: skipped}, true
	case len(c.Gaps) == 0:
		return task{}, false
	}
	first := c.Gaps[0]
	if first.Tried == first.From {
		return task{Range: first.Range}, true
	}
	return task{Range: Range{first.From, first.Tried}, careful: true}, true
}

// advance records that t is on the spare up to reached, that a large read failed
// from there to tried, and that the bytes from there to skipped were left out.
func (c *Checkpoint) advance(t task, reached, tried, skipped int64) {
	switch {
	case t.gap < 0:
		c.Gaps, c.Offset = append(c.Gaps, Gap{Range{reached, skipped}, tried}), skipped
	case t.careful:
		c.Gaps[t.gap].From = reached
	default:
		failed := c.Gaps[t.gap]
		failed.To = failed.Tried
		c.Gaps = slices.Replace(c.Gaps, t.gap, t.gap+1, failed, Gap{Range{reached, t.To}, tried})
	}
	var gaps []Gap
	for _, g := range c.Gaps {
		last := len(gaps) - 1
		switch {
		case g.length() == 0:
		case last >= 0 && gaps[last].Tried == g.From:
			gaps[last].Tried, gaps[last].To = g.Tried, g.To
		default:
			gaps = append(gaps, g)
		}
	}
	c.Gaps = gaps
}

// lose gives up a sector. Sectors are given up in order.
func (c *Checkpoint) lose(r Range) {
	joins := c.Lost.Count > 0 && c.LostTo == r.From
	switch listed := int64(len(c.Lost.Ranges)); {
	case joins && listed == c.Lost.Count:
		c.Lost.Ranges[listed-1].To = r.To
	case !joins && listed < maxPlaces:
		c.Lost.Ranges = append(c.Lost.Ranges, r)
	}
	if !joins {
		c.Lost.Count++
	}
	c.Lost.Bytes, c.LostTo = c.Lost.Bytes+r.length(), r.To
}
