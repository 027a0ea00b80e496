package drive

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var smartctlSamples = map[string]*fact.Report{
	`{"firmware_version":"F1","power_on_time":{"hours":77},"nvme_smart_health_information_log":{"critical_warning":0,"data_units_written":2},
	"nvme_self_test_log":{"table":[{"self_test_code":{"value":1},"self_test_result":{"value":0}},
	{"self_test_code":{"value":2},"self_test_result":{"value":5},"power_on_hours":70}]}}`: {
		NVMe: true, Firmware: "F1", PowerOnHours: known(77), BytesWritten: 1_024_000, SelfTest: "fatal error, at 70 power-on hours",
	},
	`{"smart_status":{"passed":true},"logical_block_size":4096,"ata_device_statistics":{"pages":[
	{"number":1,"table":[{"offset":8,"value":13},{"offset":16},{"offset":24,"value":3}]},{"number":7,"table":[{"offset":8,"value":41}]}]}}`: {
		Verdict: fact.Passed, Wear: known(41), BytesWritten: 3 * 4096,
	},
	`{"smart_status":{"passed":true},"endurance_used":{"current_percent":112}}`: {Verdict: fact.Passed, Wear: known(112)},
	`stray text {"model_name":"A\u001b[2J","rotation_rate":0,"smart_status":{"passed":true},"ata_smart_attributes":{"table":[
	{"id":177,"name":"Wear_Leveling_Count","value":7,"thresh":5,"when_failed":"","flags":{"prefailure":true}},
	{"id":188,"name":"Command_Timeout","value":0,"thresh":9,"when_failed":"","raw":{"value":17180131332}},
	{"id":197,"name":"Not_In_Use","raw":{"value":12}}]}} more text`: {
		Model: `A\x1b[2J`, Verdict: fact.Passed, Wear: known(93), Counters: map[fact.Counter]int64{fact.CommandTimeouts: 4},
	},
	`{"smart_status":{"passed":false},"nvme_smart_health_information_log":
	{"critical_warning":2,"temperature":81,"percentage_used":3,"media_errors":340282366920938463463374607431768211455}}`: {
		NVMe: true, Warning: 2, Temperature: known(81), Wear: known(3), Counters: map[fact.Counter]int64{fact.Uncorrectable: 1 << 60},
	},
	`{"rotation_rate":7200,"smart_status":{"passed":false,"scsi":{"asc":11,"ascq":1}},"scsi_grown_defect_list":4,
	"scsi_error_counter_log":{"read":{"total_uncorrected_errors":1},"verify":{"total_uncorrected_errors":2}}}`: {
		Rotational: true, Verdict: fact.Passed, ASC: 11, ASCQ: 1, Counters: map[fact.Counter]int64{fact.Reallocated: 4, fact.Uncorrectable: 3},
	},
}

func TestDecodeSmartctl(t *testing.T) {
	for text, want := range smartctlSamples {
		got, err := DecodeSmartctl([]byte(text))
		wantReport(t, got, err, want)
	}
	for text, words := range map[string]string{
		"":                                       "no JSON",
		`{"smart_status":`:                       "not the output",
		`{"kind":"Pod"}`:                         "not the output",
		strings.Repeat(`{"a":`, 20000):           "not the output",
		strings.Repeat(" ", MaxSmartctlOutput+1): "limit",
	} {
		got, err := DecodeSmartctl([]byte(text))
		wantFault(t, got, err, words)
	}
}

func TestRunSmartctl(t *testing.T) {
	run := func(script string, timeout time.Duration) (*fact.Report, error) {
		path := t.TempDir() + "/smartctl"
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
		return Smartctl{Path: path, Type: "sat", Device: "/dev/fixture"}.Run(t.Context(), timeout)
	}
	got, err := run(`echo '{"smart_status":{"passed":true}}'; exit 4`, time.Minute)
	wantReport(t, got, err, &fact.Report{Verdict: fact.Passed})
	if _, err := run(`case "$*" in *--nocheck=standby,3*) exit 3; esac`, time.Minute); !errors.Is(err, fact.ErrStandby) {
		t.Errorf("standby gave %v", err)
	}
	got, err = run(`echo '{"smartctl":{"exit_status":2,"messages":[{"string":"No such device"}]}}'; exit 2`, time.Minute)
	wantFault(t, got, err, "No such device")
	got, err = run(`echo '{"smartctl":{"exit_status":4},"device":{"protocol":"NVMe"}}'; exit 4`, time.Minute)
	wantFault(t, got, err, "status 4")
	got, err = run("exec sleep 600", 10*time.Millisecond)
	wantFault(t, got, err, "no answer")
	got, err = run("exec yes", time.Minute)
	wantFault(t, got, err, "limit")
	got, err = Smartctl{Path: t.TempDir() + "/absent"}.Run(t.Context(), time.Minute)
	wantFault(t, got, err, "health.smartctl.path")
}

func FuzzSmartctl(f *testing.F) {
	for text := range smartctlSamples {
		f.Add([]byte(text))
		f.Add([]byte("a warning\n[" + text + ", " + text + "]\n" + text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := DecodeSmartctl(text)
		checkSane(t, r, err)
		split := func(file io.Reader) (reports []string, err error) {
			err = SplitSmartctl(file, func(report []byte) error {
				if reports = append(reports, string(report)); !json.Valid(report) {
					t.Errorf("%q is taken for a report", report)
				}
				return nil
			})
			return reports, err
		}
		reports, err := split(bytes.NewReader(text))
		if err == nil && len(reports) == 0 {
			t.Error("it gives neither a report nor an error")
		}
		if piped, pipeErr := split(iotest.HalfReader(bytes.NewReader(text))); !slices.Equal(reports, piped) || (err == nil) != (pipeErr == nil) {
			t.Errorf("it splits into %q, %v, but from a pipe into %q, %v", reports, err, piped, pipeErr)
		}
	})
}
