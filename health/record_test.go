package health

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func TestMediumErrorStaysUntilAccepted(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.fails("sda", unix.ENODATA)
		n.logKernel("critical medium error, dev sda, sector 0 op 0x0:(READ)")
		n.start(Idle, "sda")
		first := n.want("sda", Failed, ReasonMediumError)
		n.pass(time.Minute)
		if probes := n.seen("sda").probes; !first.Condemned || probes != 1 {
			t.Errorf("condemned: %t, after %d reads of the bad sector", first.Condemned, probes)
		}
		must(t, n.Accept("sda"))
		if n.pass(time.Second); !n.Verdict("sda").Equal(first) {
			t.Errorf("a cause that holds was changed by Accept: %+v", n.Verdict("sda"))
		}

		n.fails("sda", 0)
		n.start(Idle, "sda")
		n.pass(2 * quiet)
		n.want("sda", Failed, ReasonMediumError)
		n.ledger.refuse(unix.ENOSPC)
		if err := n.Accept("sda"); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("Accept with a full ledger: %v", err)
		}
		n.want("sda", Failed, ReasonMediumError)
		n.ledger.refuse(nil)
		must(t, n.Accept("sda"))
		n.want("sda", Healthy)
		n.start(Idle, "sda")
		n.want("sda", Healthy)
	})
}

func TestAcceptSeesThatReadsHaveJustRecovered(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.fails("sda", unix.EIO)
		n.start(Idle, "sda")
		n.fails("sda", 0)
		must(t, n.Accept("sda"))
		n.pass(time.Second)
		n.want("sda", Healthy)
	})
}

func TestHistoryIsSavedOnceTheStoreWorksAgain(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("sda", "A")
		n.reports("sda", &fact.Report{Verdict: fact.Failing})
		n.ledger.refuse(unix.EROFS)
		n.start(Idle, "sda")
		n.want("sda", Failed, ReasonDriveVerdict)
		n.ledger.refuse(nil)
		n.pass(interval)
		n.ledger.refuse(unix.EROFS)
		n.reports("sda", hardDisk(nil))
		n.start(Idle, "sda")
		n.want("sda", Failed, ReasonDriveVerdict)
	})
}

func TestReplacedDiskIsMissingAndItsSuccessorStartsClean(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.start(Idle, "sda")
		n.logKernel("critical medium error, dev sda, sector 8 op 0x0:(READ)")
		n.pull("sda")
		n.disk("sda", "B")
		n.logKernel("sd 0:0:0:0: [sda] 131072 512-byte logical blocks: (67.1 MB/64.0 MiB)")
		probes := n.seen("sda").probes
		n.pass(interval)
		n.want("sda", Missing, policy.ReasonGone)
		if n.seen("sda").probes != probes {
			t.Error("another disk was read")
		}
		n.Track("sda", n.volumeOn("sda"), Idle)
		n.pass(time.Second)
		n.want("sda", Healthy)
	})
}

func TestDiskKeepsItsPastUnderANewName(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("sda", "A")
		n.fails("sda", unix.ENODATA)
		n.start(Idle, "sda")
		n.pull("sda")
		n.Lost("sda", discovery.Identity{})
		n.want("sda", Missing, policy.ReasonGone)
		n.disk("sdd", "A")
		n.Track("sda", n.volumeOn("sdd"), Idle)
		n.pass(time.Second)
		n.want("sda", Failed, ReasonMediumError)
	})
}

func TestErrorsOfAnUnplugAreForgiven(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("sda", "A")
		n.start(Idle, "sda")
		n.fails("sda", unix.EIO)
		n.pass(interval)
		n.pull("sda")
		n.pass(interval)
		n.want("sda", Missing, policy.ReasonGone)
		n.fails("sda", 0)
		n.disk("sda", "A")
		n.Track("sda", n.volumeOn("sda"), Idle)
		n.pass(time.Second)
		n.want("sda", Healthy)
	})
}
