package e2e_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
)

const cordon = "diskwarden.io/cordon"

func TestTaintHoldsAgainstEveryBindingPath(t *testing.T) {
	for name, c := range map[string]struct {
		options []lab.Option
		claim   func(*lab.Node, *lab.PV) *lab.Claim
	}{
		"any volume": {claim: func(n *lab.Node, _ *lab.PV) *lab.Claim { return n.Claim() }},
		"by name":    {claim: func(_ *lab.Node, pv *lab.PV) *lab.Claim { return pv.Claim() }},
		"by name, with bind-completed forged": {claim: func(_ *lab.Node, pv *lab.PV) *lab.Claim {
			return pv.Claim(lab.BindCompleted)
		}},
		"the scheduler": {options: []lab.Option{lab.WaitForFirstConsumer}, claim: func(n *lab.Node, _ *lab.PV) *lab.Claim {
			claim := n.Claim()
			claim.Consume()
			return claim
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, c.options...)
			n.Disk("a").Fill()
			n.Start()
			pv := n.WaitTainted("a", "HoldsData")
			pv.WaitPhase(corev1.VolumeAvailable)
			claim := c.claim(n, pv)
			n.Holds(lab.Settle, "the taint holds", func() bool { return !claim.Bound() && pv.Taint() == "HoldsData" })

			// The same path binds once the taint is gone, so it was the taint that held.
			claim.Release()
			pv.Approve(lab.Reuse)
			pv.WaitOffered()
			wantEqual(t, "the bound volume", c.claim(n, pv).WaitBound().UID, pv.UID)
		})
	}
}

func TestPreBindingOutlastsATaint(t *testing.T) {
	n := newNode(t)
	n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	pv.Patch(fmt.Sprintf(`{"spec":{"claimRef":{"namespace":%q,"name":"reserved"}}}`, n.Name))
	pv.Annotate(cordon, "maintenance")
	pv.WaitTaint("Cordoned")
	pv.Unannotate(cordon)
	pv.Wait("is reserved again", func(pv *corev1.PersistentVolume) bool {
		return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Name == "reserved"
	})
}

func TestContentIsCheckedAgainBeforeTheLastTaintLifts(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	pv.Annotate(cordon, "")
	pv.WaitTaint("Cordoned")
	d.Fill()
	pv.Unannotate(cordon)
	pv.WaitTaint("HoldsData")
	keepsData(n, pv, d)
}

func TestVolumeThatTheHostUsedIsHeld(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	mount := d.Mount(filepath.Join(n.Scratch, "host"))
	pv.WaitTaint("InUse")
	pv.WaitStatus(mount)
	pv.Approve(lab.Wipe)
	pv.WaitEvent("ApprovalRefused")
	sandbox.Unmount(t, mount)
	pv.WaitTaint("HoldsData")
}

func TestOverlappingEntriesGetOnePV(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Link("twin", d)
	split := disk.New(t)
	for i, part := range split.Partition(8*disk.MiB, 8*disk.MiB) {
		n.Link(fmt.Sprint("part", i), part)
	}
	n.Start()
	want := []string{"a", "part0", "part1"}
	n.Until("each volume is offered", func() bool { return slices.Equal(n.Offered(), want) })
	n.Link("whole", split)
	n.WaitLog("whole")
	n.Holds(lab.Settle, "no bytes have two PVs", func() bool { return len(n.PVs()) == len(want) })
}

