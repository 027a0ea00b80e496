package e2e_test

import (
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// What a user of sig-storage-local-static-provisioner brings along.

const olderUID types.UID = "0badc0de-0000-4000-8000-000000000000"

// upstreamPV is the PV that upstream makes for an entry of n, on the named node.
func upstreamPV(n *lab.Node, entry, node string, nodeUID types.UID) *corev1.PersistentVolume {
	digest := fnv.New32a()
	_, _ = digest.Write([]byte(entry + n.Name + n.Name))
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        fmt.Sprintf("local-pv-%x", digest.Sum32()),
			Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": "local-volume-provisioner-" + node + "-" + string(nodeUID)},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("32Mi")},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: n.Path(entry)}},
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			StorageClassName:              n.Name,
			VolumeMode:                    new(corev1.PersistentVolumeBlock),
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}}},
		},
	}
}

func inherited(n *lab.Node, entry string) *lab.PV {
	return n.CreatePV(upstreamPV(n, entry, n.Name, n.Object().UID))
}

func adopted(pv *corev1.PersistentVolume) bool {
	return slices.Contains(pv.Finalizers, finalizer) && pv.Labels["diskwarden.io/node"] != ""
}

func TestNewPVIsAsUpstreamWouldMakeIt(t *testing.T) {
	n := newNode(t, lab.With("fsType: xfs"))
	n.Disk("a")
	n.PatchNode(`{"metadata":{"labels":{"rack":"r7"}}}`)
	n.Configure("nodeLabelsForPV", "- rack\r\n- absent\r\n")
	n.Configure("setPVOwnerRef", "yes")
	n.Args = append(n.Args, "-v", "2", "-logtostderr", "-metrics-path", "/stats")
	n.Start()
	got, want := n.WaitOffered("a").Get(), upstreamPV(n, "a", n.Name, n.Object().UID)
	want.Spec.Local.FSType = new("xfs")
	wantEqual(t, "the name", got.Name, want.Name)
	wantEqual(t, "the spec", got.Spec.String(), want.Spec.String())
	for key, value := range want.Annotations {
		wantEqual(t, key, got.Annotations[key], value)
	}
	wantEqual(t, "the node's label", got.Labels["rack"], "r7")
	wantEqual(t, "the owner", got.OwnerReferences[0], metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.Object().UID})
	_, scrape := n.Get("/stats")
	for _, line := range []string{
		`local_volume_provisioner_persistentvolume_discovery_total{mode="Block"} 1`,
		`local_volume_provisioner_persistentvolume_capacity_bytes{mode="Block"} 3.3554432e+07`,
		`local_volume_provisioner_apiserver_requests_total{method="create"} 1`,
	} {
		if !strings.Contains(scrape, line) {
			t.Errorf("the scrape lacks %s", line)
		}
	}
}

