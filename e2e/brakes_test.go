package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const pauseKey = "diskwarden.io/pause"

// pause annotates the node's Node or its StorageClass.
func pause(t *testing.T, n *lab.Node, kind string) (resume func()) {
	n.Cluster.Kubectl(t, "annotate", kind, n.Name, pauseKey+"=incident 7")
	return func() { n.Cluster.Kubectl(t, "annotate", kind, n.Name, pauseKey+"-") }
}

func waitPaused(pv *lab.PV, why string) {
	pv.Wait("waits for the pause", func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations["diskwarden.io/paused"], why) && strings.Contains(pv.Annotations["diskwarden.io/status"], why)
	})
}

func TestPausedNodeWipesAndRemovesNothingButStillTaints(t *testing.T) {
	n := newNode(t)
	d, held, pulled, bad := n.Disk("a"), n.Disk("held"), n.Disk("pulled"), n.FaultyDisk("bad")
	held.Fill()
	pv, claim := tenant(n, d)
	approved, absent, failing := n.WaitTainted("held", "HoldsData"), n.WaitOffered("pulled"), n.WaitOffered("bad")
	resume := pause(t, n, "node")
	claim.Release()
	approved.Approve(lab.Wipe)
	pulled.Pull()
	bad.Fail()
	failing.WaitTaint("DiskFailed")
	for _, waiting := range []*lab.PV{pv, approved, absent} {
		waitPaused(waiting, "incident 7")
	}
	paused, _ := n.Metric("diskwarden_paused", `kind="Node"`)
	wantEqual(t, "the metric", paused, 1)

	absent.Delete()
	n.Restart()
	n.Until("the restarted agent knows of the pause", func() bool { paused, _ := n.Metric("diskwarden_paused"); return paused == 1 })
	keepsData(n, pv, d)
	waitPaused(absent, "incident 7")
	whileWaiting := func() []proxy.Request {
		before := len(n.Proxy.Requests())
		keepsData(n, approved, held)
		return n.Proxy.Requests()[before:]
	}
	whileWaiting() // on a busy machine, this still has the last requests of the start
	if made := whileWaiting(); len(made) > 0 {
		t.Errorf("an agent that only waits has made the requests %+v", made)
	}

	resume()
	pv.WaitRecycled()
	approved.WaitOffered()
	absent.WaitGone()
	wantClean(t, d)
	wantClean(t, held)
}

func TestPausedClassStopsAWipeThatLaterResumes(t *testing.T) {
	// With another method, a disk that has failed meanwhile is written from its start.
	n := newNode(t, lab.With("wipe: {method: Overwrite}"))
	d := n.FaultyDisk("a", disk.Size(256*disk.MiB))
	n.Configure("wiping", "bandwidth: 2Mi\n")
	pv, claim := tenant(n, d.Disk)
	claim.Release()
	n.Until("the wipe has a checkpoint", func() bool { return hasCheckpoint(t, n) })
	resume := pause(t, n, "storageclass")
	waitPaused(pv, "incident 7")
	left := d.Canaries()
	n.Holds(lab.Settle, "nothing more is wiped", func() bool { return left > 0 && d.Canaries() == left })

	// Its disk is still probed.
	d.Fail()
	pv.WaitHealth("Failed")
	d.Heal()
	n.Configure("wiping", "bandwidth: 0\n")
	resume()
	pv.WaitEvent("WipeResumed")
	pv.WaitGone()
	wantClean(t, d.Disk)
}

func TestPauseThatCannotBeReadCountsAsSet(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	fault := n.Proxy.Fail(proxy.On(http.MethodGet, "/storageclasses/"+n.Name), http.StatusInternalServerError)
	claim.Release()
	waitPaused(pv, "cannot be read")
	keepsData(n, pv, d)
	fault.Release()
	pv.WaitRecycled()
}

func TestPauseEndsAJobAlsoOfAnEarlierAgent(t *testing.T) {
	n := newNode(t)
	pv, job := wipingByJob(t, n, n.Disk("a"))
	jobs := func() string { return n.Cluster.Kubectl(t, "get", "jobs", "--namespace", n.Name, "-o", "name") }
	for _, meanwhile := range []string{"runs", "is down"} {
		if meanwhile == "is down" {
			n.Kill()
		}
		resume := pause(t, n, "node")
		if meanwhile == "is down" {
			n.Start()
		}
		n.Until("the Job is ended", func() bool {
			// No kubelet confirms that a pod has stopped.
			pods := n.Cluster.Client.CoreV1().Pods(n.Name)
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			scope.Must(t, err)
			for _, pod := range list.Items {
				if pod.DeletionTimestamp != nil {
					_ = pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)) // it may be gone already
				}
			}
			return jobs() == ""
		})
		waitPaused(pv, "incident 7")
		resume()
		n.Until("the Job is made again", func() bool { return strings.Contains(jobs(), job.Name) })
	}
}

