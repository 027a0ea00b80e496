package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// The released agent puts a volume into each state, and is stopped in the
// middle of a wipe. Today's agent must keep every PV and all data that is owed
// to someone, and take each volume on from where it was.
func TestUpgradeFromEachRelease(t *testing.T) {
	for name, release := range map[string]lab.Release{"format 1": lab.Format1, "format 2": lab.Format2} {
		t.Run(name, func(t *testing.T) { upgradeFrom(t, release) })
	}
}

func upgradeFrom(t *testing.T, release lab.Release) {
	n := newNode(t)
	n.Binary = release.Agent(t)
	disks, before, claims := map[string]*disk.Disk{}, map[string]*lab.PV{}, map[string]*lab.Claim{}
	for _, entry := range []string{"offered", "bound", "deleted", "retained", "held", "accepted", "cordoned", "in-use", "missing", "retired", "released"} {
		disks[entry] = n.Disk(entry, disk.Size(4*disk.MiB))
	}
	failed := n.FaultyDisk("failed", disk.Size(4*disk.MiB))
	disks["failed"], disks["wiping"] = failed.Disk, n.FaultyDisk("wiping", disk.Size(256*disk.MiB)).Disk
	disks["sampled"] = n.Disk("sampled", tooLargeToSample)
	hideData(disks["sampled"])
	disks["held"].Fill()
	disks["accepted"].Fill()
	n.Configure("health", "interval: 1s\nabsenceGrace: 1h\nretireAfter: 0s\n")
	n.Configure("wiping", "bandwidth: 2Mi\n")
	n.Start()
	for entry := range disks {
		if entry == "held" || entry == "accepted" {
			before[entry] = n.WaitTainted(entry, "HoldsData")
		} else {
			before[entry] = n.WaitOffered(entry)
		}
	}
	before["retained"].SetPolicy(corev1.PersistentVolumeReclaimRetain)
	for _, entry := range []string{"bound", "deleted", "retained", "released", "wiping"} {
		claims[entry] = before[entry].Bind()
		disks[entry].Fill()
		before[entry].WaitStatus("Bound")
	}
	before["deleted"].Delete()
	claims["retained"].Release()
	before["accepted"].Approve(lab.Reuse)
	before["cordoned"].Annotate("diskwarden.io/cordon", "true")
	before["retired"].Approve(lab.Retire)
	unmap := disks["in-use"].MapAt(filepath.Join(t.TempDir(), "mapped"))
	disks["missing"].Pull()
	failed.Fail()
	taints := map[string]string{"held": "HoldsData", "cordoned": "Cordoned", "in-use": "InUse", "missing": "DiskMissing", "failed": "DiskFailed"}
	for entry, taint := range taints {
		before[entry].WaitTaint(taint)
	}
	disks["in-use"].Fill()
	before["accepted"].WaitOffered()
	before["retained"].WaitStatus("Retain")
	before["retired"].WaitGone()
	claims["wiping"].Release()
	n.Until("the wipe has a checkpoint", func() bool { return hasCheckpoint(t, n) })

	n.Stop()
	if left := disks["wiping"].Canaries(); left == 0 || intact(disks["wiping"]) {
		t.Fatalf("the wipe is not under way: %d bytes are left", left)
	}
	claims["released"].Release()
	n.Configure("wiping", "bandwidth: 0\n")
	n.Binary = ""
	n.Start()

	before["wiping"].WaitEvent("WipeResumed")
	recycled := func(entries ...string) {
		for _, entry := range entries {
			n.WaitOffered(entry)
			wantClean(t, disks[entry])
		}
	}
	recycled("wiping", "released", "offered")
	n.WaitTainted("sampled", "HoldsData")
	// What was only sampled has to be read, and that waits for the other taint to end.
	taints["cordoned"] = "HoldsData"
	n.Holds(lab.Settle, "every other volume is as it was", func() bool {
		for entry, taint := range taints {
			wantEqual(t, "the taint of "+entry, before[entry].Taint(), taint)
		}
		for _, entry := range []string{"bound", "deleted", "retained", "held", "accepted", "in-use"} {
			wantEqual(t, "the survival of "+entry, before[entry].Exists() && intact(disks[entry]), true)
		}
		return before["offered"].Exists() && n.Find("retired") == nil &&
			slices.Equal(n.Offered(), []string{"accepted", "offered", "released", "wiping"})
	})
	wantEqual(t, "the Node's listing of the retired volume",
		strings.Contains(n.Object().Annotations["diskwarden.io/retired"], string(before["retired"].UID)), true)

	claims["bound"].Release()
	claims["deleted"].Release()
	before["cordoned"].Unannotate("diskwarden.io/cordon")
	disks["missing"].Plug()
	unmap()
	before["in-use"].WaitTaint("HoldsData")
	for _, entry := range []string{"retained", "held", "in-use", "sampled"} {
		before[entry].Approve(lab.Wipe)
	}
	recycled("bound", "deleted", "cordoned", "missing", "retained", "held", "in-use", "sampled")
}

