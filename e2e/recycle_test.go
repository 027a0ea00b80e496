package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// wipeRecord is the part of the public format that these tests read.
type wipeRecord struct {
	PV, PVUID, Claim, ClaimUID, Approval, Level, Verify string
	BytesVerified                                       int64
	Began, Finished                                     time.Time
}

func wipeRecords(t *testing.T, n *lab.Node) (records []wipeRecord) {
	t.Helper()
	scope.Must(t, json.Unmarshal([]byte(proc.Run(t, lab.AgentBinary(t), "records", "--state-dir", n.StateDir)), &records))
	return records
}

func TestReleasedDeviceIsWipedWithProofAndOfferedAgain(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	wantEqual(t, "the finalizer's presence", slices.Contains(pv.Get().Finalizers, finalizer), true)
	claim.Release()
	wantEqual(t, "the successor's name", pv.WaitRecycled().Name, pv.Name)
	wantClean(t, d)

	pv.WaitEvent("Normal VolumeWiped")
	n.WaitLog(`"msg":"wipe record"`)
	records := wipeRecords(t, n)
	wantEqual(t, "the number of wipe records", len(records), 1)
	got := records[0]
	if got.Began.IsZero() || got.Finished.Before(got.Began) {
		t.Errorf("the wipe ran from %s to %s", got.Began, got.Finished)
	}
	wantEqual(t, "the record", got, wipeRecord{
		PV: pv.Name, PVUID: string(pv.UID), Claim: claim.Namespace + "/" + claim.Name, ClaimUID: string(claim.UID),
		Approval: "Released", Level: "Clear", Verify: "Full", BytesVerified: d.Size(), Began: got.Began, Finished: got.Finished,
	})
}

func TestReleasedDirectoryIsEmptiedAndNothingElse(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	root, outside := n.Tmpfs("a"), filepath.Join(n.Scratch, "precious")
	scope.Must(t, os.WriteFile(outside, []byte("keep"), 0o600))
	before, err := os.Stat(root)
	scope.Must(t, err)
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	n.WriteSecret("a")
	scope.Must(t, os.Symlink(n.Scratch, filepath.Join(root, "link")))
	scope.Must(t, syscall.Mkfifo(filepath.Join(root, ".fifo"), 0))
	scope.Must(t, os.Chmod(root, 0o500))
	claim.Release()
	pv.WaitRecycled()

	left, err := os.ReadDir(root)
	scope.Must(t, err)
	wantEqual(t, "the number of names left", len(left), 0)
	after, err := os.Stat(root)
	scope.Must(t, err)
	wantEqual(t, "the root's mode", after.Mode(), before.Mode())
	_, err = os.Stat(outside)
	scope.Must(t, err)
}

func TestWipeThatDoesNotVerifyKeepsThePV(t *testing.T) {
	for name, fault := range map[string]disk.Fault{
		"the disk drops a write": {DropWrites: disk.Range{Offset: 20*disk.MiB + 4096, Length: 4096}},
		"a write fails":          {FailWrites: disk.Range{Offset: 20 * disk.MiB, Length: 4096}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			d := n.FaultyDisk("a")
			pv, claim := tenant(n, d.Disk)
			d.Set(fault)
			claim.Release()
			pv.WaitEvent("Warning VolumeFailedDelete")
			pv.WaitStatus("The wipe failed")
			n.Holds(lab.Settle, "the PV is kept", func() bool { return pv.Exists() && len(n.Offered()) == 0 })
			if failures, _ := n.Metric("local_volume_provisioner_persistentvolume_delete_failed_total"); failures == 0 {
				t.Error("no failure was counted")
			}
			d.Heal()
			pv.WaitGone()
			wantClean(t, d.Disk)
		})
	}
}

func TestWipeResumesAfterKill(t *testing.T) {
	n := newNode(t)
	n.Configure("wiping", "bandwidth: 8Mi")
	d := n.FaultyDisk("a", disk.Size(160*disk.MiB))
	pv, claim := tenant(n, d.Disk)
	claim.Release()
	pv.Wait("shows progress", func(pv *corev1.PersistentVolume) bool { return pv.Annotations["diskwarden.io/progress"] != "" })
	n.Until("the ledger has a checkpoint", func() bool {
		record, _ := os.ReadFile(onlyRecord(t, n))
		return strings.Contains(string(record), `"offset"`)
	})
	n.Kill()
	written := d.Traffic().Written
	n.Configure("wiping", "")
	n.Start()
	pv.WaitRecycled()
	wantClean(t, d.Disk)
	if again := d.Traffic().Written - written; again >= d.Size() {
		t.Errorf("the second attempt wrote %d bytes of %d, so it started over", again, d.Size())
	}
}

