package health

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func TestDeadDiskDoesNotFloodTheKernelLog(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.fails("sda", unix.EIO)
		n.start(Claimed, "sda")
		n.pass(5 * interval)
		n.want("sda", Failed, ReasonReadFailed)
		if reads := n.seen("sda").probes; reads != policy.ReadAttempts+5 {
			t.Errorf("%d reads in six rounds, want %d", reads, policy.ReadAttempts+5)
		}
	})
}

func TestKernelErrorsAreCountedOnceOverRestarts(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.logKernel("critical medium error, dev sda, sector 8 op 0x0:(READ)", "sd 0:0:0:0: [sda] Attached SCSI disk")
		n.start(Idle, "sda")
		n.logKernel("I/O error, dev sda, sector 16 op 0x1:(WRITE)", "critical target error, dev sda, sector 0 op 0x3:(DISCARD)")
		n.pass(interval)
		for range 3 {
			n.start(Idle, "sda")
			n.want("sda", Degraded, ReasonIOErrors)
		}
		n.stop()
		n.logKernel("critical medium error, dev sda, sector 24 op 0x0:(READ)")
		n.start(Idle, "sda")
		n.want("sda", Failed, ReasonMediumError, ReasonIOErrors)
		must(t, n.Accept("sda"))
		n.start(Idle, "sda")
		n.want("sda", Healthy)
		if h, _ := n.ledger.History(n.volumeOn("sda").Identity.Disk); h.KernelErrors != 2 {
			t.Errorf("counted %d errors, want 2", h.KernelErrors)
		}
	})
}

func TestOneLoggedErrorLeadsTheProbeToTheBadSector(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("sda", "A")
		n.with("sda", func(s *script) { s.errno, s.bad = unix.EIO, discovery.Extent{Start: 5000 * sectorSize, Size: 512} })
		n.start(Claimed, "sda")
		n.logKernel("I/O error, dev sda, sector 4992 op 0x0:(READ)")
		n.pass(2 * interval)
		n.want("sda", Failed, ReasonReadFailed, ReasonIOErrors)
		n.start(Claimed, "sda")
		n.pass(2 * quiet)
		n.want("sda", Failed, ReasonReadFailed)
	})
}

func TestSignalsOfSysfs(t *testing.T) {
	for name, c := range map[string]struct {
		file, text string
		state      State
		codes      []ReasonCode
	}{
		"offline":            {"device/state", "offline", Failed, []ReasonCode{ReasonOffline}},
		"in error recovery":  {"device/state", "blocked", Healthy, nil},
		"ioerr_cnt":          {"device/ioerr_cnt", "0x7fff", Healthy, nil},
		"iotmo_cnt":          {"device/iotmo_cnt", "0x2", Degraded, []ReasonCode{ReasonTimeouts}},
		"a request is stuck": {"stat", "9 0 0 0 9 0 0 0 1 0 0", Degraded, []ReasonCode{ReasonStalled}},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(_ *testing.T, n *node) {
				n.disk("sda", "A")
				n.set("sda", "device/iotmo_cnt", "0x1")
				n.start(Claimed, "sda")
				n.pass(interval)
				n.want("sda", Healthy)
				n.set("sda", c.file, c.text)
				n.pass(time.Minute)
				n.want("sda", c.state, c.codes...)
			})
		})
	}
}

const (
	deniedStatus = "nvme0n1: I/O Cmd(0x2) @ LBA 0, 8 blocks, I/O Error (sct 0x2 / sc 0x86) DNR"
	mediumAtZero = "critical medium error, dev nvme0n1, sector 0 op 0x0:(READ)"
)

func TestDriveThatWasLockedAtBootIsJudgedByWhatItReadsNow(t *testing.T) {
	for name, c := range map[string]struct {
		log   []string
		errno unix.Errno
		want  State
	}{
		"unlocked since":                 {[]string{deniedStatus, mediumAtZero}, 0, Healthy},
		"the same, with no status lines": {[]string{"blk_update_request: " + mediumAtZero}, 0, Healthy},
		"a bad first sector":             {[]string{"blk_update_request: " + mediumAtZero}, unix.ENODATA, Failed},
		"a medium error elsewhere":       {[]string{"blk_update_request: critical medium error, dev nvme0n1, sector 50000 op 0x0:(READ)"}, 0, Failed},
		"the drive blamed its medium":    {[]string{strings.Replace(deniedStatus, "0x86", "0x81", 1), mediumAtZero}, 0, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				n.disk("nvme0n1", "A")
				n.set("nvme0n1", "device/state", "live")
				n.logKernel(c.log...)
				n.fails("nvme0n1", c.errno)
				n.start(Idle, "nvme0n1")
				n.pass(2 * interval)
				if v := n.Verdict("nvme0n1"); v.State != c.want || v.Condemned != (c.want == Failed) {
					t.Errorf("got %+v", v)
				}
			})
		})
	}
}

func TestLockedDriveFailsOnlyUntilItIsUnlocked(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("nvme0n1", "A")
		n.fails("nvme0n1", unix.ENODATA)
		n.logKernel(deniedStatus, mediumAtZero)
		n.start(Idle, "nvme0n1")
		if v := n.want("nvme0n1", Failed, ReasonReadFailed); v.Condemned || !strings.Contains(v.Reasons[0].Text, "locked") {
			t.Errorf("got %+v", v)
		}
		n.fails("nvme0n1", 0)
		n.pass(quiet + 2*interval)
		n.want("nvme0n1", Healthy)
	})
}
