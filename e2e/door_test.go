package e2e_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// A PV's path leads to its own data or nowhere. e2e/vm shows the same with a real kubelet.

func leadsAnywhere(pv *lab.PV) bool {
	_, err := os.Stat(pv.Path)
	return err == nil
}

// podWrites writes where a pod of the PV would.
func podWrites(pv *lab.PV) error {
	return os.WriteFile(filepath.Join(pv.Path, "table"), []byte(disk.Canary), 0o600)
}

func podReads(pv *lab.PV) string {
	text, _ := os.ReadFile(filepath.Join(pv.Path, "table"))
	return string(text)
}

// mountedTenant gives a mounted entry to a claim of the entry's name, which writes to it.
func mountedTenant(t *testing.T, n *lab.Node, entry string) (*lab.PV, *lab.Claim) {
	t.Helper()
	pv := n.WaitOffered(entry)
	claim := pv.Bind(lab.Named(entry))
	scope.Must(t, podWrites(pv))
	pv.WaitStatus("Bound")
	return pv, claim
}

func TestDoorLeadsNowhereWithoutItsOwnMount(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	a, b := n.MountedDisk("a"), n.MountedDisk("b")
	n.Start()
	first, _ := mountedTenant(t, n, "a")
	second, _ := mountedTenant(t, n, "b")
	n.Kill()
	n.Unmount("a")
	n.Unmount("b")
	wantEqual(t, "a path without its mount leading anywhere", leadsAnywhere(first), false)
	a.Mount(n.Path("b"))
	b.Mount(n.Path("a"))
	wantEqual(t, "a path on another's mount leading anywhere", leadsAnywhere(first) || leadsAnywhere(second), false)

	n.Start()
	first.WaitHealth("Missing")
	n.Holds(lab.Settle, "the agent opens neither door", func() bool { return !leadsAnywhere(first) && !leadsAnywhere(second) })
	n.Unmount("a")
	n.Unmount("b")
	a.Mount(n.Path("a"))
	b.Mount(n.Path("b"))
	first.WaitStatus("Bound; nothing to do")
	wantEqual(t, "the data", podReads(first)+podReads(second), disk.Canary+disk.Canary)
}

func TestDoorOfAnEarlierTenancyLeadsNowhere(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.MountedDisk("a")
	n.Start()
	old, claim := mountedTenant(t, n, "a")
	backup := exported(old)
	claim.Release()
	old.WaitRecycled()
	next, claim := mountedTenant(t, n, "a")
	wantEqual(t, "the old path leading anywhere", leadsAnywhere(old), false)

	n.Stop()
	claim.Release()
	next.ForceDelete()
	next.WaitGone()
	scope.Must(t, os.RemoveAll(filepath.Join(n.StateDir, "volumes")))
	backup.Spec.ClaimRef.UID = ""
	restored := n.CreatePV(backup)
	claim = restored.Bind(lab.Named("a"))
	n.Start()
	restored.WaitStatus("has had a later tenancy")
	claim.Release()
	restored.WaitStatus("Not wiped")
	n.Holds(lab.Settle, "the later tenant's data is kept, and out of reach", func() bool { return podReads(next) == disk.Canary && !leadsAnywhere(restored) })
}

func TestDoorIsNotUsedAgainWhenTheReplyToItsCreateIsLost(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.MountedDisk("a")
	lost := n.Proxy.DropReply(proxy.On(http.MethodPost, pvs).Once())
	n.Start()
	old, claim := mountedTenant(t, n, "a")
	claim.Release()
	old.WaitRecycled()
	wantEqual(t, "the number of lost replies", lost.Hits(), 1)
	wantEqual(t, "the old path leading anywhere", leadsAnywhere(old), false)
}

func TestDataKeepsItsDoorThroughTheLossOfThePVAndTheLedger(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.MountedDisk("a")
	n.Start()
	old, claim := mountedTenant(t, n, "a")
	n.Stop()
	claim.Release()
	old.ForceDelete()
	old.WaitGone()
	scope.Must(t, os.RemoveAll(filepath.Join(n.StateDir, "volumes")))
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	pv.Approve(lab.Reuse)
	pv.WaitOffered()
	wantEqual(t, "the data", podReads(pv), disk.Canary)
}

func TestMountPointThatAPVNamesCannotBeWrittenWithoutItsMount(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	d := n.MountedDisk("a")
	object := upstreamPV(n, "a", n.Name, n.Object().UID)
	object.Spec.VolumeMode = new(corev1.PersistentVolumeFilesystem)
	pv := n.CreatePV(object)
	claim := pv.Bind()
	n.Start()
	pv.WaitStatus("Bound")
	n.Stop()
	n.Unmount("a")
	if err := podWrites(pv); !errors.Is(err, os.ErrPermission) {
		t.Fatalf("a write below the missing mount gave %v", err)
	}

	d.Mount(n.Path("a"))
	scope.Must(t, podWrites(pv))
	n.Start()
	claim.Release()
	pv.WaitRecycled().WaitSettled()
	n.Stop()
	n.Unmount("a")
	scope.Must(t, podWrites(pv))
}

func TestLinkToAnotherTenantsDiskIsClosedUntilThatIsOver(t *testing.T) {
	n := newNode(t)
	a, b := n.Disk("a"), n.Disk("b")
	first, _ := tenant(n, a)
	second := n.WaitOffered("b")
	second.Bind()
	second.WaitStatus("Bound")
	n.Link("a", b)
	n.Link("b", a)
	n.Until("both links lead nowhere", func() bool { return !leadsAnywhere(first) && !leadsAnywhere(second) })
	first.WaitStatus("has closed that link")
	n.Restart()
	n.Holds(lab.Settle, "they stay closed", func() bool { return !leadsAnywhere(first) && !leadsAnywhere(second) })

	n.Link("a", a)
	n.Link("b", b)
	first.WaitStatus("Bound; nothing to do")
	wantEqual(t, "the links and the data", leadsAnywhere(first) && leadsAnywhere(second) && intact(a), true)
}
