package health

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// The reports are other people's, and are not part of this repository.
func TestReportsOfRealDrivesGetAnAcceptedVerdict(t *testing.T) {
	dir := os.Getenv("DISKWARDEN_SMART_REPORTS")
	if dir == "" {
		t.Skip("set DISKWARDEN_SMART_REPORTS to a folder of smartctl reports with an expected.tsv")
	}
	table, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	must(t, err)
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	if len(rows) == 0 {
		t.Fatal("expected.tsv lists no report")
	}
	tally := map[State]int{}
	for _, row := range rows {
		fields := strings.Split(row, "\t")
		text, err := os.ReadFile(filepath.Join(dir, fields[0]))
		must(t, err)
		results, err := CheckSmartctlReports(fields[0], strings.NewReader(string(text)), DefaultConfig())
		must(t, err)
		result := results.gravest()
		if !slices.Contains(strings.Split(fields[1], "|"), string(result.Health)) {
			t.Errorf("%s is %s, want %s: %v", fields[0], result.Health, fields[1], result.Reasons)
		}
		if tally[result.Health]++; result.Health != Healthy {
			t.Logf("%s: %v", fields[0], result.Reasons)
		}
	}
	t.Logf("%d reports: %v", len(rows), tally)
}

func TestReportsAreFoundWhereverAReadEnds(t *testing.T) {
	const two = `[ {"smart_status": {"passed": true}}, {"smart_status": {"passed": false}}`
	results, err := CheckSmartctlReports("f", iotest.OneByteReader(strings.NewReader("a warning\n"+two+" ]")), DefaultConfig())
	if err != nil || len(results) != 2 || results[1].Device != "f#2" || results[1].Health != Failed {
		t.Errorf("got %+v and %v", results, err)
	}
	if _, err = CheckSmartctlReports("f", iotest.OneByteReader(strings.NewReader(two)), DefaultConfig()); err == nil {
		t.Error("an array that is cut short passes")
	}
}

func TestAFileOfReportsIsRefusedAtEachLimit(t *testing.T) {
	for want, text := range map[string]string{
		"more than 50000 reports":             strings.Repeat(`{"smart_status":{"passed":true}}`, maxReports+1),
		"report 1 is over the limit of 1 MiB": `{"ata_smart_attributes":{"table":[` + strings.Repeat("{},", 1<<20) + "{}]}}",
		"over the limit of 256 MiB":           strings.Repeat("x", maxReportFile+1),
	} {
		if _, err := CheckSmartctlReports("f", strings.NewReader(text), DefaultConfig()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTableHasARowForEachReason(t *testing.T) {
	results := Results{
		{Device: "/dev/sda", Model: "HDD", Serial: "A1", Size: 4000787030016, Health: Failed, Reasons: []Reason{{Text: "first"}, {Text: "second"}}},
		{Device: "/dev/vdb", Size: 999_999_999, Health: Healthy, NoSMART: true},
	}
	var out strings.Builder
	must(t, results.WriteTable(&out))
	want := `DEVICE    MODEL  SERIAL  SIZE  HEALTH   REASONS
/dev/sda  HDD    A1      4 TB  Failed   first
                                        second
/dev/vdb  -      -       1 GB  Healthy  no SMART: judged by reads and the kernel alone
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
	if results.Worst() != Failed {
		t.Errorf("the worst is %s", results.Worst())
	}
}

func TestCheckWithNoDeviceTakesEveryDisk(t *testing.T) {
	n := newNode(t)
	n.disk("sda", "A")
	n.partition("sda", 1, 2048, 2048)
	n.disk("zram0", "")
	n.layer("dm-0", "LVM-1", "sda1")
	results, err := Check(t.Context(), n.host, DefaultConfig(), nil)
	must(t, err)
	// The fixture has no device nodes, and a probe that cannot be made is not Healthy.
	if len(results) != 1 || results[0].Serial != "A" || results[0].Health != Unknown {
		t.Errorf("got %+v, want only sda, Unknown", results)
	}
}

func TestSilentRAIDMemberDoesNotHideAFailingOne(t *testing.T) {
	n := newNode(t)
	n.disk("sda", "A")
	cfg := DefaultConfig()
	cfg.Timeout, cfg.Smartctl.Path = 2*time.Second, t.TempDir()+"/smartctl"
	cfg.Smartctl.Disks = []SmartctlDisk{{Match: "A", Types: []string{"silent", "failing", "failing,2"}}}
	must(t, os.WriteFile(cfg.Smartctl.Path, []byte(`#!/bin/sh
case "$*" in *silent*) exec sleep 600; esac
echo '{"smart_status":{"passed":false}}'`), 0o700))
	results, err := Check(t.Context(), n.host, cfg, nil)
	must(t, err)
	if results.Worst() != Failed {
		t.Errorf("got %+v", results)
	}
}
