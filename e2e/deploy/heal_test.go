package deploy_test

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Other tests put DaemonSets on the shared cluster. Their pods never run, so
// every agent there counts as silent.
var clusterWithNoAgentPods = lab.Shared(func(t scope.T) *cluster.Cluster {
	c := cluster.Start(t)
	lab.InstallCRD(t, c)
	return c
})

// healing is a release with self-healing on, its agent at work, and a database.
// Its controller has the chart's arguments and account, and is yet to Start.
type healing struct {
	*release
	controller *lab.Node
	kubelet    *lab.Kubelet
	db         *lab.Database
	pvs        []*lab.PV
	disks      map[string]*disk.Disk
}

func newHealing(t *testing.T, after string, spares int, options ...lab.DatabaseOption) *healing {
	n := lab.NewNode(t, lab.WaitForFirstConsumer, lab.On(clusterWithNoAgentPods(t)))
	h := &healing{release: install(t, n, "", fmt.Sprintf("autoReplace: {storageClassNames: [%s], after: %s}", n.Name, after)), disks: map[string]*disk.Disk{}}
	for i := range 3 + spares {
		h.disks[fmt.Sprint(i)] = n.Disk(fmt.Sprint(i), disk.Size(8*disk.MiB))
	}
	n.Start()
	h.kubelet, h.db = n.RunPods(), n.Database(options...)
	h.pvs = h.db.WaitSettled()
	for _, pv := range h.pvs {
		h.disks[pv.Entry].Fill()
	}
	h.controller = h.newCleanup()
	h.controller.Args = append(h.controller.Args, "--leader-elect=false")
	return h
}

func (h *healing) pull(replica int) {
	h.disks[h.pvs[replica].Entry].Pull()
	h.pvs[replica].WaitHealth("Missing")
}

func (h *healing) plug(replica int) {
	h.disks[h.pvs[replica].Entry].Plug()
	h.pvs[replica].WaitHealth("Healthy")
}

func (h *healing) untouched() bool {
	return !slices.ContainsFunc(h.pvs, func(pv *lab.PV) bool {
		now := h.db.Volume(slices.Index(h.pvs, pv))
		return now == nil || now.UID != pv.UID || pv.Get().Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete
	})
}

func (h *healing) waitMoved(replica int) {
	h.Until("the replica is Ready on another volume", func() bool {
		now := h.db.Volume(replica)
		return now != nil && now.UID != h.pvs[replica].UID
	})
}

func TestControllerHealsWhereverItIsKilledAndKeepsTheData(t *testing.T) {
	t.Parallel()
	h := newHealing(t, "1s", 1, lab.SelfHealing)
	h.pull(1)
	lab.KillAtEach(t, scope.Patience, h.controller.Proxy, lab.MoveWrites(), func() func() {
		h.controller.Start()
		return h.controller.Kill
	})
	h.waitMoved(1)
	unmarked := func(pv *corev1.PersistentVolume) bool { return pv.Annotations[moving] == "" }
	h.controller.Start()
	h.pvs[1].Wait("has lost its mark", unmarked)
	h.plug(1)
	h.pvs[1].WaitStatus("its data is kept")
	old := h.disks[h.pvs[1].Entry]
	want(t, "the old data", old.Canaries(), old.Size())
}

func TestControllerWaitsForEveryCondition(t *testing.T) {
	t.Parallel()
	h := newHealing(t, "1s", 0)
	h.controller.Start()
	h.controller.WaitLog("watching for failed disks")
	h.pull(0)
	h.Holds(awhile+awhile, "a claim that has not opted in stays", h.untouched)
	want(t, "its events", len(slices.DeleteFunc(h.pvs[0].Events(), func(e corev1.Event) bool { return e.Source.Component != "cleanup-controller" })), 0)

	h.Cluster.Kubectl(t, "annotate", "storageclass", h.Name, "diskwarden.io/pause=incident")
	h.Cluster.Kubectl(t, "annotate", "pvc", "--all", "-n", h.Name, "diskwarden.io/auto-replace=true")
	h.pvs[0].WaitEvent("is paused")
	h.Cluster.Kubectl(t, "annotate", "storageclass", h.Name, "diskwarden.io/pause-")
	h.pvs[0].WaitEvent("no spare for db-0")
	waitMetric(h.controller, 1, "diskwarden_auto_replace_volume", `state="Refused"`)

	h.pull(1)
	h.Disk("spare")
	h.pvs[0].WaitEvent("db-1 is on a disk that is Missing")
	h.pull(2)
	h.pvs[2].WaitEvent("AutoReplaceStoodBack")
	waitMetric(h.controller, 3, "diskwarden_auto_replace_volume", `state="StoodBack"`)
	want(t, "nothing is touched so far", h.untouched(), true)

	h.plug(1)
	h.plug(2)
	h.waitMoved(0)
	h.pvs[0].WaitEvent("AutoReplaceBegun")
	h.pvs[0].WaitEvent("ReplicaMoved")
	waitMetric(h.controller, 1, "diskwarden_auto_replace_moves_total")
	waitMetric(h.controller, 0, "diskwarden_auto_replace_volume")
}

