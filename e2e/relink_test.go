package e2e_test

import (
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// reflash takes the disk of an entry off its mount point, and changes its identity.
func reflash(n *lab.Node, entry string, d *disk.Disk) {
	n.Unmount(entry)
	d.Pull()
	d.Reidentify()
	d.Plug()
}

func TestRelinkToTheLostVolumeOfAnotherPVIsRefused(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	a, b := n.MountedDisk("a"), n.MountedDisk("b")
	n.Start()
	released, bound := n.WaitOffered("a"), n.WaitOffered("b")
	claim := released.Bind()
	bound.Bind()
	n.WriteSecret("b")
	released.WaitStatus("Bound")
	bound.WaitStatus("Bound")
	n.Stop()
	claim.Release()
	reflash(n, "a", a)
	reflash(n, "b", b)
	b.Mount(n.Path("a"))
	n.Start()
	released.WaitStatus("now leads to")
	released.Approve(lab.Relink)
	released.WaitEvent("looks like the lost one of the PV " + bound.Name)
	wantEqual(t, "the Bound PV's data is there", n.HasSecret("a"), true)
}

func TestAClaimFollowsItsVolumeBackToEarlierIdentifiers(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	d := n.MountedDisk("a")
	n.Start()
	relink := func(pv *lab.PV) {
		d.Mount(n.Path("a"))
		pv.WaitStatus("approve relink")
		pv.Approve(lab.Relink)
		pv.WaitStatus("nothing to do")
	}
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	pv.WaitStatus("Bound")
	reflash(n, "a", d)
	relink(pv)
	claim.Release()
	pv = pv.WaitRecycled()
	pv.Bind()
	n.WriteSecret("a")
	pv.WaitStatus("Bound")

	reflash(n, "a", d)
	d.Mount(n.Path("b"))
	n.WaitLog("may be the volume of the PV " + pv.Name)
	wantEqual(t, "the number of PVs", len(n.PVs()), 1)
	n.Unmount("b")
	relink(pv)
	wantEqual(t, "the second claim's data is there", n.HasSecret("a"), true)
}
