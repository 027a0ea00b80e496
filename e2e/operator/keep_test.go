package operator

import (
	"net/http"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

// These tests change their minds in the middle of a replacement.

// startMove runs a replace up to where it waits for the pod, which is kept from being Ready.
func startMove(t *testing.T, n *lab.Node, kubelet *lab.Kubelet, pod, args string) *job {
	through := proxy.Start(t, n.Cluster.Config)
	deletion := through.Hold(lab.MoveWrites()[2])
	replace := newShell(t, through.Config()).start("exec kubectl-diskwarden replace --yes " + args)
	deletion.Wait()
	kubelet.SetReady(pod, false)
	deletion.Release()
	return replace.await(pod + " to be Ready")
}

func TestKeepDataSavesAMoveThatWasBegunWithoutIt(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	// The finalizer keeps the PV Bound, as a pod that is slow to end would.
	finalize := func(patch string) {
		d.Cluster.Kubectl(t, "patch", "pvc/data-db-1", "-n", d.Name, "-p", `{"metadata": `+patch+`}`)
	}
	finalize(`{"finalizers": ["example.com/hold"]}`)
	d.sh.start("exec kubectl-diskwarden replace $PV --yes").await("data-db-1 to go").process.Kill()
	second := d.sh.start("kubectl diskwarden replace $PV --yes --keep-data").await("Carrying on")
	finalize(`{"$deleteFromPrimitiveList/finalizers": ["example.com/hold"]}`)
	second.succeeds("has the policy Retain now", "db-1 is Ready", "It keeps its data")
	waitState(d.pvs[1], "Retained")
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
}

func TestKeepDataRetainsBeforeItEvictsThePodThatHoldsADeletedClaim(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	scheduledPod := func() string {
		return d.Cluster.Kubectl(t, "get", "pods", "-n", d.Name, "--field-selector=metadata.name=db-1,spec.nodeName="+d.Name, "-o", "jsonpath={.items[*].metadata.uid}")
	}
	evicted, through := scheduledPod(), proxy.Start(t, d.Cluster.Config)
	deletion := through.Hold(lab.MoveWrites()[2])
	first := newShell(t, through.Config()).start("kubectl diskwarden replace --yes " + d.pvs[1].Name)
	deletion.Wait()
	d.Until("a new pod has the old claim", func() bool { pod := scheduledPod(); return pod != "" && pod != evicted })
	refusal := through.Fail(lab.MoveWrites()[1], http.StatusForbidden)
	deletion.Release()
	first.fails("cannot evict")
	refusal.Release()

	eviction := through.Hold(lab.MoveWrites()[1])
	second := newShell(t, through.Config()).start("kubectl diskwarden replace --yes --keep-data " + d.pvs[1].Name)
	eviction.Wait()
	if policy := d.pvs[1].Get().Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("the pod is evicted under the policy %s", policy)
	}
	eviction.Release()
	second.succeeds("It keeps its data")
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
}

// twoTenants is a disk that has both replicas of a database. There are spares for both.
type twoTenants struct {
	*lab.Node
	kubelet     *lab.Kubelet
	first, next *lab.PV
	data        *disk.Extent
}

func newTwoTenants(t *testing.T) twoTenants {
	n := lab.NewNode(t, lab.WaitForFirstConsumer)
	parts := disk.New(t).Partition(4*disk.MiB, 4*disk.MiB)
	n.Link("p0", parts[0])
	n.Link("p1", parts[1])
	n.Start()
	kubelet := n.RunPods()
	pvs := n.Database(func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(2)) }).WaitSettled()
	for i, entry := range []string{"s0", "s1"} {
		parts[i].Fill()
		n.Disk(entry)
		settled(n.WaitOffered(entry)).WaitHealth("Healthy")
	}
	return twoTenants{n, kubelet, pvs[0], pvs[1], map[string]*disk.Extent{"p0": parts[0], "p1": parts[1]}[pvs[1].Entry]}
}

func TestKeepDataProtectsAVolumeWhoseTurnHasNotCome(t *testing.T) {
	t.Parallel()
	d := newTwoTenants(t)
	replace := startMove(t, d.Node, d.kubelet, "db-0", "--keep-data "+d.first.Name)
	d.Cluster.Kubectl(t, "delete", "pvc/data-db-1", "pod/db-1", "-n", d.Name, "--wait=false")
	waitState(d.next, "Retained")
	d.kubelet.SetReady("db-0", true)
	replace.succeeds("It keeps its data")
	if got := d.data.Canaries(); got != d.data.Size() {
		t.Errorf("%d bytes of the second volume's data are left", got)
	}
}

