package health

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

func TestSlowProbeDuringAWipeIsNoFault(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.start(Wiping, "sda")
		gate, open := n.gate()
		n.with("sda", func(s *script) { s.hang = gate })
		n.pass(5 * time.Minute)
		n.Track("sda", n.volumeOn("sda"), Idle)
		n.pass(interval)
		open()
		n.pass(time.Minute)
		n.want("sda", Healthy)

		gate, _ = n.gate()
		n.Track("sda", n.volumeOn("sda"), Wiping)
		n.with("sda", func(s *script) { s.hang = gate })
		n.pass((wipePatience + 1) * n.cfg.Timeout)
		n.want("sda", Failed, ReasonHung)
	})
}

func TestFormatOfOneNamespaceDoesNotFailTheOthers(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		names := []string{"nvme0n1", "nvme0n2", "nvme1n1"}
		for _, name := range names {
			n.disk(name, name[:5])
			n.set(name, "nsid", name[6:])
		}
		n.layer("dm-0", "LVM-1", "nvme0n2")
		n.start(Claimed, append(names, "dm-0")...)
		n.Track("nvme0n1", n.volumeOn("nvme0n1"), Wiping)
		gate, _ := n.gate()
		for _, name := range []string{"nvme0n2", "dm-0", "nvme1n1"} {
			n.with(name, func(s *script) { s.hang = gate })
		}
		n.pass(time.Hour)
		n.want("nvme0n2", Healthy)
		n.want("dm-0", Healthy)
		n.want("nvme1n1", Failed, ReasonHung)

		n.Track("nvme0n1", n.volumeOn("nvme0n1"), Idle)
		n.pass(n.cfg.Timeout + interval)
		n.want("nvme0n2", Failed, ReasonHung)
	})
}

func TestNVMeDriveIsNotReadWhileItErasesItself(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("nvme0n1", "A")
		n.reports("nvme0n1", &fact.Report{NVMe: true})
		n.start(Wiping, "nvme0n1")
		n.with("nvme0n1", func(s *script) { s.errno, s.reportErr = unix.EIO, errors.New("sanitize in progress") })
		n.logKernel("I/O error, dev nvme0n1, sector 0 op 0x0:(READ)")
		n.pass(time.Hour)
		n.want("nvme0n1", Healthy)
	})
}

func TestReadErrorFromBeforeASanitizeIsNotRenewed(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("nvme0n1", "A")
		n.fails("nvme0n1", unix.EIO)
		n.start(Claimed, "nvme0n1")
		n.Track("nvme0n1", n.volumeOn("nvme0n1"), Wiping)
		n.pass(quiet + 2*interval)
		n.want("nvme0n1", Healthy)
	})
}

func TestWipeOfOnePartitionDoesNotHideADyingNVMeDrive(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("nvme0n1", "A")
		n.partition("nvme0n1", 1, 2048, 2048)
		n.partition("nvme0n1", 2, 4096, 2048)
		n.start(Claimed, "nvme0n1p1", "nvme0n1p2")
		n.Track("nvme0n1p1", n.volumeOn("nvme0n1p1"), Wiping)
		n.fails("nvme0n1", unix.EIO)
		n.pass(interval)
		n.want("nvme0n1p2", Failed, ReasonReadFailed)
	})
}