func TestFailedDisk(t *testing.T) {
	t.Run("unbound is tainted, then retired for good", func(t *testing.T) {
		n := newNode(t)
		d := n.FaultyDisk("a")
		n.Start()
		pv := n.WaitOffered("a")
		d.Fail()
		pv.WaitTaint("DiskFailed")
		pv.WaitHealth("Failed")
		pv.Approve(lab.Removal)
		pv.WaitEvent("the disk is still on the node")
		d.Heal()
		pv.Approve(lab.Retire)
		pv.WaitGone()
		n.Until("the Node lists it", func() bool {
			return strings.Contains(n.Object().Annotations["diskwarden.io/retired"], `"safeToPull":true`)
		})
		n.Restart()
		n.WaitReady()
		n.Holds(lab.Settle, "it is not published again", func() bool { return len(n.PVs()) == 0 })
	})

	t.Run("released soon after a hang, it is wiped in full and retired", func(t *testing.T) {
		n := newNode(t, lab.With("wipe: {method: Signatures}"))
		n.Configure("health", lab.FastHealth+"timeout: 2s\n")
		d := n.FaultyDisk("a")
		pv, claim := tenant(n, d.Disk)
		d.Hang()
		pv.WaitHealth("Failed")
		d.Heal()
		claim.Release()
		pv.WaitEvent("Wiped, verified and retired")
		wantClean(t, d.Disk)
	})

	t.Run("bound is only reported", func(t *testing.T) {
		n := newNode(t)
		d := n.FaultyDisk("a")
		pv, claim := tenant(n, d.Disk)
		d.Fail()
		pv.WaitHealth("Failed")
		claim.WaitEvent("Warning DiskFailed")
		keepsData(n, pv, d.Disk)
		wantEqual(t, "the claim being bound", claim.Bound(), true)
	})
}

func TestHungDiskHarmsOnlyItself(t *testing.T) {
	n := newNode(t)
	n.Configure("health", lab.FastHealth+"timeout: 2s\n")
	d, hung := n.Disk("a"), n.FaultyDisk("hung")
	pv, claim := tenant(n, d)
	other := n.WaitOffered("hung")
	hung.Hang()
	other.WaitTaint("DiskFailed")
	claim.Release()
	pv.WaitRecycled()
	wantClean(t, d)
	status, _ := n.Get("/metrics")
	wantEqual(t, "the scrape's status", status, http.StatusOK)
	wantEqual(t, "the number of probes in flight", hung.Traffic().Hanging, 1)

	// The kernel keeps the process until its last read ends.
	n.Signal(syscall.SIGTERM)
	n.WaitLog(`"msg":"stopped`)
	hung.Heal()
	wantEqual(t, "the exit status", n.WaitExit(), 0)
}

func TestAbsence(t *testing.T) {
	t.Run("a lost link is not absence", func(t *testing.T) {
		n := newNode(t, lab.With("removeAbsent: Automatic"))
		d := n.Disk("a")
		n.Start()
		pv := n.WaitOffered("a")
		n.Unlink("a")
		pv.WaitTaint("Unreachable")
		n.Holds(lab.Settle, "the PV stays", pv.Exists)
		n.Link("a", d)
		pv.WaitOffered()
	})

	t.Run("an unmounted filesystem is not absence", func(t *testing.T) {
		n := newNode(t, lab.Filesystem, lab.With("removeAbsent: Automatic"))
		d := n.MountedDisk("a")
		n.Start()
		pv := n.WaitOffered("a")
		n.Unmount("a")
		pv.WaitTaint("Unreachable")
		n.Holds(lab.Settle, "the PV stays", pv.Exists)
		d.Mount(n.Path("a"))
		pv.WaitOffered()
	})

	t.Run("an unused disk's PV goes", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		n.Start()
		pv := n.WaitOffered("a")
		d.Pull()
		pv.WaitGone()
		pv.WaitEvent("DiskMissing")
	})

	t.Run("a used disk's PV waits for approval, and its data returns held", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		d.Pull()
		claim.WaitEvent("Warning DiskMissing")
		claim.Release()
		pv.WaitStatus("approve removal")
		keepsData(n, pv, d)
		pv.Approve(lab.Removal)
		pv.WaitGone()
		d.Plug()
		keepsData(n, n.WaitTainted("a", "HoldsData"), d)
	})

	t.Run("a cloud node is back with fresh disks", func(t *testing.T) {
		n := newNode(t, lab.With("removeAbsent: Automatic"))
		n.Configure("health", "interval: 1s\nabsenceGrace: 1h\n")
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		n.Stop()
		d.Pull()
		n.Disk("a")
		claim.Release()
		n.Start()
		pv.WaitRecycled()
	})
}