func TestAdoption(t *testing.T) {
	t.Run("Bound, under an older Node", func(t *testing.T) {
		n := newNode(t)
		d := n.Disk("a")
		pv := n.CreatePV(upstreamPV(n, "a", n.Name, olderUID))
		claim := pv.Bind()
		d.Fill()
		spec := pv.Get().Spec.String()
		n.Start()
		pv.Wait("is adopted", adopted)
		keepsData(n, pv, d)
		wantEqual(t, "the spec", pv.Get().Spec.String(), spec)
		claim.Release()
		pv.WaitRecycled()
		wantClean(t, d)
	})

	t.Run("Available", func(t *testing.T) {
		n := newNode(t)
		leftover := n.Disk("a", tooLargeToSample)
		hideData(leftover) // as upstream's quick reset leaves it
		n.Disk("b")
		pv, blank := inherited(n, "a"), inherited(n, "b")
		n.Start()
		pv.WaitStatus("approve wipe")
		wantEqual(t, "the taint", pv.Taint(), "HoldsData")
		blank.WaitStatus("Proven clean and offered")
		pv.Approve(lab.Wipe)
		pv.WaitOffered()
		wantClean(t, leftover)
	})

	t.Run("Released", func(t *testing.T) {
		n := newNode(t)
		recent, old := n.Disk("a"), n.Disk("b")
		recent.Fill()
		old.Fill()
		pv, doubtful := inherited(n, "a"), n.CreatePV(upstreamPV(n, "b", n.Name, olderUID))
		for _, pv := range []*lab.PV{pv, doubtful} {
			pv.Bind().Release()
			pv.WaitPhase("Released")
		}
		n.Start()
		pv.WaitRecycled()
		wantClean(t, recent)
		doubtful.WaitStatus("may hold other data by now")
		keepsData(n, doubtful, old)
		doubtful.Approve(lab.Wipe)
		doubtful.WaitRecycled()
		wantClean(t, old)
	})

	t.Run("its disk is long gone", func(t *testing.T) {
		n := newNode(t, lab.With("removeAbsent: Automatic"))
		pv := inherited(n, "a")
		n.Start()
		pv.WaitStatus("never seen")
		n.Holds(lab.Settle, "it waits for an admin", func() bool { return pv.Exists() && !pv.Offered() })
		pv.Approve(lab.Removal)
		pv.WaitGone()
	})

	t.Run("another node's PV has the name", func(t *testing.T) {
		n := newNode(t)
		n.Disk("a")
		foreign := n.CreatePV(upstreamPV(n, "a", n.Name+"-2", olderUID))
		foreign.WaitPhase(corev1.VolumeAvailable)
		version := foreign.Get().ResourceVersion
		n.Start()
		n.Until("ours has a longer name", func() bool {
			return slices.ContainsFunc(n.PVs(), func(pv corev1.PersistentVolume) bool { return strings.HasPrefix(pv.Name, foreign.Name+"-") })
		})
		n.Holds(lab.Settle, "the other is left alone", func() bool { return foreign.Get().ResourceVersion == version && len(n.PVs()) == 2 })
	})

	t.Run("the search is paged, and made once", func(t *testing.T) {
		n := newNode(t)
		n.Start()
		n.Until("the Node is marked", func() bool { return n.Object().Annotations["diskwarden.io/adoption-searched"] != "" })
		n.Stop()
		// Upstream runs for a while, after a rollback.
		n.Disk("a")
		pv := inherited(n, "a")
		n.Start()
		pv.Wait("is adopted", adopted)
		searches := slices.DeleteFunc(n.Proxy.Requests(), func(r proxy.Request) bool {
			return r.Method != http.MethodGet || !strings.HasSuffix(r.Path, pvs) || strings.Contains(r.Query.Get("labelSelector"), n.Name)
		})
		wantEqual(t, "the number of searches", len(searches), 1)
		wantEqual(t, "the page size", searches[0].Query.Get("limit"), "250")
	})
}

func TestUnderUpstreamsRoleTheAgentSaysWhatIsMissing(t *testing.T) {
	n := newNode(t, lab.As(func(node string) *rest.Config {
		c := lab.Cluster(t)
		c.Kubectl(t, "create", "clusterrole", node, "--verb=get,list,watch,create,delete", "--resource=persistentvolumes,storageclasses,events,nodes")
		c.Kubectl(t, "create", "clusterrolebinding", node, "--clusterrole", node, "--user", node)
		return c.User(t, node)
	}))
	n.Disk("a")
	n.Start()
	n.WaitLog("may not: update persistentvolumes, get persistentvolumeclaims, patch nodes, patch events, get jobs, list jobs, delete jobs;")
	n.Holds(lab.Settle, "nothing is published", func() bool { return len(n.PVs()) == 0 })
}

func TestPermissionLostLaterIsReported(t *testing.T) {
	grant := func(node string) {
		lab.Cluster(t).Kubectl(t, "create", "clusterrolebinding", node, "--clusterrole=cluster-admin", "--user", node)
	}
	n := newNode(t, lab.As(func(node string) *rest.Config {
		grant(node)
		return lab.Cluster(t).User(t, node)
	}))
	n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	working := func(want float64) bool {
		got, found := n.Metric("diskwarden_agent_working")
		return found && got == want
	}
	n.Cluster.Kubectl(t, "delete", "clusterrolebinding", n.Name)
	n.Unlink("a")
	n.WaitLog("update persistentvolumes")
	n.Until("the alert's metric says so", func() bool { return working(0) })
	grant(n.Name)
	pv.WaitTaint("Unreachable")
	n.Until("the agent is well again", func() bool { return working(1) })
}

