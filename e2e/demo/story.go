package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func (d *demo) withDisks() {
	n := lab.NewNode(d.t)
	d.node = n
	recycled, retired := n.Disk("a"), n.Disk("b", disk.Size(48*disk.MiB))
	entries := []string{"a", "b"}
	var failing *disk.Faulty
	noFaults := disk.FaultyAvailable()
	if noFaults == nil {
		failing = n.FaultyDisk("c", disk.Size(64*disk.MiB))
		entries = append(entries, "c")
	}

	d.step("Loop disks are linked into the discovery directory, and the agent publishes them.")
	pvs := d.publish(entries)

	d.recycle(pvs[0], recycled.Fill, recycled.Canaries)

	d.step("Disk b is due for replacement. Retiring it wipes it, verifies that, and says what to pull.")
	d.kubectl("diskwarden", "retire", pvs[1].Name, "--yes")

	if failing != nil {
		d.step("Disk c starts to return I/O errors. The agent taints its PV, so that no claim can bind it.")
		failing.Fail()
		pvs[2].WaitEvent("DiskFailed")
		d.list("--attention")
		d.kubectl("diskwarden", "describe", pvs[2].Name)
	}

	d.step("Disk b is pulled, and a larger one takes its place.")
	retired.Pull()
	n.Disk("b", disk.Size(96*disk.MiB))
	n.WaitOffered("b")
	n.Until("the old disk is no longer listed", func() bool { return n.Object().Annotations["diskwarden.io/retired"] == "" })
	d.list()

	d.replaceUnderDatabase()

	if noFaults != nil {
		fmt.Printf("\nLeft out: a disk that fails (%v).\n", noFaults)
	}
}

// replaceUnderDatabase has a node of its own, whose class leaves binding to the scheduler.
func (d *demo) replaceUnderDatabase() {
	d.step("On a second node, a StatefulSet runs three replicas under a disruption budget. A stand-in plays the kubelet.")
	n := lab.NewNode(d.t, lab.WaitForFirstConsumer)
	disks := map[string]*disk.Disk{}
	for _, entry := range []string{"w", "x", "y", "z"} {
		disks[entry] = n.Disk(entry, disk.Size(16*disk.MiB))
	}
	n.Start()
	n.RunPods()
	db := n.Database()
	old := db.WaitSettled()[1]
	disks[old.Entry].Fill()
	n.Until("the fourth disk is a spare", func() bool { return len(n.Offered()) == 1 })
	d.list("--node", n.Name)

	d.step("One command moves db-1 to the spare. It erases nothing, since a Ready pod may not have caught up.")
	d.kubectl("diskwarden", "replace", old.Name, "--yes")
	if left := disks[old.Entry].Canaries(); left != disks[old.Entry].Size() {
		d.t.Fatalf("the move has left only %d bytes of the replica's data", left)
	}

	d.step("Once the database has rebuilt the replica, the old disk is retired, and may be pulled.")
	d.kubectl("diskwarden", "retire", old.Name, "--yes")
	if left := disks[old.Entry].Canaries(); left > 0 {
		d.t.Fatalf("the old disk still holds %d bytes of the replica's data", left)
	}

	d.copyReplica(n, db, disks)

	d.step("Each disk that has left service has a record, which outlives its node.")
	n.Until("the record is delivered", func() bool {
		waiting, _ := n.Metric("diskwarden_undelivered_records")
		return waiting == 0
	})
	d.kubectl("diskwarden", "records")
}

// copyReplica plugs in a new spare, since the last one is taken.
func (d *demo) copyReplica(n *lab.Node, db *lab.Database, disks map[string]*disk.Disk) {
	d.step("A database that could not rebuild a replica needs its data. With --copy, db-2 takes that along to a new spare.")
	source, spare := db.WaitSettled()[2], n.Disk("v", disk.Size(16*disk.MiB))
	disks[source.Entry].Fill()
	n.WaitOffered("v")
	d.kubectl("diskwarden", "replace", source.Name, "--copy", "--yes")
	copied, kept := spare.Canaries(), disks[source.Entry].Canaries()
	if copied != spare.Size() || kept != copied {
		d.t.Fatalf("the spare holds %d bytes of the replica's data, and the old disk %d", copied, kept)
	}
	d.say("The demo's own check finds all %d bytes of the replica's data on both disks.", copied)
}

// withMounts is what a user namespace allows. why says what is wrong with disks.
func (d *demo) withMounts(why error) {
	n := lab.NewNode(d.t, lab.Filesystem)
	d.node = n
	n.Tmpfs("a")
	n.Tmpfs("b")

	d.step("Two tmpfs filesystems are mounted in the discovery directory, and the agent publishes them.")
	pvs := d.publish([]string{"a", "b"})

	d.recycle(pvs[0], func() { n.WriteSecret("a") }, func() int64 {
		if n.HasSecret("a") {
			return int64(len(disk.Canary))
		}
		return 0
	})

	d.step("Volume b is unmounted. That does not prove it gone, so its PV is tainted, and stays.")
	n.Unmount("b")
	pvs[1].WaitEvent("Unreachable")
	d.list("--attention")
	d.kubectl("diskwarden", "describe", pvs[1].Name)

	fmt.Printf("\nLeft out, because %v: the wipe of a block device, a disk that fails, and one that is replaced.\n", why)
	fmt.Println(`To see them: sudo env "PATH=$PATH" make demo`)
}

func (d *demo) publish(entries []string) (pvs []*lab.PV) {
	d.node.Start()
	for _, entry := range entries {
		pv := d.node.WaitOffered(entry)
		pv.WaitPhase(corev1.VolumeAvailable)
		d.say("%s is %s", entry, pv.Name)
		pvs = append(pvs, pv)
	}
	d.list()
	return pvs
}

// recycle takes a volume through one tenancy. left counts the tenant's bytes.
func (d *demo) recycle(pv *lab.PV, write func(), left func() int64) {
	d.step("A tenant claims " + pv.Entry + " and writes to it.")
	claim := pv.Bind(lab.Named("tenant"))
	write()
	d.say("The volume holds %d bytes of the tenant's data.", left())
	d.list()

	// Released lasts only an instant here, so the agent hears of it a little late.
	d.step("The tenant deletes the claim, which releases the PV.")
	d.node.Proxy.Lag(time.Hour)
	claim.Release()
	d.node.Until("the PV is released", func() bool {
		return !slices.ContainsFunc(d.node.PVs(), func(now corev1.PersistentVolume) bool { return now.Status.Phase == corev1.VolumeBound })
	})
	d.kubectl("get", "pv", pv.Name)
	d.node.Proxy.Lag(0)

	d.step("The agent wipes the volume, proves it clean, and only then publishes it anew.")
	pv.WaitRecycled().WaitPhase(corev1.VolumeAvailable)
	d.say("%s", pv.WaitEvent("VolumeWiped").Message)
	count := left()
	if count > 0 {
		d.t.Fatalf("the volume is offered with %d bytes of the tenant's data", count)
	}
	d.say("The demo's own check finds %d bytes of the tenant's data.", count)
}