func TestCustomCleanerIsVerified(t *testing.T) {
	for name, c := range map[string]struct{ script, event string }{
		"honest": {`dd if=/dev/zero of="$LOCAL_PV_BLKDEVICE" bs=1M count=32 conv=fsync`, "VolumeWiped"},
		"lying":  {"true", "CleanerLeftData"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			trace := filepath.Join(n.Scratch, "ran")
			script := fmt.Sprintf(`printf %%s "$LOCAL_PV_BLKDEVICE" >%s; %s`, trace, c.script)
			n.Configure("storageClassMap", n.ConfigEntry(fmt.Sprintf("blockCleanerCommand: [sh, -c, %q]", script)))
			d := n.Disk("a")
			pv, claim := tenant(n, d)
			claim.Release()
			pv.WaitRecycled()
			wantClean(t, d)
			pv.WaitEvent(c.event)
			given, err := os.ReadFile(trace)
			scope.Must(t, err)
			wantEqual(t, "LOCAL_PV_BLKDEVICE", string(given), n.Path("a"))
		})
	}
}

func TestFailingCleanerKeepsThePVAndSaysWhy(t *testing.T) {
	n := newNode(t, lab.With(`blockCleanerCommand: [sh, -c, "echo out of fuel; exit 3"]`))
	pv, claim := tenant(n, n.Disk("a"))
	claim.Release()
	pv.WaitStatus("out of fuel")
	wantEqual(t, "the number of offers", len(n.Offered()), 0)
}

// Kubelet hands a Block volume to a pod through a loop device, which an
// exclusive open does not notice.
func TestDeviceStillMappedIntoAPodIsNotWiped(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	unmap := d.MapAt(filepath.Join(n.Scratch, "plugins/kubernetes.io~local-volume/volumeDevices", pv.Name, "pod-1"))
	claim.Release()
	pv.WaitStatus("into pod pod-1")
	keepsData(n, pv, d)
	unmap()
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestDirectoryStillMountedInAPodIsNotWiped(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	root := n.Tmpfs("a")
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	n.WriteSecret("a")
	inPod := sandbox.Bind(t, root, filepath.Join(n.Scratch, "kubelet/pods/pod-1/volumes/kubernetes.io~local-volume", pv.Name))
	claim.Release()
	pv.WaitStatus("for pod pod-1")
	n.Holds(lab.Settle, "the file stays", func() bool { return n.HasSecret("a") })
	sandbox.Unmount(t, inPod)
	pv.WaitRecycled()
	wantEqual(t, "the secret's presence", n.HasSecret("a"), false)
}

func TestReleasedVolumeOnSwappedDiskIsNotWiped(t *testing.T) {
	n := newNode(t)
	d, stranger := n.Disk("a"), disk.New(t)
	stranger.Fill()
	pv, claim := tenant(n, d)
	n.Link("a", stranger)
	claim.Release()
	pv.WaitStatus("has closed that link")
	n.Holds(lab.Settle, "neither disk is written", func() bool { return pv.Exists() && intact(d) && intact(stranger) })
	n.Link("a", d)
	pv.WaitRecycled()
	wantClean(t, d)
	wantEqual(t, "the stranger's data being intact", intact(stranger), true)
}

func TestRetainedVolumeWaitsForTheRightApproval(t *testing.T) {
	n := newNode(t, lab.Retain)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	claim.Release()
	pv.WaitStatus("its data is kept")
	pv.Annotate(string(lab.Wipe), "yes")
	pv.WaitEvent("ApprovalRefused")
	pv.Wait("has lost the approval", lacks(string(lab.Wipe)))
	keepsData(n, pv, d)
	pv.Approve(lab.Wipe)
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestDeletedRetainedPVReturnsHeld(t *testing.T) {
	n := newNode(t, lab.Retain)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	claim.Release()
	pv.WaitStatus("its data is kept")
	pv.Delete()
	pv.WaitGone()
	keepsData(n, n.WaitTainted("a", "HoldsData"), d)
}

func TestBoundVolumeIsNeverTouched(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	for _, approval := range []lab.Approval{lab.Wipe, lab.Retire, lab.Removal, lab.Reuse} {
		pv.Approve(approval)
		pv.Wait("has lost "+string(approval), lacks(string(approval)))
	}
	pv.WaitEvent("a Bound volume is never touched")
	pv.Delete()
	keepsData(n, pv, d)
	wantEqual(t, "the claim being bound", claim.Bound(), true)

	// The PV is Terminating, and is still owed its wipe.
	claim.Release()
	pv.WaitRecycled()
	wantClean(t, d)
}

// hide leaves data where no sample of the device looks.
func hide(d *disk.Disk) { d.Plant(d.Size()/3&^4095, 512) }

func TestVolumeUsedWhileTheAgentWasDownIsHeld(t *testing.T) {
	for name, reopen := range map[string]func(*lab.PV){
		"claimRef cleared":    (*lab.PV).ClearClaimRef,
		"PV deleted by force": (*lab.PV).ForceDelete,
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			d := n.Disk("a", disk.Size(4*disk.GiB))
			n.Start()
			pv := n.WaitOffered("a")
			// The phase's timestamp counts whole seconds.
			n.Holds(1100*time.Millisecond, "it is offered", pv.Offered)
			n.Stop()
			claim := pv.Bind()
			hide(d)
			claim.Release()
			pv.WaitPhase(corev1.VolumeReleased)
			reopen(pv)
			n.Start()
			held := n.WaitTainted("a", "HoldsData")
			n.Holds(lab.Settle, "it stays held", func() bool { return !held.Offered() })
		})
	}
}

