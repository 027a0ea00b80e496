//go:build vm

package vm_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// waitBroken waits for all that an alert and self-healing go by.
func waitBroken(pv *lab.PV) {
	pv.Wait("is seen to have failed, and asks for a new disk", func(pv *corev1.PersistentVolume) bool {
		return pv.Labels["diskwarden.io/health"] == "Failed" && pv.Labels["diskwarden.io/attention"] == "ReplaceDisk" &&
			pv.Annotations["diskwarden.io/failure"] == "Observed"
	})
}

func TestDeadNVMeController(t *testing.T) {
	t.Parallel()
	bound, warned, sound := small(guest.NVMe("BOUND")), small(guest.NVMe("WARNED")), small(guest.NVMe("SOUND"))
	mounted, encrypted := small(guest.NVMe("MOUNTED")), guest.NVMe("ENCRYPTED")
	g := bootWith(t, bound, warned, sound, mounted, encrypted)

	t.Run("below a device", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"absenceGrace: 1s\nquietPeriod: 2s\n")
		pvs := r.offer(links{"bound": bound.Path(), "warned": warned.Path(), "sound": sound.Path()})
		claim := r.moveIn(pvs["bound"])
		planted := bound.Canaries(t)
		g.CriticalWarning(t, warned, guest.ReliabilityDegraded)
		waitFailed(pvs["warned"], "0x04")

		left := g.KillController(t, warned)
		waitBroken(pvs["warned"])
		// No probe sees the second one die.
		r.Stop()
		g.KillController(t, bound)
		r.Start()
		waitBroken(pvs["bound"])
		claim.WaitEvent("kubectl diskwarden replace")
		t.Logf("Linux %s leaves %s, and the PV says: %s", r.sh("uname -r"), left, pvs["bound"].Status())

		claim.Release()
		pvs["bound"].WaitStatus("cannot be wiped")
		r.afterReads(3, sound.Path())
		waitBroken(pvs["bound"])
		waitBroken(pvs["warned"])
		pvs["warned"].WaitTaint("DiskFailed")
		pvs["sound"].WaitOffered()
		wantCanaries(t, bound, planted)

		g.Unplug(t, bound)
		g.Plug(t, bound)
		pvs["bound"].WaitGone()
		wantCanaries(t, bound, 0)
	})

	t.Run("below a mount point", func(t *testing.T) {
		r := newRig(t, g, quickProbes, lab.Filesystem)
		g.Run(t, fmt.Sprintf("mkfs.ext4 -q %[1]s; mkdir %[2]s; mount %[1]s %[2]s", mounted.Path(), r.Path("a")))
		r.Start()
		pv := r.WaitOffered("a")
		pv.Bind()
		r.Stop()
		g.KillController(t, mounted)
		r.Start()
		waitBroken(pv)
	})

	t.Run("below an encrypted volume", func(t *testing.T) {
		r := preparing(t, g, "{encrypt: true}", []*guest.Disk{encrypted})
		r.Start()
		pv := r.prepared(1)[0]
		claim := r.moveIn(pv)
		g.KillController(t, encrypted)
		waitBroken(pv)
		claim.Release()
		if got := r.departure(pv); got.Outcome != "Wiped" || got.Wipe.Level != "KeyDestroyed" {
			t.Errorf("its record is %+v", got)
		}
	})
}