func TestControllerCallsOffAMoveWhenTheDiskIsBack(t *testing.T) {
	t.Parallel()
	h := newHealing(t, "1s", 1, lab.SelfHealing, func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(2)) })
	h.pull(0)
	lab.KillAtEach(t, scope.Patience, h.controller.Proxy, lab.MoveWrites()[:1], func() func() {
		h.controller.Start()
		return h.controller.Kill
	})
	marked := func(pv *corev1.PersistentVolume) bool { return pv.Annotations["diskwarden.io/moving"] != "" }
	h.pvs[0].Wait("is marked", marked)
	h.plug(0)
	h.controller.Args = append(h.controller.Args, "--auto-replace-after=1h")
	h.controller.Start()
	h.pvs[0].Wait("has lost its mark", func(pv *corev1.PersistentVolume) bool { return !marked(pv) })

	h.pull(0)
	h.pvs[0].WaitEvent("within 1h")
	h.Holds(awhile, "the replica stays until the time has passed", func() bool {
		now := h.db.Volume(0)
		return now != nil && now.UID == h.pvs[0].UID
	})
}

func TestControllerMovesTwoClaimsOfAReplicaThatBreakInTurn(t *testing.T) {
	t.Parallel()
	h := newHealing(t, "1s", 1, lab.WithLog, lab.SelfHealing, func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
	log := h.Cluster.Kubectl(t, "get", "pvc/log-db-0", "-n", h.Name, "-o", "jsonpath={.spec.volumeName}")
	h.Cluster.Kubectl(t, "annotate", "storageclass", h.Name, "diskwarden.io/pause=incident")
	h.controller.Start()
	h.pull(0)
	h.pvs[0].WaitEvent("AutoReplaceRefused")
	// Each now has a time of its own at which it is checked again.
	for entry, d := range h.disks {
		if second := h.Find(entry); second.Name == log {
			d.Pull()
			second.WaitEvent("AutoReplaceRefused")
		}
	}
	h.Cluster.Kubectl(t, "annotate", "storageclass", h.Name, "diskwarden.io/pause-")
	h.waitMoved(0)
	waitMetric(h.controller, 2, "diskwarden_auto_replace_moves_total")
}

func TestControllerSeesAMoveThroughWhateverBecomesOfItsOldPV(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*lab.PV){
		"it is removed":           func(pv *lab.PV) { pv.Approve(lab.Removal); pv.WaitGone() },
		"its claimRef is cleared": func(pv *lab.PV) { pv.ClearClaimRef(); pv.WaitTaint("DiskMissing") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHealing(t, "1s", 1, lab.SelfHealing)
			h.kubelet.SetReady("db-1", false)
			h.pull(1)
			h.controller.Start()
			h.controller.WaitLog("db-1 to be Ready")
			h.pvs[1].WaitPhase(corev1.VolumeReleased) // an approval on a Bound PV would be refused
			change(h.pvs[1])
			h.Holds(awhile, "the move goes on", func() bool {
				moving, _ := h.controller.Metric("diskwarden_auto_replace_volume", `state="Moving"`)
				return moving == 1
			})
			h.kubelet.SetReady("db-1", true)
			h.waitMoved(1)
			waitMetric(h.controller, 1, "diskwarden_auto_replace_moves_total")
			h.pvs[1].WaitEvent("ReplicaMoved")
		})
	}
}

func TestControllerTakesOverAMoveThatAPersonHasLeft(t *testing.T) {
	t.Parallel()
	h := newHealing(t, "1s", 1, lab.SelfHealing)
	for _, pv := range h.pvs[:2] {
		ref := pv.Get().Spec.ClaimRef
		pv.Annotate(moving, fmt.Sprintf(`{"by": "replace", "namespace": %q, "claim": %q, "claimUID": %q, "at": "2020-01-01T00:00:00Z"}`, ref.Namespace, ref.Name, ref.UID))
	}
	h.controller.Start()
	h.pull(1)
	h.waitMoved(1)
	h.pvs[1].WaitEvent("ReplicaMoved")
}
