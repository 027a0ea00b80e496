package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func TestBusyDiskIsNotAskedWhetherItSleeps(t *testing.T) {
	n := newNode(t)
	n.disk("sda", "A")
	for inFlight, want := range []bool{true, false} {
		n.set("sda", "queue/rotational", "1", "stat", fmt.Sprintf("9 0 0 0 9 0 0 0 %d 0 0", inFlight))
		if got := (&prober{sysfs: blockdev.NewSysfs(n.host)}).mayBeAsleep(n.volumeOn("sda").Device); got != want {
			t.Errorf("with %d requests in flight it is asked: %t", inFlight, got)
		}
	}
}

// Hyper-V's driver logs an error for each command that a disk refuses.
func TestVirtualDiskIsSeldomAskedAgainForWhatItLacks(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.set("sda", "queue/rotational", "1")
		n.with("sda", func(s *script) { s.refusesPower = true })
		n.cfg.Interval = 5 * time.Minute
		n.start(Claimed, "sda")
		n.pass(24 * time.Hour)
		if s := n.seen("sda"); s.reports != 9 || s.powerQuestions != 1 {
			t.Errorf("it was asked for %d reports and %d power states", s.reports, s.powerQuestions)
		}
		n.reports("sda", &fact.Report{Verdict: fact.Failing})
		n.pass(unsupportedRetry)
		n.want("sda", Failed, ReasonDriveVerdict)
	})
}

func TestSleepingDiskIsLeftAloneAndKeepsItsVerdict(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.layer("dm-0", "LVM-1", "sda")
		n.set("sda", "queue/rotational", "1")
		n.reports("sda", hardDisk(map[fact.Counter]int64{fact.Reallocated: 2}))
		n.start(Idle, "dm-0")
		before, layer := n.with("sda", func(s *script) { s.standby = true }), n.seen("dm-0")
		n.cfg.Patrol.Enabled = true
		n.Configure(n.cfg)
		n.pass(2 * time.Hour)
		n.want("dm-0", Degraded, policy.ReasonMediaCount)
		n.start(Idle, "dm-0")
		n.want("dm-0", Degraded, policy.ReasonMediaCount, policy.ReasonStandby)
		if n.seen("sda").reports != before.reports || n.seen("dm-0").probes != layer.probes {
			t.Error("the disk was woken")
		}
	})
}

func TestSMARTErrorIsNeitherHealthyNorFailed(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.with("sda", func(s *script) { s.report, s.reportErr = hardDisk(nil), unix.EPERM })
		n.start(Idle, "sda")
		n.want("sda", Unknown, policy.ReasonSMARTError)
		n.with("sda", func(s *script) { s.reportErr = nil })
		n.pass(time.Minute)
		if n.want("sda", Healthy).NoSMART {
			t.Error("shown as having no SMART")
		}
		gate, _ := n.gate()
		n.with("sda", func(s *script) { s.hangSMART = gate })
		n.pass(poll + n.cfg.Timeout)
		n.want("sda", Unknown, policy.ReasonSMARTError)
		n.fails("sda", unix.EIO)
		n.pass(interval)
		n.want("sda", Failed, ReasonReadFailed, policy.ReasonSMARTError)
	})
}

func TestPredictionsAreCappedAndHardFailuresAreNot(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		var names []string
		for _, letter := range "abcdefgh" {
			names = append(names, "sd"+string(letter))
			n.disk("sd"+string(letter), string(letter))
			n.reports("sd"+string(letter), hardDisk(map[fact.Counter]int64{fact.Pending: 0}))
		}
		failed := func() (found string) {
			for _, name := range names {
				if n.Verdict(name).State == Failed {
					found += strings.TrimPrefix(name, "sd")
				}
			}
			return found
		}
		wantFailed := func(want string) {
			t.Helper()
			if failed() != want {
				t.Fatalf("failed: %q, want %q", failed(), want)
			}
		}
		n.start(Idle, names...)
		for _, name := range []string{"sdh", "sdg", "sdb", "sda"} {
			n.reports(name, hardDisk(map[fact.Counter]int64{fact.Pending: 8}))
			n.pass(poll)
		}
		wantFailed("gh")
		n.want("sda", Degraded, ReasonMediaGrowth)
		n.start(Idle, names...)
		wantFailed("gh")
		n.reports("sdc", &fact.Report{Verdict: fact.Failing})
		n.pass(poll)
		wantFailed("cgh")
		must(t, n.Accept("sdg"))
		wantFailed("bch")
		if since := n.Verdict("sdb").Since; time.Since(since) > time.Second {
			t.Errorf("Failed since %s, when it was still capped", since)
		}
	})
}

func TestDriveThatStopsReportingKeepsItsWarnings(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.reports("sda", hardDisk(map[fact.Counter]int64{fact.Reallocated: 2}))
		n.start(Idle, "sda")
		n.want("sda", Degraded, policy.ReasonMediaCount)
		n.reports("sda", nil)
		n.start(Idle, "sda")
		n.pass(time.Hour)
		n.want("sda", Degraded, policy.ReasonMediaCount)
	})
}