func TestUpgradeKeepsWhatIsDisputedDelayedOrRescued(t *testing.T) {
	n := newNode(t, lab.With("wipe: {delay: 1h}"))
	n.Binary = lab.Format2.Agent(t)
	disks, pvs := map[string]*disk.Disk{}, map[string]*lab.PV{}
	for _, entry := range []string{"disputed", "delayed", "rescued"} {
		disks[entry] = n.Disk(entry, disk.Size(4*disk.MiB))
	}
	disks["disputed"].Fill()
	n.Start()
	for _, entry := range []string{"delayed", "rescued"} {
		pvs[entry] = n.WaitOffered(entry)
		claim := pvs[entry].Bind(lab.Named(entry))
		disks[entry].Fill()
		pvs[entry].WaitStatus("Bound")
		claim.Release()
		pvs[entry].WaitStatus("wipe.delay")
	}
	pvs["rescued"].Patch(`{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`)
	pvs["rescued"].WaitStatus("Reserved with its data")
	pvs["disputed"] = n.WaitTainted("disputed", "HoldsData")
	pvs["disputed"].Patch(`{"spec":{"claimRef":{"namespace":"db","name":"data","uid":"` + string(olderUID) + `"}}}`)
	pvs["disputed"].WaitStatus("its release does not start a wipe")

	n.Stop()
	n.Binary = ""
	n.Start()
	for entry, status := range map[string]string{"disputed": "tells another history", "delayed": "kubectl diskwarden approve wipe", "rescued": "Reserved with its data"} {
		pvs[entry].WaitStatus(status)
		keepsData(n, pvs[entry], disks[entry])
	}
	wantEqual(t, "the delayed release's state", pvs["delayed"].Get().Annotations["diskwarden.io/wipe-at"] != "", true)
	claim := pvs["rescued"].Bind(lab.Named("rescued"))
	pvs["rescued"].WaitStatus("Bound; nothing to do")
	claim.Release()
	pvs["rescued"].WaitStatus("wipe.delay")
	for entry, pv := range pvs {
		pv.Approve(lab.Wipe)
		pv.WaitRecycled()
		wantClean(t, disks[entry])
	}
}

func TestUpgradeKeepsThePathOfAMountedVolumeUntilItsWipe(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Binary = lab.Format2.Agent(t)
	n.MountedDisk("a")
	n.MountedDisk("spare")
	n.Start()
	pv, claim := mountedTenant(t, n, "a")
	spare := n.WaitOffered("spare")
	n.Stop()
	n.Binary = ""
	n.Start()
	n.Holds(lab.Settle, "both PVs stay as they are", func() bool { return spare.Offered() && pv.Exists() && podReads(pv) == disk.Canary })
	claim.Release()
	wantEqual(t, "the new PV's directory", filepath.Dir(pv.WaitRecycled().Path), pv.Path)

	n.Stop()
	n.Binary = lab.Format2.Agent(t)
	n.Start()
	wantEqual(t, "the failure of a rollback", n.WaitExit() != 0 && strings.Contains(n.Logs(), "format 3"), true)
}

// stacked is a loop device on a disk, which is a layer that the agent does not know.
type stacked struct{ *testdisk.Loop }

func (s stacked) Path() string { return s.Name() }

func TestUpgradeHoldsADeviceThatWasDiscardedThroughAStack(t *testing.T) {
	n := newNode(t, lab.With("wipe: {method: Discard}"))
	n.Binary = lab.Format1.Agent(t)
	below := disk.New(t, disk.Size(4*disk.MiB))
	below.Fill()
	loop, err := testdisk.NewLoop(below.Path(), 512)
	scope.Must(t, err)
	t.Cleanup(loop.Release)
	n.Link("a", stacked{loop})
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	pv.Approve(lab.Wipe)
	pv.WaitOffered()

	n.Stop()
	n.Binary = ""
	n.Start()
	pv.WaitStatus("an earlier release's wipe may have left the data")
	wantEqual(t, "the taint", pv.Taint(), "HoldsData")
	pv.Approve(lab.Wipe)
	pv.WaitStatus("copies may remain")
	pv.WaitOffered()
}

// hasCheckpoint reports whether the ledger holds the progress of any wipe.
func hasCheckpoint(t *testing.T, n *lab.Node) bool {
	records, err := filepath.Glob(filepath.Join(n.StateDir, "volumes", "*.json"))
	scope.Must(t, err)
	return slices.ContainsFunc(records, func(record string) bool {
		text, _ := os.ReadFile(record) // it may have gone since
		return strings.Contains(string(text), `"offset"`)
	})
}
