package fact

import "time"

// Requests counts completed reads or writes.
type Requests struct {
	Count, Bytes int64
	// Time is the sum of their latencies, time in the kernel's queue included.
	Time time.Duration
}

// Plus adds two counts.
func (r Requests) Plus(o Requests) Requests {
	return Requests{Count: r.Count + o.Count, Bytes: r.Bytes + o.Bytes, Time: r.Time + o.Time}
}

// Traffic is a device's line of diskstats, or the difference of two.
type Traffic struct {
	Reads, Writes Requests
	// Others counts the completed discards and flushes.
	Others int64
	// Busy is the time with a request in flight.
	Busy     time.Duration
	InFlight int64
}

// Completed counts the requests of every kind.
func (t Traffic) Completed() int64 { return t.Reads.Count + t.Writes.Count + t.Others }

// Plus adds the traffic of two paths, or of two periods.
func (t Traffic) Plus(o Traffic) Traffic {
	return Traffic{Reads: t.Reads.Plus(o.Reads), Writes: t.Writes.Plus(o.Writes), Others: t.Others + o.Others, Busy: t.Busy + o.Busy, InFlight: t.InFlight + o.InFlight}
}

// Since gives the traffic after an earlier line. It is empty if a counter has
// gone back, as the times do when they pass 32 bits.
func (t Traffic) Since(earlier Traffic) Traffic {
	negated := func(r Requests) Requests { return Requests{Count: -r.Count, Bytes: -r.Bytes, Time: -r.Time} }
	d := t.Plus(Traffic{Reads: negated(earlier.Reads), Writes: negated(earlier.Writes), Others: -earlier.Others, Busy: -earlier.Busy, InFlight: -t.InFlight})
	if min(d.Reads.Count, d.Reads.Bytes, d.Writes.Count, d.Writes.Bytes, d.Others) < 0 || min(d.Reads.Time, d.Writes.Time, d.Busy) < 0 {
		return Traffic{}
	}
	return d
}