func TestDelayOutlastsARestartAndADeletionUntilItIsApproved(t *testing.T) {
	n := newNode(t, lab.With("wipe: {delay: 1h}"))
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	claim.Release()
	pv.WaitStatus("kubectl diskwarden rescue " + pv.Name)
	due := pv.Get().Annotations["diskwarden.io/wipe-at"]
	pv.Delete()
	n.Holds(lab.Settle, "the data is kept", func() bool { return d.Canaries() == d.Size() })
	n.Restart()
	n.WaitReady()
	keepsData(n, pv, d)
	wantEqual(t, "the end of the delay", pv.Get().Annotations["diskwarden.io/wipe-at"], due)
	pv.Approve(lab.Wipe)
	next := pv.WaitRecycled()
	wantClean(t, d)

	// Each tenant has a delay of its own, and a shorter one applies at once.
	claim = next.Bind()
	d.Fill()
	claim.Release()
	next.WaitStatus("rescue")
	n.Configure("storageClassMap", strings.Replace(n.ConfigEntry(), "1h", "3s", 1))
	next.WaitRecycled()
	wantClean(t, d)
}

func TestPauseOfARenamedClassHoldsThePVsOfItsOldName(t *testing.T) {
	n := newNode(t)
	d, renamed := n.Disk("a"), n.Name+"-renamed"
	pv, claim := tenant(n, d)
	n.Stop()
	n.Configure("storageClassMap", strings.Replace(n.ConfigEntry(), n.Name, renamed, 1))
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner",
		"metadata": {"name": %q, "annotations": {%q: "incident 7"}}}`, renamed, pauseKey))
	claim.Release()
	n.Start()
	n.Until("the PV waits or is wiped", func() bool { return !intact(d) || strings.Contains(pv.Status(), "incident 7") })
	wantEqual(t, "the data is kept", intact(d), true)
	n.Cluster.Kubectl(t, "annotate", "storageclass", renamed, pauseKey+"-")
	pv.WaitGone()
	wantClean(t, d)
}

func TestReleaseWaitsForAnApprovalOnceItsPausedNodeHasVanished(t *testing.T) {
	for _, agent := range []string{"runs", "is down"} {
		t.Run("while the agent "+agent, func(t *testing.T) {
			n := newNode(t)
			d := n.Disk("a")
			pv, claim := tenant(n, d)
			pause(t, n, "node")
			claim.Release()
			waitPaused(pv, "incident 7")
			if agent == "is down" {
				n.Kill()
			}
			n.Unregister()
			n.Register()
			if agent == "is down" {
				n.Start()
			}
			pv.WaitStatus("approve wipe")
			keepsData(n, pv, d)
			pv.Approve(lab.Wipe)
			pv.WaitRecycled()
			wantClean(t, d)
		})
	}
}

func TestMisspeltDelayWipesNothing(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, claim := tenant(n, d)
	n.Configure("storageClassMap", n.ConfigEntry("wipe: {dealy: 1h}"))
	n.WaitLog("did you mean delay?")
	n.Disk("b")
	n.WaitOffered("b") // by a scan that has seen the mistake
	claim.Release()
	waitPaused(pv, "configuration has a mistake")
	n.Configure("storageClassMap", n.ConfigEntry("wipe: {delay: 1h}"))
	pv.WaitStatus("wipe.delay")
	keepsData(n, pv, d)
}

func TestOfferedPVFollowsItsClassBothWays(t *testing.T) {
	n := newNode(t)
	n.Disk("b")
	bound, _ := tenant(n, n.Disk("a"))
	spare := n.WaitOffered("b")
	classes := n.Cluster.Client.StorageV1().StorageClasses()
	for _, policy := range []corev1.PersistentVolumeReclaimPolicy{corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete} {
		class, err := classes.Get(t.Context(), n.Name, metav1.GetOptions{})
		scope.Must(t, err)
		scope.Must(t, classes.Delete(t.Context(), n.Name, metav1.DeleteOptions{}))
		class.ObjectMeta, class.ReclaimPolicy = metav1.ObjectMeta{Name: n.Name}, &policy
		_, err = classes.Create(t.Context(), class, metav1.CreateOptions{})
		scope.Must(t, err)
		spare.Wait("has the policy "+string(policy), func(pv *corev1.PersistentVolume) bool { return pv.Spec.PersistentVolumeReclaimPolicy == policy })
		wantEqual(t, "the Bound PV's policy", bound.Get().Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
	}
}
