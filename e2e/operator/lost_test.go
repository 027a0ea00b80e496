package operator

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

// Only the guest has dm-crypt, so here the test writes what the agent would.
func TestReplaceHasTheKeyOfALostDiskDestroyed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy    corev1.PersistentVolumeReclaimPolicy
		attention string
		destroyed bool
	}{
		"the release orders it":  {corev1.PersistentVolumeReclaimDelete, "null", true},
		"the volume is retained": {corev1.PersistentVolumeReclaimRetain, `"ApproveWipe"`, true},
		"the agent refuses":      {corev1.PersistentVolumeReclaimRetain, `"ApproveRemoval"`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := lab.NewNode(t)
			pv, claim := occupied(n, n.Disk("a"))
			n.Stop()
			pv.SetPolicy(c.policy)
			claim.Release()
			pv.WaitPhase(corev1.VolumeReleased)
			pv.Patch(fmt.Sprintf(`{"metadata": {"annotations": {"diskwarden.io/layout": "{\"encrypt\": true}"},
				"labels": {"diskwarden.io/health": "Missing", "diskwarden.io/state": "Waiting", "diskwarden.io/attention": %s}}}`, c.attention))

			through := proxy.Start(t, n.Cluster.Config)
			replace := newShell(t, through.Config()).start("kubectl diskwarden replace --yes --keep-data=false " + pv.Name)
			n.Until("it keeps looking at the PV", func() bool {
				return replace.ended() || through.Count(proxy.On(http.MethodGet, "persistentvolumes/"+pv.Name)) > 5
			})
			approved := pv.Get().Annotations[string(lab.Retire)] != ""
			if replace.ended() || approved != (c.policy == corev1.PersistentVolumeReclaimRetain) {
				t.Fatalf("it has ended: %t, and has approved the retirement: %t", replace.ended(), approved)
			}
			if c.destroyed {
				pv.ForceDelete()
				replace.succeeds("To see whether its keys were destroyed")
			} else {
				pv.Unannotate(string(lab.Retire))
				replace.succeeds("it is not wiped", "approve removal")
			}
		})
	}
}

func TestReplaceFinishesAMoveWhoseOldPVIsRemoved(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	d.disks[1].Pull()
	d.pvs[1].WaitHealth("Missing")
	replace := startMove(t, d.Node, d.kubelet, "db-1", d.pvs[1].Name)
	d.pvs[1].WaitPhase(corev1.VolumeReleased)
	d.pvs[1].Approve(lab.Removal)
	d.pvs[1].WaitGone()
	d.sh.refused("replace $PV --uid other", "there is no volume")
	d.kubelet.SetReady("db-1", true)
	replace.succeeds("db-1 is Ready", "so are its PVs")
}

func TestReplaceOfARemovedPVTellsOfTheRestOfItsDisk(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	lost := disk.New(t)
	parts := lost.Partition(4*disk.MiB, 4*disk.MiB)
	n.Link("free", parts[0])
	n.Link("used", parts[1])
	n.Start()
	free, used := n.WaitOffered("free"), n.WaitOffered("used")
	used.Bind()
	lost.Pull()
	used.WaitHealth("Missing")
	free.Approve(lab.Removal)
	free.WaitGone()
	sh := shellFor(t, n, free)
	n.Until("the free volume has a record", func() bool { return strings.Contains(sh.ok("records"), free.Name) })
	sh.refused("replace $PV", "replace "+used.Name)
}

func TestRescueDoesNotTakeTheDataOfALaterTenant(t *testing.T) {
	t.Parallel()
	t.Run("who came and went during the question", func(t *testing.T) {
		t.Parallel()
		n, _, pv := held(t)
		n.Stop()
		asking := shellFor(t, n, pv).atTerminal("kubectl diskwarden rescue $PV --wait=false --claim team/data").await(question)
		n.Cluster.Kubectl(t, "patch", "pv", pv.Name, "--subresource=status", "--type=merge", "-p", `{"status": {"lastPhaseTransitionTime": "2099-01-01T00:00:00Z"}}`)
		asking.answer("yes").fails("no longer as it was shown")
		expectNoApproval(t, pv)
	})
	t.Run("who had the successor of a deleted PV", func(t *testing.T) {
		t.Parallel()
		n := lab.NewNode(t, delayed)
		pv, claim := occupied(n, n.Disk("a"))
		n.Stop()
		next := pv.Get()
		pv.Delete()
		claim.Release()
		pv.WaitPhase(corev1.VolumeReleased)
		rescue := shellFor(t, n, pv).start("kubectl diskwarden rescue $PV --yes --wait=false")
		pv.Wait("is reserved", func(pv *corev1.PersistentVolume) bool { return pv.Spec.ClaimRef.UID == "" })
		pv.ForceDelete()
		next.UID, next.ResourceVersion, next.Spec.ClaimRef = "", "", &corev1.ObjectReference{Namespace: n.Name, Name: "later", UID: "later"}
		successor := n.CreatePV(next)
		rescue.fails("a claim has had it since")
		if name := successor.Get().Spec.ClaimRef.Name; name != "later" {
			t.Errorf("the later tenant's data is reserved for %s", name)
		}
	})
}
