package e2e_test

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

var burningIn = lab.With("firstCheck: BurnIn")

func TestOnlyABlankAndSoundDiskEarnsItsPlace(t *testing.T) {
	n := newNode(t, burningIn)
	good, bad, used := n.FaultyDisk("good"), n.FaultyDisk("bad"), n.Disk("used", tooLargeToSample)
	bad.DropWrites(4*disk.MiB, 4096)
	hideData(used)
	n.Start()

	pv := n.WaitOffered("good")
	pv.WaitEvent("by BurnIn+Write")
	wantEqual(t, "the bytes written to the sound disk", good.Traffic().Written, 2*good.Size())
	// It is burnt in once, and not for each tenant.
	pv.Bind().Release()
	pv.WaitRecycled()
	wantEqual(t, "the bytes written after a tenancy", good.Traffic().Written, 3*good.Size())

	failed := n.WaitTainted("bad", "DiskFailed")
	failed.WaitStatus("failed its burn-in")
	held := n.WaitPV("used")
	held.WaitStatus("approve wipe")
	wantEqual(t, "the data left", used.Canaries(), 512)

	n.Restart()
	held.Approve(lab.Wipe)
	held.WaitEvent("by BurnIn+")
	held.WaitOffered()
	wantEqual(t, "the health of the bad disk", failed.Health(), "Failed")
}

func TestBurnInOutlastsAPauseAndACrash(t *testing.T) {
	n := newNode(t, burningIn)
	d := n.FaultyDisk("a")
	d.Slow(100 * time.Millisecond)
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	n.Until("the pattern is begun", func() bool { return d.Traffic().Written > 0 })
	pv.Wait("shows its progress", func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations["diskwarden.io/progress"], `"total":167772160`)
	})
	n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"a test"}}}`)
	pv.WaitStatus("approvals wait")
	written := d.Traffic().Written
	n.Kill()
	d.Heal()
	n.Start()
	n.Holds(time.Second, "nothing is written", func() bool { return d.Traffic().Written == written })
	n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":null}}}`)
	pv.WaitOffered()
	pv.WaitEvent("by BurnIn+Write")
}

func TestDiskIsBurntInBeforeItIsPrepared(t *testing.T) {
	proc.Need(t, "fdisk", "sfdisk")
	n := newNode(t, burningIn, lab.With("prepare: {partitions: 2}"))
	d := n.FaultyDisk("a")
	n.Start()
	n.Until("both partitions are offered", func() bool { return len(n.Offered()) == 2 })
	if written := d.Traffic().Written; written < 2*d.Size() || written >= 3*d.Size() {
		t.Errorf("%d bytes were written to a disk of %d, want one burn-in", written, d.Size())
	}
}

func TestBurnInSparesWhatIsWrittenBehindItsRead(t *testing.T) {
	n := newNode(t, burningIn)
	d := n.FaultyDisk("a")
	d.Slow(200 * time.Millisecond)
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	n.WaitLog("wipe starting")
	sampled := d.Traffic().Read
	n.Until("its start has been read", func() bool { return d.Traffic().Read > sampled+8*disk.MiB })
	d.Plant(0, 4096)
	d.Heal()
	pv.WaitStatus("approve wipe")
	wantEqual(t, "the data left", d.Canaries(), 4096)
}

func TestLostLedgerDoesNotSpareADiskItsBurnIn(t *testing.T) {
	n := newNode(t, burningIn)
	n.FaultyDisk("a").DropWrites(4*disk.MiB, 4096)
	n.Start()
	pv := n.WaitTainted("a", "DiskFailed")
	pv.WaitStatus("failed its burn-in")
	n.Stop()
	scope.Must(t, os.RemoveAll(n.StateDir))
	n.Start()
	pv.WaitStatus("approve wipe")
	pv.Approve(lab.Wipe)
	pv.WaitStatus("failed its burn-in")
}
