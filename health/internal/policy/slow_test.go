package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const (
	period  = 10 * time.Second
	slowFor = 10 * time.Minute
	micro   = time.Microsecond
	milli   = time.Millisecond
)

// reading is a period of so many reads of one size, with depth of them in flight at a time.
func reading(count, size int64, latency time.Duration, depth int64) Sample {
	total := time.Duration(count) * latency
	traffic := fact.Traffic{Reads: fact.Requests{Count: count, Bytes: count * size, Time: total.Truncate(milli)}, Busy: total / time.Duration(depth)}
	load, _ := LoadOf(traffic, period, latency)
	return Sample{Like: Likeness{Model: "M"}, Load: load}
}

func (s Sample) with(change func(*Sample)) Sample {
	change(&s)
	return s
}

func TestPaceAmongPeers(t *testing.T) {
	const page = 4096
	usual, slow, idle := reading(10_000, page, 100*micro, 1), reading(10_000, page, 500*micro, 1), reading(1, page, 100*micro, 1)
	three := func(s Sample) []Sample { return []Sample{s, s, s} }
	rotating := func(s *Sample) { s.Like.Rotational = true }
	namespace := func(s *Sample) { s.Drive = "S1" }
	for name, c := range map[string]struct {
		disk  Sample
		peers []Sample
		want  PaceState
	}{
		"the same work takes five times as long": {slow, three(usual), Lagged},
		"not quite twice as long":                {reading(10_000, page, 190*micro, 1), three(usual), KeptUp},
		"throttled to a trickle":                 {reading(100, page, 100*milli, 1), three(usual), Lagged},
		"idle, with a slow probe":                {reading(1, page, 20*milli, 1), three(idle), Lagged},
		"idle, within the kernel's rounding":     {reading(1, page, 2*milli, 1), three(idle), KeptUp},
		"slow along with all its peers":          {slow, three(slow), KeptUp},
		"slow along with half of them":           {slow, []Sample{slow, slow, usual, usual}, KeptUp},
		"slow along with one of three":           {slow, []Sample{slow, usual, usual}, Lagged},
		"one peer":                               {slow, []Sample{usual}, TooFewPeers},
		"peers of another model":                 {slow, three(usual.with(func(s *Sample) { s.Like.Model = "N" })), TooFewPeers},
		"peers that are being wiped":             {slow, three(usual.with(func(s *Sample) { s.Excused = true })), TooFewPeers},
		"being wiped":                            {slow.with(func(s *Sample) { s.Excused = true }), three(usual), Excused},
		"busier than its peers":                  {reading(30_000, page, 300*micro, 1), three(usual), TooFewPeers},
		"as fast, with a deeper queue":           {reading(100_000, page, 3200*micro, 32), three(reading(100_000, page, 400*micro, 4)), KeptUp},
		"the same bytes in larger requests":      {reading(40, 1<<20, milli, 1), three(usual), TooFewPeers},
		"idle and saving power among busy peers": {reading(1, page, 8*milli, 1), three(usual), TooFewPeers},
		"writing while its peers read":           {slow.with(func(s *Sample) { s.Load.ReadShare = 0.2 }), three(usual), TooFewPeers},
		"flushing after each request":            {slow.with(func(s *Sample) { s.Load.OtherShare = 0.5 }), three(usual), TooFewPeers},
		"a hard disk whose probe is slow too":    {slow.with(rotating), three(usual.with(rotating)), Lagged},
		"a hard disk that only seeks more":       {slow.with(rotating).with(func(s *Sample) { s.Load.Probe = 150 * micro }), three(usual.with(rotating)), KeptUp},
		"beside a busy namespace of its drive":   {reading(1, page, 20*milli, 1).with(namespace), append(three(idle), usual.with(namespace)), Excused},
	} {
		if got := Compare(slices.Concat([]Sample{c.disk}, c.peers))[0]; got.State != c.want {
			t.Errorf("%s: got %+v, want the state %d", name, got, c.want)
		}
	}
}

func TestDiskIsSlowOnlyAfterSlowForAndClearsByItself(t *testing.T) {
	const all = int(slowFor / period)
	type spell struct {
		state   PaceState
		periods int
	}
	for name, c := range map[string]struct {
		spells []spell
		slow   bool
	}{
		"almost long enough":         {[]spell{{Lagged, all - 1}}, false},
		"long enough":                {[]spell{{Lagged, all}}, true},
		"half of the time":           {slices.Repeat([]spell{{Lagged, 5}, {KeptUp, 5}}, 100), false},
		"two thirds of the time":     {slices.Repeat([]spell{{KeptUp, 1}, {Lagged, 2}}, all), true},
		"not yet recovered":          {[]spell{{Lagged, 10 * all}, {KeptUp, all - 1}}, true},
		"recovered":                  {[]spell{{Lagged, 10 * all}, {KeptUp, all}}, false},
		"its peers have gone":        {[]spell{{Lagged, all}, {TooFewPeers, all}}, false},
		"a wipe shows no recovery":   {[]spell{{Lagged, all}, {Excused, 10 * all}}, true},
		"a wipe adds nothing either": {[]spell{{Lagged, 1}, {Excused, 10 * all}}, false},
	} {
		var pace Pace
		for _, s := range c.spells {
			for range s.periods {
				pace = pace.After(Comparison{State: s.state, Load: Load{Period: period}}, slowFor)
			}
		}
		if pace.Slow() != c.slow {
			t.Errorf("%s: %+v", name, pace)
		}
	}
	hang := Comparison{State: Lagged, Load: Load{Period: time.Hour}}
	if (Pace{}).After(hang, slowFor).Slow() || ResumePace([]Fault{{Reason: Reason{Code: ReasonSlow, Text: "t"}}}, slowFor).After(hang, 0).Slow() {
		t.Error("one long period, or a rule that is off, made a disk slow")
	}
}