func TestKeepDataChangesNothingUnaskedBesideAMoveThatHasEnded(t *testing.T) {
	t.Parallel()
	d := newTwoTenants(t)
	first := startMove(t, d.Node, d.kubelet, "db-0", d.first.Name)
	d.first.WaitGone()
	d.Until("the first volume is listed as retired", func() bool { return d.Object().Annotations["diskwarden.io/retired"] != "" })
	first.process.Kill()
	d.kubelet.SetReady("db-0", true)
	d.Cluster.Kubectl(t, "wait", "--for=condition=Ready", "pod/db-0", "-n", d.Name)
	expectRefusal := func(reason string) {
		shellFor(t, d.Node, d.next).refused("replace $PV --keep-data --timeout 20s", reason)
		if pv := d.next.Get(); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			t.Errorf("with no consent, the policy became %s", pv.Spec.PersistentVolumeReclaimPolicy)
		}
	}
	expectRefusal("no terminal")

	// The move stays ended when its pod fails later.
	d.kubelet.SetReady("db-0", false)
	d.Cluster.Kubectl(t, "wait", "--for=condition=Ready=false", "pod/db-0", "-n", d.Name)
	expectRefusal("nothing was changed")
}

func TestKeepDataRetainsThoughAnEarlierMoveCannotBeRead(t *testing.T) {
	t.Parallel()
	d := newTwoTenants(t)
	startMove(t, d.Node, d.kubelet, "db-0", d.first.Name)
	d.first.WaitGone()
	d.Until("the first volume is listed as retired", func() bool { return d.Object().Annotations["diskwarden.io/retired"] != "" })
	through := proxy.Start(t, d.Cluster.Config)
	through.Fail(proxy.On(http.MethodGet, d.Name+"/pods").Once(), http.StatusForbidden)
	newShell(t, through.Config()).refused("replace --timeout 20s --keep-data "+d.next.Name, "has the policy Retain now", "cannot read the pods")
	if policy := d.next.Get().Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("the first run may still release the second volume under the policy %s", policy)
	}
}

func TestKeepDataDoesNotClaimWhatWasWipedMeanwhile(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	replace := startMove(t, d.Node, d.kubelet, "db-1", "--keep-data "+d.pvs[1].Name)
	waitState(d.pvs[1], "Retained")
	d.pvs[1].Approve(lab.Wipe)
	d.pvs[1].WaitGone()
	d.kubelet.SetReady("db-1", true)
	replace.fails("was removed or wiped")
}

func TestKeepDataStopsAReplaceThatIsStillRunning(t *testing.T) {
	t.Parallel()
	for name, resumed := range map[string]bool{"in its own move": false, "in the move of an earlier run": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer, lab.Retain))
			d.spare("spare")
			first := startMove(t, d.Node, d.kubelet, "db-1", d.pvs[1].Name)
			if resumed {
				first.process.Kill()
				first = d.sh.start("kubectl diskwarden replace $PV --yes").await("Carrying on")
			}
			second := d.sh.start("kubectl diskwarden replace $PV --yes --keep-data").await("Carrying on")
			d.kubelet.SetReady("db-1", true)
			first.fails("is not wiped")
			second.succeeds("It keeps its data")
			expectNoApproval(t, d.pvs[1])
			expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
		})
	}
}

// Under Delete, the first volume is wiped and retired while its replica catches up.
func TestKeepDataStopsARunningReplaceBeforeItsNextMove(t *testing.T) {
	t.Parallel()
	for _, policy := range []corev1.PersistentVolumeReclaimPolicy{corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			d := newTwoTenants(t)
			d.first.SetPolicy(policy)
			d.next.SetPolicy(policy)
			first := startMove(t, d.Node, d.kubelet, "db-0", "--patience=3s "+d.first.Name)
			if policy == corev1.PersistentVolumeReclaimDelete {
				d.Until("the first volume is listed as retired", func() bool { return d.Object().Annotations["diskwarden.io/retired"] != "" })
			}
			shellFor(t, d.Node, d.next).start("exec kubectl-diskwarden replace $PV --yes --keep-data").await("Carrying on").process.Kill()
			d.kubelet.SetReady("db-0", true)
			first.fails("is not moved", "with --keep-data meanwhile")
			if pv := d.next.Get(); pv.Status.Phase != corev1.VolumeBound || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
				t.Errorf("the second volume is %s, with the policy %s", pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy)
			}
		})
	}
}

func TestAPauseInMidMoveLeavesTheDataToRescue(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	through := proxy.Start(t, d.Cluster.Config)
	deletion := through.Hold(lab.MoveWrites()[2])
	first := newShell(t, through.Config()).start("kubectl diskwarden replace --yes " + d.pvs[1].Name)
	deletion.Wait()
	d.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"incident"}}}`)
	deletion.Release()
	first.fails("db-1 is Ready", "is not wiped", "is paused (incident)")
	expectNoApproval(t, d.pvs[1])
	d.sh.refused("replace $PV --yes --keep-data", "cannot keep "+d.pvs[1].Name)
	d.pvs[1].SetPolicy(corev1.PersistentVolumeReclaimRetain)
	d.sh.ok("resume --node $NODE")
	waitState(d.pvs[1], "Retained")
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
}

func TestKeepDataNamesAnOrderedWipeBeforeItWaits(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	d.Stop()
	startMove(t, d.Node, d.kubelet, "db-1", "--force "+d.pvs[1].Name).process.Kill()
	d.pvs[1].WaitPhase(corev1.VolumeReleased)
	d.sh.refused("replace $PV --yes --keep-data", "cannot keep "+d.pvs[1].Name)
}
