package operator

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func nvmeReport(firmware string, hours, wear, warning int) string {
	return fmt.Sprintf(`{"firmware_version": %q, "power_on_time": {"hours": %d}, "nvme_smart_health_information_log":
		{"critical_warning": %d, "available_spare": 90, "percentage_used": %d, "media_errors": 0, "data_units_written": 5000000}}`, firmware, hours, warning, wear)
}

func waitHours(n *lab.Node, hours int) {
	n.Until(fmt.Sprintf("the agent has read %d power-on hours", hours), func() bool {
		_, metrics := n.Get("/metrics")
		return strings.Contains(metrics, fmt.Sprintf("} %v\n", float64(hours*3600)))
	})
}

func TestDisksPastOutlivesItsPVAndCostsNoWrites(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	smart, old := withSmartctl(t, n, ""), n.Disk("old", disk.Size(4*disk.MiB))
	smart.report(old, nvmeReport("FW1", 1000, 40, 0))
	smart.report(n.Disk("worn", disk.Size(4*disk.MiB)), nvmeReport("FW2", 10, 104, 0))
	smart.report(n.Disk("free", disk.Size(4*disk.MiB)), nvmeReport("FW2", 10, 1, 0))
	n.Start()
	pv, worn := n.WaitOffered("old"), n.WaitOffered("worn")
	n.WaitOffered("free")
	pv.WaitSettled()
	sh := shellFor(t, n, pv)
	sh.ok("describe $PV", "Firmware:", "FW1", "1000 power-on hours, 40% of endurance used, 90% of spare left, 2.6 TB written", "uncorrectable 0")

	// The restart makes sure of a pass that sees the new numbers.
	version := pv.Get().ResourceVersion
	for hours := 1001; hours <= 1002; hours++ {
		smart.report(old, nvmeReport("FW1", hours, 41, 0))
		waitHours(n, hours)
	}
	n.Stop()
	n.Start()
	waitHours(n, 1002)
	n.Holds(2*time.Second, "moving counters and a restart write nothing", func() bool { return pv.Get().ResourceVersion == version })

	smart.report(old, nvmeReport("FW1", 1003, 41, 0x10))
	pv.WaitTaint("DiskFailed")
	smart.report(old, nvmeReport("FW1", 1004, 41, 0))
	waitHours(n, 1004)
	pv.Approve(lab.Reuse)
	pv.WaitOffered()
	sh.ok("describe $PV", "1004 power-on hours", "Past fault:", "Failed", "0x10")

	forget := smart.report(old, nvmeReport("FW1", 1005, 41, 0x01))
	pv.WaitTaint("DiskFailed")
	sh.ok("describe $PV --rma", "may hold data")
	sh.ok("retire $PV --yes", "safe to pull")
	sh.ok("describe $PV", "FW1", "1005 power-on hours", "Faults:", "0x01", "Past fault:", "0x10")
	sh.ok("describe $PV --rma", "Firmware:", "FW1", "Capacity:", "4194304 bytes", "1005 power-on hours", "Faults:", "0x01", "Past fault:", "0x10", "Retired on")
	sh.refused("describe $PV --rma -o json", "rma")

	// Once the disk is pulled, only its DiskRecord tells of it.
	forget()
	n.Unlink("old")
	old.Pull()
	n.Until("the disk has left the list", func() bool { return len(sh.list("--node $NODE")) == 2 })
	n.Until("its record is stored", func() bool { return strings.Contains(sh.ok("records --node $NODE"), "Wiped") })
	sh.ok("summary --node $NODE", "by node", n.Name, "by class", "FW1", "1 (100.0%)", "FW2", "0 (0.0%)", "Wearing out", worn.Name, "Slow: none")
	var summary plugin.FleetSummary
	scope.Must(t, json.Unmarshal([]byte(sh.ok("summary --node $NODE -o json 2>/dev/null")), &summary))
	if c := summary.Classes; len(c) != 1 || c[0].Free.Volumes != 1 || c[0].Free.Bytes != 4*disk.MiB || c[0].Unhealthy.Volumes != 1 || summary.Models[0].Left != 1 {
		t.Errorf("got %+v", summary)
	}
}

func TestClassCanKeepADegradedDiskFromNewClaims(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.With("degradedDisks: Withhold"))
	smart, d := withSmartctl(t, n, ""), n.Disk("a")
	smart.report(d, wornReport)
	n.Start()
	pv := n.WaitTainted("a", "DiskDegraded")
	pv.WaitStatus("104% of the rated endurance")

	smart.report(d, soundReport)
	pv.WaitOffered()
	claim := pv.Bind()
	d.Fill()
	smart.report(d, wornReport)
	pv.WaitHealth("Degraded")
	claim.Release()
	pv.WaitGone()
	n.WaitTainted("a", "DiskDegraded")
	expectCanaries(t, d, 0)
}