func TestExistingData(t *testing.T) {
	start := func(t *testing.T, choice string) (*lab.Node, *disk.Disk) {
		n := newNode(t, lab.With("existingData: "+choice))
		d := n.Disk("a")
		d.Fill()
		n.Start()
		return n, d
	}
	t.Run("Hold", func(t *testing.T) {
		n, d := start(t, "Hold")
		pv := n.WaitTainted("a", "HoldsData")
		keepsData(n, pv, d)
		pv.Approve(lab.Wipe)
		n.WaitOffered("a")
		wantClean(t, d)
	})
	t.Run("Hold, then approve-reuse", func(t *testing.T) {
		n, d := start(t, "Hold")
		pv := n.WaitTainted("a", "HoldsData")
		pv.Approve(lab.Reuse)
		pv.WaitOffered()
		wantEqual(t, "the data being intact", intact(d), true)
	})
	t.Run("Wipe", func(t *testing.T) {
		n, d := start(t, "Wipe")
		n.WaitOffered("a")
		wantClean(t, d)
	})
	t.Run("Publish does not reach a tenant's data", func(t *testing.T) {
		n, d := start(t, "Publish")
		pv := n.WaitOffered("a")
		wantEqual(t, "the data being intact", intact(d), true)
		pv.SetPolicy(corev1.PersistentVolumeReclaimRetain)
		pv.Bind().Release()
		pv.WaitStatus("its data is kept")
		pv.Delete()
		n.WaitTainted("a", "HoldsData")
	})
}

func TestSignaturesWipeIsRecordedAsSuchAndNeverRetiresADisk(t *testing.T) {
	n := newNode(t, lab.With("wipe: {method: Signatures}"))
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	claim.Release()
	pv = pv.WaitRecycled()
	if d.Canaries() == 0 {
		t.Fatal("Signatures erased the whole device")
	}
	wantEqual(t, "the PV tells of the residue", strings.Contains(pv.Get().Annotations["diskwarden.io/lineage"], `"residue":true`), true)
	pv.Approve(lab.Retire)
	pv.WaitGone()
	wantClean(t, d)
	var levels []string
	for _, record := range wipeRecords(t, n) {
		levels = append(levels, record.Level)
	}
	wantEqual(t, "the levels", strings.Join(levels, " "), "Signatures Clear")
}

func TestFreeSpaceOfASharedFilesystemIsOverwrittenWhenItsLastVolumeRetires(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	d := disk.New(t)
	base := d.Mount(filepath.Join(n.Scratch, "base"))
	for _, entry := range []string{"a", "b"} {
		sandbox.Bind(t, filepath.Join(base, entry), n.Path(entry))
	}
	n.Start()
	a, b := n.WaitOffered("a"), n.WaitOffered("b")
	claim := a.Bind()
	n.WriteSecret("a")
	scope.Must(t, os.WriteFile(filepath.Join(n.Path("a"), "table"), []byte(strings.Repeat(disk.Canary, 1<<16)), 0o600))
	syscall.Sync()
	claim.Release()
	a = a.WaitRecycled()
	for _, pv := range []*lab.PV{a, b} {
		if d.Canaries() == 0 {
			t.Fatal("the unlinked data is gone too early")
		}
		pv.Approve(lab.Retire)
		pv.WaitGone()
	}
	a.WaitEvent("FreeSpaceSkipped")
	wantClean(t, d)
	var levels []string
	for _, record := range wipeRecords(t, n) {
		levels = append(levels, record.Level)
	}
	wantEqual(t, "the levels", strings.Join(levels, " "), "Unlinked Unlinked FreeSpaceOverwritten")
}

func TestWipesKeepToTheParallelLimit(t *testing.T) {
	n := newNode(t)
	n.Configure("wiping", "parallel: 1")
	first, second := n.FaultyDisk("a"), n.Disk("b")
	pv, claim := tenant(n, first.Disk)
	other := n.WaitOffered("b")
	otherClaim := other.Bind()
	second.Fill()
	halfway := stallWipe(n, first)
	claim.Release()
	halfway()
	otherClaim.Release()
	other.WaitStatus("wiping.parallel is 1")
	wantEqual(t, "the waiting volume being intact", intact(second), true)
	first.Heal()
	pv.WaitRecycled()
	other.WaitRecycled()
	wantClean(t, second)
}
