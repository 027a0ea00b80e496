package operator

import (
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestRelinkOfABoundVolumeUnderNewIdentifiers(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem, lab.With("existingData: Wipe", "removeAbsent: Automatic"))
	d := n.MountedDisk("a")
	n.Start()
	pv := settled(n.WaitOffered("a"))
	claim := pv.Bind()
	n.WriteSecret("a")
	waitState(pv, "Bound")
	pv.WaitHealth("Healthy")
	sh := shellFor(t, n, pv)
	sh.refused("approve relink $PV --yes", "already leads to its own volume")

	n.Stop()
	n.Unmount("a")
	d.Pull()
	d.Reidentify()
	d.Plug()
	d.Mount(n.Path("b"))
	n.Start()
	n.WaitLog("may be the volume of the PV " + pv.Name)
	n.Holds(time.Second, "the disk is neither published nor wiped", func() bool { return len(n.PVs()) == 1 && n.HasSecret("b") })

	n.Unmount("b")
	d.Mount(n.Path("a"))
	pv.WaitStatus("approve relink")
	sh.start(sh.describe("$PV").Next[0].Command+" --yes").succeeds("Its claim can read", "nothing to do")
	if pv.Health() != "Healthy" || !claim.Bound() || !n.HasSecret("a") {
		t.Errorf("the relinked PV is %s, or has lost its claim or its data", pv.Health())
	}
	n.Restart()
	claim.Release()
	if pv.WaitRecycled(); n.HasSecret("a") {
		t.Error("the volume is offered with its data")
	}
}
