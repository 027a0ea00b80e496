package e2e_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

// These tests cover four failures that have been seen in other storage controllers:
//
//   - An admin sets a PV to Retain, re-creates its claim and sets the PV back to Delete, and a race deletes the
//     volume.
//   - A restarted controller reads an old PV from a lagging API server, and deletes the newer PV of the same name.
//   - Deletion hangs for ever on a failed UID precondition.
//   - A controller keeps resizing for ever, because one size is written as 6G and the other as 6Gi.

const keepUID = `{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`

func TestRescueByPolicyFlipKeepsTheData(t *testing.T) {
	t.Run("while the intent is on its way", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		held := n.Proxy.Hold(proxy.WriteTo(pvs).Containing(intent))
		claim.Release()
		held.Wait()
		pv.SetPolicy(corev1.PersistentVolumeReclaimRetain)
		held.Release()
		pv.WaitStatus("its data is kept")
		keepsData(n, pv, d)
	})

	t.Run("flipped back too early", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d, lab.Named("db"))
		pv.SetPolicy(corev1.PersistentVolumeReclaimRetain)
		claim.Release()
		pv.WaitPhase(corev1.VolumeReleased)
		claim = pv.Claim(lab.Named("db"))
		pv.SetPolicy(corev1.PersistentVolumeReclaimDelete)
		pv.WaitStatus("asks for it by name")
		keepsData(n, pv, d)
		pv.Patch(keepUID)
		claim.WaitBound()
		keepsData(n, pv, d)
	})

	for name, c := range map[string]struct {
		rescue func(*lab.PV)
		taint  string
	}{
		"in mid-wipe":                  {rescue: func(pv *lab.PV) { pv.SetPolicy(corev1.PersistentVolumeReclaimRetain) }},
		"claimRef cleared in mid-wipe": {rescue: (*lab.PV).ClearClaimRef, taint: "HoldsData"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			// Its second half is more than the requests that can be in flight.
			d := n.FaultyDisk("a", disk.Size(64*disk.MiB))
			pv, claim := tenant(n, d.Disk)
			halfway := stallWipe(n, d)
			claim.Release()
			halfway()
			c.rescue(pv)
			pv.WaitEvent("part of the data is destroyed")
			d.Heal()
			n.Holds(lab.Settle, "the rest is kept", func() bool { return pv.Taint() == c.taint && !pv.Offered() && d.Canaries() > 0 })
		})
	}
}

func TestLaggingWatchNeverHarmsTheSuccessor(t *testing.T) {
	t.Run("the watch shows a release that was undone", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		n.Proxy.Lag(4 * time.Second)
		n.Proxy.Down()
		claim.Release()
		pv.WaitPhase(corev1.VolumeReleased)
		pv.ClearClaimRef()
		pv.Bind()
		n.Proxy.Up()
		n.Holds(2*lab.Settle, "the new claim's data is kept", func() bool { return pv.Exists() && intact(d) })
	})

	t.Run("a dead agent's delete arrives late", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		late := n.Proxy.Hold(proxy.On(http.MethodDelete, pvs).Once())
		claim.Release()
		late.Wait()
		n.Kill()
		n.Proxy.Lag(2 * time.Second)
		n.Start()
		successor := pv.WaitRecycled()
		successor.Bind()
		d.Fill()
		late.Release()
		n.Holds(lab.Settle, "the successor is unharmed", func() bool { return successor.Get().DeletionTimestamp == nil && intact(d) })
	})
}

func TestDeletionNeverHangsOnAPrecondition(t *testing.T) {
	t.Run("the PV is gone already", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv, claim := tenant(n, d)
		held := n.Proxy.Hold(proxy.On(http.MethodDelete, pvs).Once())
		claim.Release()
		held.Wait()
		pv.ForceDelete()
		held.Release()
		pv.WaitRecycled()
		wantClean(t, d)
	})

	t.Run("the reply is lost", func(t *testing.T) {
		n := newNode(t)
		pv, claim := tenant(n, n.Disk("a"))
		lost := n.Proxy.DropReply(proxy.On(http.MethodDelete, pvs).Once())
		claim.Release()
		pv.WaitRecycled()
		wantEqual(t, "the number of lost replies", lost.Hits(), 1)
	})

	t.Run("what blocks is named", func(t *testing.T) {
		n := newNode(t)
		pv, claim := tenant(n, n.Disk("a"))
		pv.Patch(`{"metadata":{"finalizers":["kubernetes.io/pv-protection","` + finalizer + `","example.com/backup"]}}`)
		claim.Release()
		pv.WaitStatus("example.com/backup")
		pv.Patch(`{"metadata":{"finalizers":null}}`)
		pv.WaitRecycled()
	})
}

func TestCapacityIsComparedInBytes(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a", disk.Size(6_000_000_000))
	n.Start()
	pv := n.WaitOffered("a")
	capacity := func(want string) func(*corev1.PersistentVolume) bool {
		return func(pv *corev1.PersistentVolume) bool {
			return pv.Spec.Capacity.Storage().Cmp(resource.MustParse(want)) == 0
		}
	}
	pv.Wait("is rounded down", capacity("5722Mi"))
	pv.WaitSettled()
	pv.Patch(`{"spec":{"capacity":{"storage":"6G"}}}`)
	writes := n.Proxy.Count(proxy.WriteTo(pvs))
	n.Holds(lab.Settle, "the agent leaves it alone", func() bool { return n.Proxy.Count(proxy.WriteTo(pvs)) == writes })

	d.Resize(64 * disk.MiB)
	pv.Wait("has the new size", capacity("64Mi"))
	pv.WaitOffered()
	pv.Bind()
	pv.WaitStatus("Bound")
	d.Resize(128 * disk.MiB)
	n.Holds(lab.Settle, "a Bound PV keeps its capacity", func() bool { return capacity("64Mi")(pv.Get()) })
}

func TestIdleAgentWritesNothingEvenOnARestart(t *testing.T) {
	n := newNode(t)
	n.Disk("b")
	n.Disk("c").Fill()
	tenant(n, n.Disk("a"))
	n.WaitOffered("b").WaitSettled()
	n.WaitTainted("c", "HoldsData").WaitSettled()
	n.Until("the Node is marked", func() bool { return n.Object().Annotations["diskwarden.io/adoption-searched"] != "" })
	// Asking for its own permissions stores nothing, and the lab's state directory earns a warning.
	stores := func(r proxy.Request) bool {
		return r.IsWrite() && !strings.Contains(r.Path, "selfsubjectaccessreviews") && !strings.Contains(string(r.Body), "StateDirectoryNotDurable")
	}
	writes := n.Proxy.Count(stores)
	n.Restart()
	n.WaitReady()
	n.Holds(lab.Settle, "nothing is written", func() bool { return n.Proxy.Count(stores) == writes })
}
