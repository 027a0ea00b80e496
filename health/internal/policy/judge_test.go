package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var defaults = Limits{Timeout: 20 * time.Second, QuietPeriod: 10 * time.Minute, Thresholds: DefaultThresholds()}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func said(r *fact.Report) Facts { return Facts{SMART: &SMART{Members: []Member{{Report: r}}}} }

func gauge(value int) fact.Gauge { return fact.Gauge{Value: value, Known: true} }

type counts = map[fact.Counter]int64

func TestOneReport(t *testing.T) {
	tripped := func(verdict fact.Verdict, id uint8, name string, preFail bool) *fact.Report {
		return &fact.Report{Verdict: verdict, Tripped: []fact.Attribute{{ID: id, Name: name, PreFail: preFail}}}
	}
	for name, c := range map[string]struct {
		report    *fact.Report
		state     State
		condemned bool
	}{
		"clean":                              {hardDisk(counts{fact.Reallocated: 0}), Healthy, false},
		"old link errors":                    {hardDisk(counts{fact.LinkErrors: 387374, fact.CommandTimeouts: 112}), Healthy, false},
		"small counts":                       {hardDisk(counts{fact.Reallocated: 20, fact.Pending: 1, fact.Uncorrectable: 3}), Degraded, false},
		"many pending sectors":               {hardDisk(counts{fact.Pending: 100}), Failed, true},
		"flash with a flickering 197":        {&fact.Report{Counters: counts{fact.Pending: 1}}, Healthy, false},
		"the drive's verdict":                {&fact.Report{Verdict: fact.Failing}, Failed, true},
		"the drive's verdict, for heat":      {tripped(fact.Failing, 190, "Airflow_Temperature_Cel", true), Failed, false},
		"pre-fail attribute":                 {tripped(fact.Passed, 5, "Reallocated_Sector_Ct", true), Failed, true},
		"pre-fail heat":                      {tripped(fact.Passed, 190, "Temperature_Case", true), Degraded, false},
		"pre-fail wear":                      {tripped(fact.Passed, 231, "SSD_Life_Left", true), Degraded, false},
		"pre-fail wear, by its default name": {tripped(fact.Passed, 231, "Temperature_Celsius", true), Degraded, false},
		"old-age attribute":                  {tripped(fact.Passed, 184, "End-to-End_Error", false), Degraded, false},
		"self-test":                          {&fact.Report{SelfTest: "read element"}, Degraded, false},
		"SCSI prediction":                    {&fact.Report{Verdict: fact.Failing, ASC: 0x5d, ASCQ: 0xff}, Failed, true},
		"SCSI warning":                       {&fact.Report{ASC: 0x0b, ASCQ: 1}, Degraded, false},
		"NVMe spare":                         {&fact.Report{Warning: 0x01}, Failed, true},
		"NVMe heat":                          {&fact.Report{Warning: 0x02}, Degraded, false},
		"NVMe reliability":                   {&fact.Report{Warning: 0x04}, Failed, true},
		"NVMe merely worn":                   {&fact.Report{Warning: 0x04, Wear: gauge(104)}, Degraded, false},
		"NVMe worn, with errors":             {&fact.Report{Warning: 0x04, Wear: gauge(104), Counters: counts{fact.Uncorrectable: 1}}, Failed, true},
		"NVMe read-only":                     {&fact.Report{Warning: 0x08}, Failed, true},
		"NVMe backup":                        {&fact.Report{Warning: 0x10}, Failed, true},
		"NVMe memory region":                 {&fact.Report{Warning: 0x20}, Degraded, false},
		"spare at its threshold":             {&fact.Report{Spare: gauge(100), SpareThreshold: gauge(100)}, Healthy, false},
		"spare below, no warning":            {&fact.Report{Spare: gauge(0), SpareThreshold: gauge(10)}, Degraded, false},
	} {
		h, _ := Judge(said(c.report), Past{}, defaults, epoch)
		if v := VerdictOf(h.Faults); v.State != c.state || v.Condemned != c.condemned {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestCountersAreJudgedByTheirGrowth(t *testing.T) {
	for name, c := range map[string]struct {
		counter fact.Counter
		every   time.Duration
		values  []int64
		want    State
	}{
		"stable":                     {fact.Reallocated, day, []int64{300, 300, 300}, Degraded},
		"a little":                   {fact.Reallocated, day, []int64{0, 8, 16}, Degraded},
		"a lot":                      {fact.Reallocated, day, []int64{0, 8, 17}, Failed},
		"a lot, over months":         {fact.Reallocated, 30 * day, []int64{0, 8, 16, 24, 32}, Degraded},
		"a lot, while nobody looked": {fact.Reallocated, 90 * day, []int64{0, 50}, Failed},
		"one new media error":        {fact.Uncorrectable, day, []int64{7, 8}, Failed},
		"flickering":                 {fact.Pending, time.Hour, []int64{0, 1, 0, 1, 0}, Healthy},
		"pending, then rewritten":    {fact.Pending, day, []int64{0, 8, 0}, Failed},
		"rewritten, then pending":    {fact.Pending, day, []int64{8, 0, 8}, Failed},
		"a bad cable":                {fact.LinkErrors, day, []int64{5, 5000}, Degraded},
		"a cable that was replaced":  {fact.LinkErrors, 20 * day, []int64{5, 5000, 5000, 5000}, Healthy},
	} {
		var h Past
		for i, value := range c.values {
			h, _ = Judge(said(hardDisk(counts{c.counter: value})), h, defaults, epoch.Add(time.Duration(i)*c.every))
		}
		if v := VerdictOf(h.Faults); v.State != c.want {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestAcceptingSetsANewBaseline(t *testing.T) {
	cfg, damaged := defaults, said(hardDisk(counts{fact.Pending: 150}))
	h, _ := Judge(damaged, Past{}, cfg, epoch)
	before := h.clone()
	accepted := Accept(damaged, h, cfg, epoch)
	if diff := cmp.Diff(before, h); diff != "" {
		t.Errorf("the policy changed its input:\n%s", diff)
	}
	wantVerdict(t, VerdictOf(accepted.Faults), Degraded, ReasonMediaCount)
	h, _ = Judge(said(hardDisk(counts{fact.Pending: 152})), accepted, cfg, epoch.Add(day))
	if text := wantVerdict(t, VerdictOf(h.Faults), Failed, ReasonMediaGrowth).Reasons[0].Text; text != "pending sectors grew from 150 to 152 since 2030-01-01" {
		t.Errorf("the text is %q", text)
	}
}

func TestOneReportThatLacksAPageIsNoGrowth(t *testing.T) {
	var h Past
	for i, errors := range []int64{3, 0, 3} {
		h, _ = Judge(said(hardDisk(counts{fact.Uncorrectable: errors})), h, defaults, epoch.Add(time.Duration(i)*time.Hour))
	}
	wantVerdict(t, VerdictOf(h.Faults), Degraded, ReasonMediaCount)
}

func TestWhatCouldNotBeProbedIsNotHealthy(t *testing.T) {
	for code, f := range map[ReasonCode]Facts{
		ReasonSMARTError: said(&fact.Report{Gap: "no verdict"}),
		ReasonProbeError: {Status: fact.Status{Suspended: true}},
	} {
		_, notes := Judge(f, Past{}, defaults, epoch)
		wantVerdict(t, VerdictOf(notes), Unknown, code)
	}
}

func TestExt4ErrorsFailUntilFsck(t *testing.T) {
	var h Past
	for i, step := range []struct {
		errors int64
		want   State
	}{{2, Degraded}, {3, Failed}, {3, Failed}, {0, Healthy}, {1, Failed}} {
		f := Facts{Scope: "filesystem:1", Filesystems: []fact.Filesystem{{Type: "ext4", Mount: "1", Errors: step.errors}}}
		if h, _ = Judge(f, h, defaults, epoch.Add(time.Duration(i)*day)); VerdictOf(h.Faults).State != step.want {
			t.Errorf("step %d: %+v", i, h.Faults)
		}
	}
}

func TestNVMeControllers(t *testing.T) {
	for states, want := range map[string]State{"live": Healthy, "resetting": Healthy, "dead": Failed, "live connecting": Degraded, "live deleting": Healthy, "dead dead": Failed} {
		var f Facts
		for state := range strings.FieldsSeq(states) {
			f.Status.Links = append(f.Status.Links, fact.Link{State: state})
		}
		if h, _ := Judge(f, Past{}, defaults, epoch); VerdictOf(h.Faults).State != want {
			t.Errorf("%s: %+v", states, h.Faults)
		}
	}
}

func TestWearOutFollowsTheTrend(t *testing.T) {
	trend := withWear(withWear(nil, 48, epoch), 49, epoch.Add(time.Hour))
	if _, ok := DaysToWearOut(trend, epoch.Add(day)); ok {
		t.Error("one rise gave an estimate")
	}
	last := epoch.Add(time.Hour + 10*day)
	trend = withWear(trend, 50, last)
	for waited, want := range map[time.Duration]float64{0: 500, 4 * day: 496, 20 * day: 980} {
		if days, ok := DaysToWearOut(trend, last.Add(waited)); !ok || math.Abs(days-want) > 1e-6 {
			t.Errorf("after %s: %f days, want %f", waited, days, want)
		}
	}
}

func hardDisk(counters counts) *fact.Report {
	return &fact.Report{Rotational: true, Verdict: fact.Passed, Counters: counters}
}

func wantVerdict(t *testing.T, v Verdict, state State, codes ...ReasonCode) Verdict {
	t.Helper()
	if v.State != state || !slices.EqualFunc(v.Reasons, codes, func(r Reason, code ReasonCode) bool { return r.Code == code }) {
		t.Fatalf("got %+v, want %s for %v", v, state, codes)
	}
	return v
}

func TestEndedFaultsAreKeptOnceAndFailuresLongest(t *testing.T) {
	var p Past
	now := epoch
	episode := func(f Facts) {
		p, _ = Judge(f, p, defaults, now)
		now = now.Add(time.Hour)
		p, _ = Judge(Facts{Scope: f.Scope}, p, defaults, now)
	}
	episode(Facts{Hung: true})
	episode(Facts{Hung: true})
	for i := range 2 * maxEnded {
		episode(Facts{Scope: fmt.Sprint("path:", i), Stalled: true})
	}
	want := EndedFault{Reason: Reason{ReasonHung, Failed, "a probe got no answer within 20s"}, Since: epoch, Until: epoch.Add(2 * time.Hour), Times: 2}
	if len(p.Faults) != 0 || len(p.Ended) != maxEnded || p.Ended[0] != want {
		t.Errorf("got %+v", p)
	}
}
