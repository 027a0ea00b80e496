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
