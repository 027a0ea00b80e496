package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// PVs and ledgers from an earlier day, and PVs that someone else made.
// e2e/operator restores etcd itself.

// exported is the PV as a backup holds it.
func exported(pv *lab.PV) *corev1.PersistentVolume {
	object := pv.Get()
	meta := metav1.ObjectMeta{Name: object.Name, Labels: object.Labels, Annotations: object.Annotations, Finalizers: object.Finalizers}
	return &corev1.PersistentVolume{ObjectMeta: meta, Spec: object.Spec}
}

func TestPVFromABackupKeepsItsDataForItsClaim(t *testing.T) {
	for name, ledgerSurvives := range map[string]bool{"on the same node": true, "on a re-imaged node": false} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			d := n.Disk("a")
			pv, claim := tenant(n, d, lab.Named("data"))
			backup := exported(pv)
			n.Stop()
			claim.Release()
			pv.ForceDelete()
			pv.WaitGone()
			if !ledgerSurvives {
				scope.Must(t, os.RemoveAll(filepath.Join(n.StateDir, "volumes")))
			}
			restored := n.CreatePV(backup)
			restored.WaitPhase(corev1.VolumeReleased)
			n.Start()
			restored.WaitStatus("as when it is from a backup")
			keepsData(n, restored, d)

			restored.Patch(`{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`)
			claim = restored.Bind(lab.Named("data"))
			restored.WaitStatus("Bound; nothing to do")
			wantEqual(t, "the data's survival", intact(d), true)
			claim.Release()
			restored.WaitRecycled()
			wantClean(t, d)
		})
	}
}

func TestOldBackupDoesNotGiveALaterTenantsDataToItsClaim(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	backup := exported(pv)
	claim.Release()
	next := pv.WaitRecycled()
	claim = next.Bind()
	d.Fill()
	next.WaitStatus("Bound")
	n.Stop()
	claim.Release()
	next.ForceDelete()
	next.WaitGone()
	backup.Spec.ClaimRef.UID = ""
	restored := n.CreatePV(backup)
	n.Start()
	restored.WaitTaint("HoldsData")
	keepsData(n, restored, d)
}

func TestReleaseOutOfATaintWipesNothing(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	d.Fill()
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	pv.Patch(`{"spec":{"claimRef":{"namespace":"db","name":"data","uid":"` + string(olderUID) + `"}}}`)
	pv.WaitStatus("did not see come in")
	keepsData(n, pv, d)
}

func TestOlderLedgerLiftsNoTaint(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a", disk.Size(256*disk.MiB))
	n.Start()
	pv := n.WaitOffered("a")
	pv.WaitSettled()
	record := onlyRecord(t, n)
	older, err := os.ReadFile(record)
	scope.Must(t, err)
	unmap := d.MapAt(filepath.Join(t.TempDir(), "mapped"))
	pv.WaitTaint("InUse")
	hide(d)
	unmap()
	pv.WaitTaint("HoldsData")
	n.Kill()
	scope.Must(t, os.WriteFile(record, older, 0o600))
	n.Start()
	pv.WaitStatus("tells another history")
	staysHeld(n, "a", d)
}

func TestDataThatNeitherWitnessKnowsOfIsFoundAtStart(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	n.Start()
	n.WaitOffered("a").WaitSettled()
	n.Stop()
	d.Fill()
	n.Start()
	staysHeld(n, "a", d)
}

func handMade(n *lab.Node, path string) *lab.PV {
	pv := upstreamPV(n, "a", n.Name, "")
	pv.ObjectMeta, pv.Spec.Local.Path = metav1.ObjectMeta{Name: "by-hand-" + n.Name}, path
	return n.CreatePV(pv)
}

func TestHandMadePVKeepsItsVolume(t *testing.T) {
	searches := func(r proxy.Request) bool { return strings.HasPrefix(r.Query.Get("labelSelector"), "!") }
	t.Run("made before the disk is linked, and over a restart", func(t *testing.T) {
		n := newNode(t, lab.With("existingData: Wipe"))
		n.Start()
		n.Until("the Node is marked", func() bool { return n.Object().Annotations["diskwarden.io/adoption-searched"] != "" })
		pv, d := handMade(n, n.Path("a")), disk.New(t)
		d.Fill()
		n.Link("a", d)
		n.WaitLog("the PV " + pv.Name + ", which diskwarden did not make")
		before := n.Proxy.Count(searches)
		n.Restart()
		n.WaitReady()
		n.Holds(lab.Settle, "it is the only PV", func() bool { return len(n.PVs()) == 1 && intact(d) })
		wantEqual(t, "the number of searches after a restart", n.Proxy.Count(searches), before)

		pv.Delete()
		pv.WaitGone()
		n.Restart()
		n.WaitTainted("a", "HoldsData").WaitStatus("it holds data")
		staysHeld(n, "a", d)
	})

	t.Run("made to take a volume over from ours", func(t *testing.T) {
		n := newNode(t)
		n.Disk("a")
		n.Start()
		ours := n.WaitOffered("a")
		pv := handMade(n, n.Path("a"))
		ours.Delete()
		n.WaitLog("the PV " + pv.Name + ", which diskwarden did not make")
		wantEqual(t, "the number of PVs", len(n.PVs()), 1)
	})

	t.Run("made for the device of a held volume", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		d.Fill()
		n.Start()
		ours := n.WaitTainted("a", "HoldsData")
		pv := handMade(n, d.Device())
		ours.Approve(lab.Wipe)
		ours.WaitEvent("was refused")
		ours.WaitStatus("the PV " + pv.Name + ", which diskwarden did not make")
		keepsData(n, ours, d)
	})
}
