//go:build vm

package vm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The harness is judged by the guest's own tools, so that a scenario cannot
// pass or fail because a fault was never injected. One guest serves all parts,
// since booting is what costs.
func TestHarness(t *testing.T) {
	t.Parallel()
	nvme, sata, scsi := guest.NVMe("NVME0"), guest.SATA("SATA0"), guest.SCSI("SCSI0")
	namespaces := guest.NVMeNamespaces("MULTI", 2)
	g := bootWith(t, append([]*guest.Disk{nvme, sata, scsi}, namespaces...)...)
	read := func(path string, sector int) string {
		return fmt.Sprintf("dd if=%s of=/dev/null iflag=direct skip=%d count=1", path, sector)
	}
	expect := func(t *testing.T, script string, want int) {
		t.Helper()
		if out, status := g.Try(t, script); status != want {
			t.Errorf("%q ended with status %d, want %d:\n%s", script, status, want, out)
		}
	}
	const smartctlFailing = 8

	t.Run("each disk leads to its own medium", func(t *testing.T) {
		for _, d := range append([]*guest.Disk{nvme, sata, scsi}, namespaces...) {
			d.Fill(t)
			g.Run(t, "dd if=/dev/zero oflag=direct bs=4096 count=1 of="+d.Path())
			if got := d.Canaries(t); got != d.Size-4096 {
				t.Errorf("%s has %d bytes of canary, want %d", d.Path(), got, d.Size-4096)
			}
		}
	})

	t.Run("drives report failure", func(t *testing.T) {
		debug := g.SCSIDebug(t)
		expect(t, "smartctl -H -d nvme "+nvme.Path()+"; smartctl -H "+debug.Path(), 0)
		g.CriticalWarning(t, nvme, guest.ReliabilityDegraded)
		debug.PredictFailure(t, true)
		debug.MediumError(t, true)
		expect(t, "smartctl -H -d nvme "+nvme.Path(), smartctlFailing)
		expect(t, "smartctl -H "+debug.Path(), smartctlFailing)
		expect(t, read(debug.Path(), guest.DebugBadSector), 1)
	})

	t.Run("errors and hangs come and go", func(t *testing.T) {
		for _, d := range []*guest.Disk{nvme, sata, scsi} {
			g.FailReads(t, d, 5000)
			expect(t, read(d.Path(), 4000), 0)
			expect(t, read(d.Path(), 5000), 1)
			g.FailWrites(t, d)
			expect(t, "dd if=/dev/zero oflag=direct count=1 of="+d.Path(), 1)
			g.Heal(t, d)
			g.Run(t, "udevadm settle")
			g.Hang(t, d)
			reader := g.Start(t, read(d.Path(), 5000))
			scope.Holds(t, time.Second, "the read hangs", reader.Running)
			g.Heal(t, d)
			if status := reader.Wait(t); status != 0 {
				t.Errorf("a read of healed %s failed: %s", d.Serial, reader.Output())
			}
		}
		g.Run(t, "dmesg | grep 'critical medium error, dev nvme'")
	})

	t.Run("a bare agent knows its disks after a reboot that moves them", func(t *testing.T) {
		first, second := small(guest.NVMe("FIRST")), small(guest.NVMe("SECOND"))
		g.Plug(t, first)
		g.Plug(t, second)
		r := newRig(t, g, quickProbes)
		pvs := r.offer(links{"first": first.Path(), "second": second.Path()})
		r.Stop()
		slot := func() string { return r.sh("readlink -e %s/device/device", r.sys(first.Path())) }
		before := slot()
		if g.Reboot(t, second, first); slot() == before {
			t.Fatalf("the disk is still at %s", before)
		}
		r.Start()
		r.waitReady()
		r.afterReads(2, first.Path(), second.Path())
		for _, pv := range pvs {
			pv.WaitOffered()
			pv.WaitHealth("Healthy")
		}
		r.wantRecords()
	})
}