func TestStartUpTaintIsLiftedAfterDiscovery(t *testing.T) {
	n := newNode(t, lab.Filesystem)
	n.Tmpfs("a")
	n.PatchNode(`{"spec":{"taints":[{"key":"not-ready","effect":"NoSchedule"},{"key":"other","effect":"NoSchedule"}]}}`)
	n.Configure("removeNodeNotReadyTaint", "true")
	n.Configure("provisionerNotReadyNodeTaintKey", "not-ready")
	has := func(key string) bool {
		return slices.ContainsFunc(n.Object().Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	}
	held := n.Proxy.Hold(proxy.On(http.MethodPost, pvs))
	n.Start()
	held.Wait()
	wantEqual(t, "the taint's presence before the PV exists", has("not-ready"), true)
	held.Release()
	n.Until("the taint is lifted", func() bool { return !has("not-ready") })
	wantEqual(t, "the other taint's presence", has("other"), true)
}

// succeed ends a Job's pod as kubelet would, having run nothing.
func succeed(t *testing.T, n *lab.Node, job string) {
	t.Helper()
	pods := n.Cluster.Client.CoreV1().Pods(n.Name)
	n.Until("the Job's pod has succeeded", func() bool {
		list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + job})
		scope.Must(t, err)
		if len(list.Items) == 0 {
			return false
		}
		_, err = pods.Patch(t.Context(), list.Items[0].Name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		return err == nil
	})
}

// wipingByJob releases a tenant's disk, and waits for the Job that is to clean it.
func wipingByJob(t *testing.T, n *lab.Node, d *disk.Disk) (pv *lab.PV, job *batchv1.Job) {
	t.Helper()
	n.Configure("useJobForCleaning", "yes")
	n.Env = append(n.Env, "JOB_CONTAINER_IMAGE=localhost/none", "JOB_IMAGE_PULL_SECRETS=registry,mirror")
	pv, claim := tenant(n, d)
	claim.Release()
	n.Until("the Job is made", func() bool {
		var err error
		job, err = n.Cluster.Client.BatchV1().Jobs(n.Name).Get(t.Context(), "cleanup-"+pv.Name, metav1.GetOptions{})
		return err == nil
	})
	return pv, job
}

func TestRescueWaitsForTheJobOfAnEarlierAgent(t *testing.T) {
	n := newNode(t)
	pv, job := wipingByJob(t, n, n.Disk("a"))
	n.Kill()
	pv.SetPolicy(corev1.PersistentVolumeReclaimRetain)
	// The finalizer stands for a pod that is slow to end.
	n.Cluster.Kubectl(t, "patch", "job", job.Name, "--namespace", n.Name, "--type=merge", "--patch", `{"metadata":{"finalizers":["example.com/slow"]}}`)
	n.Start()
	pv.WaitStatus("in the Job " + job.Name + " is being stopped")
	n.Holds(lab.Settle, "the PV cannot be handed on", func() bool { return pv.Get().Annotations["diskwarden.io/wiping"] != "" })
	n.Cluster.Kubectl(t, "patch", "job", job.Name, "--namespace", n.Name, "--type=merge", "--patch", `{"metadata":{"finalizers":null}}`)
	pv.WaitStatus("what is left of its data is kept")
}

func TestJobThatCleansNothingIsFoundOut(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	pv, job := wipingByJob(t, n, d)
	wantEqual(t, "the Job's running only once", *job.Spec.BackoffLimit == 0 && job.Spec.Template.Spec.RestartPolicy == corev1.RestartPolicyNever, true)
	wantEqual(t, "the seconds that a stopped Job may go on", *job.Spec.Template.Spec.TerminationGracePeriodSeconds, 1)
	wantEqual(t, "its second pull secret", job.Spec.Template.Spec.ImagePullSecrets[1].Name, "mirror")
	succeed(t, n, job.Name)
	pv.WaitEvent("CleanerLeftData")
	pv.WaitRecycled()
	wantClean(t, d)
}

func TestUpstreamsUnfinishedJobIsRespected(t *testing.T) {
	n := newNode(t)
	d := n.Disk("a")
	d.Fill()
	pv := inherited(n, "a")
	pv.Bind().Release()
	pv.WaitPhase(corev1.VolumeReleased)
	job := "cleanup-" + pv.Name
	n.Cluster.Kubectl(t, "create", "job", job, "--namespace", n.Name, "--image=localhost/none")
	n.Cluster.Kubectl(t, "label", "job", job, "--namespace", n.Name, corev1.LabelHostname+"="+n.Name)
	n.Start()
	pv.WaitStatus(job)
	keepsData(n, pv, d)
	succeed(t, n, job)
	pv.WaitRecycled()
	wantClean(t, d)
}
