package replay_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

const day = 24 * time.Hour

// reading is a drive's report from one day until its next reading.
type reading struct {
	from   time.Time
	report *fact.Report
}

// The records have raw counters alone: no verdict of the drive, no thresholds and
// no kernel log. Each drive is judged by itself, so the cap plays no part.
func TestFleetReplay(t *testing.T) {
	const leastRecall, mostFalseAlarms = 58.0, 2.8
	path := os.Getenv("DISKWARDEN_FLEET")
	if path == "" {
		t.Skip("set DISKWARDEN_FLEET to a CSV file in the columns of Backblaze's Drive Stats, ordered by drive and date")
	}
	var failed, survived, falseAlarms int
	var leadDays []int
	eachDrive(t, path, func(life []reading, failure bool) {
		lead, condemned := daysOfWarning(life)
		switch {
		case failure && condemned:
			failed, leadDays = failed+1, append(leadDays, lead)
		case failure:
			failed++
		case condemned:
			survived, falseAlarms = survived+1, falseAlarms+1
		default:
			survived++
		}
	})
	if len(leadDays) == 0 || survived == 0 {
		t.Fatalf("%d drives failed, %d of them with a warning, and %d did not", failed, len(leadDays), survived)
	}
	slices.Sort(leadDays)
	recall, alarms := 100*float64(len(leadDays))/float64(failed), 100*float64(falseAlarms)/float64(survived)
	t.Logf("recall: %.1f%% (%d of %d drives that failed)", recall, len(leadDays), failed)
	t.Logf("false alarms: %.2f%% (%d of %d others)", alarms, falseAlarms, survived)
	t.Logf("lead time: median %d days, quartiles %d and %d", leadDays[len(leadDays)/2], leadDays[len(leadDays)/4], leadDays[len(leadDays)*3/4])
	if recall < leastRecall || alarms > mostFalseAlarms {
		t.Errorf("want a recall of at least %v%%, and at most %v%% of false alarms", leastRecall, mostFalseAlarms)
	}
}

// daysOfWarning judges a drive once a day. A verdict on its last day is too late.
func daysOfWarning(life []reading) (days int, condemned bool) {
	var past policy.Past
	last := life[len(life)-1].from
	for i, r := range life[:len(life)-1] {
		facts := policy.Facts{SMART: &policy.SMART{Members: []policy.Member{{Report: r.report}}}}
		for now := r.from; now.Before(life[i+1].from); now = now.Add(day) {
			if past, _ = policy.Judge(facts, past, limits, now); slices.ContainsFunc(past.Faults, policy.Disables) {
				return int(last.Sub(now) / day), true
			}
		}
	}
	return 0, false
}

var attributeColumns = map[uint8]string{5: "smart_5_raw", 187: "smart_187_raw", 188: "smart_188_raw", 197: "smart_197_raw", 198: "smart_198_raw"}

func eachDrive(t *testing.T, path string, visit func(life []reading, failure bool)) {
	var serial string
	var life []reading
	var failure bool
	eachRow(t, path, func(r row) {
		if r.text("serial_number") != serial && len(life) > 0 {
			visit(life, failure)
			life = nil
		}
		date, err := time.Parse(time.DateOnly, r.text("date"))
		must(t, err)
		var attributes []fact.Attribute
		for id, column := range attributeColumns {
			if raw, ok := r.number(column); ok {
				attributes = append(attributes, fact.Attribute{ID: id, Raw: uint64(raw)})
			}
		}
		report := &fact.Report{Rotational: true}
		drive.TakeAttributes(report, attributes)
		serial, failure, life = r.text("serial_number"), r.text("failure") == "1", append(life, reading{date, report})
	})
	if len(life) > 0 {
		visit(life, failure)
	}
}
