package deploy_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// awhile spans many sweeps, and the delay, of these tests' controllers.
const awhile = 2 * time.Second

// newCleanup prepares node-cleanup with the chart's own arguments and account.
// A lab Node lends it a process, a log and a proxy.
func (r *release) newCleanup() *lab.Node {
	r.t.Helper()
	deployment, err := r.Cluster.Client.AppsV1().Deployments(r.Name).Get(r.t.Context(), r.fullname+"-node-cleanup", metav1.GetOptions{})
	scope.Must(r.t, err)
	pod := deployment.Spec.Template.Spec
	c := lab.NewNode(r.t, lab.On(r.Cluster))
	c.Proxy = proxy.Start(r.t, r.Cluster.ServiceAccount(r.t, r.Name, pod.ServiceAccountName))
	c.Args = append(pod.Containers[0].Args, "--listen-address="+c.Address, "--stale-pv-discovery-interval=100ms",
		"--kubeconfig="+cluster.WriteKubeconfig(r.t, c.Proxy.Config()))
	return c
}

func ours(node string) edit {
	return func(pv *corev1.PersistentVolume) {
		pv.Finalizers, pv.Labels["diskwarden.io/node"], pv.Annotations["diskwarden.io/node-name"] = []string{finalizer}, node, node
	}
}

func (r *release) releasedPV(entry string, edits ...edit) *lab.PV {
	r.t.Helper()
	pv := r.CreatePV(r.newPV(entry, edits...))
	pv.Bind().Release()
	pv.WaitPhase(corev1.VolumeReleased)
	return pv
}

func exist(pvs ...*lab.PV) func() bool {
	return func() bool { return !slices.ContainsFunc(pvs, func(pv *lab.PV) bool { return !pv.Exists() }) }
}

func waitMetric(c *lab.Node, value float64, name string, labels ...string) {
	c.Until(fmt.Sprintf("%s%v is %v", name, labels, value), func() bool {
		got, _ := c.Metric(name, labels...)
		return got == value
	})
}

// Not parallel: any node-cleanup releases finalizers in the whole cluster.
func TestCleanupByDefaultOnlyReleasesTheFinalizer(t *testing.T) {
	r := install(t, lab.NewNode(t), "", "nodeCleanup: {delay: 500ms}")
	doomed, bound, kept := r.releasedPV("doomed", ours(r.Name)), r.CreatePV(r.newPV("bound", ours(r.Name))), r.releasedPV("kept", ours(r.Name))
	claim := bound.Bind()
	doomed.Delete()
	bound.Delete()

	first, second := r.newCleanup(), r.newCleanup()
	first.Start()
	first.WaitLog("watching for deleted nodes")
	second.Start()
	first.Holds(awhile, "the PV of a live Node is left to its agent", doomed.Exists)
	waitMetric(first, 1, "diskwarden_node_has_volumes", `node="`+r.Name+`"`)
	_, needsAgent := first.Metric("diskwarden_node_has_volumes", `node="`+first.Name+`"`)
	want(t, "a Node with no PV needs an agent", needsAgent, false)
	want(t, "the second replica works", strings.Contains(second.Logs(), "watching"), false)
	first.Stop()
	second.WaitLog("watching for deleted nodes")

	// A Node of another name has the hostname now. Its agent does not own these PVs.
	first.PatchNode(`{"metadata":{"labels":{"kubernetes.io/hostname":"` + r.Name + `"}}}`)
	r.Unregister()
	doomed.WaitGone()
	second.Holds(time.Second, "the rest is untouched", func() bool {
		return held(bound.Get()) && claim.Get().DeletionTimestamp == nil && kept.Get().DeletionTimestamp == nil
	})
	waitMetric(second, 0, "diskwarden_node_has_volumes", `node="`+r.Name+`"`)
	claim.Release()
	bound.WaitGone()
	waitMetric(second, 2, "diskwarden_node_cleanup_finalizer_release_total")
}

func cleaningClass(t *testing.T, delay string) *release {
	n := lab.NewNode(t)
	return install(t, n, "", fmt.Sprintf("nodeCleanup: {delay: %s, storageClassNames: [%s]}", delay, n.Name))
}

func TestCleanupDeletesWhatADeletedNodeLeaves(t *testing.T) {
	t.Parallel()
	r := cleaningClass(t, "500ms")
	c := r.newCleanup()
	c.PatchNode(`{"metadata":{"labels":{"kubernetes.io/hostname":"short-` + c.Name + `"}}}`)
	available, released, bound := r.CreatePV(r.newPV("available", tainted, ours(r.Name))), r.releasedPV("released"), r.CreatePV(r.newPV("bound", ours(r.Name)))
	claim := bound.Bind()
	kept := []*lab.PV{
		r.releasedPV("retained", retained),
		r.CreatePV(r.newPV("unlisted", func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "unlisted" })),
		r.CreatePV(r.newPV("shared", func(pv *corev1.PersistentVolume) { admit(pv, "rack", "a") })),
		r.CreatePV(r.newPV("by-label", pinned("short-"+c.Name))),
		r.CreatePV(r.newPV("by-name", pinned(c.Name))),
		r.CreatePV(r.newPV("one-of-two", pinned(r.Name, c.Name))),
	}
	refusal := c.Proxy.Fail(proxy.On(http.MethodDelete, "persistentvolumeclaims").Once(), http.StatusInternalServerError)
	c.Start()
	c.WaitLog("watching for deleted nodes")
	r.Unregister()

	for _, pv := range []*lab.PV{available, released, bound} {
		pv.WaitGone()
	}
	want(t, "the event's source", claim.WaitEvent("Warning ReferencedNodeDeleted").Source.Component, "cleanup-controller")
	c.Holds(time.Second, "the other PVs stay", exist(kept...))
	want(t, "refused deletions", refusal.Hits(), 1)
	const prefix = "local_volume_node_cleanup_persistentvolume"
	waitMetric(c, 1, prefix+"_delete_total", `phase="Available"`)
	waitMetric(c, 2, prefix+"_delete_total", `phase="Released"`)
	waitMetric(c, 1, prefix+"claim_delete_total")
	waitMetric(c, 1, prefix+"claim_delete_failed_total")
}

func TestCleanupGoesOnlyByLiveReads(t *testing.T) {
	t.Parallel()
	r := cleaningClass(t, "500ms")
	c := r.newCleanup()
	pv, rescued := r.CreatePV(r.newPV("a")), r.releasedPV("rescued")
	pv.WaitPhase(corev1.VolumeAvailable)
	c.Start()
	c.WaitLog("watching for deleted nodes")

	// The Node returns, and the watch does not tell.
	confirmation := c.Proxy.Hold(proxy.On(http.MethodGet, "nodes/"+r.Name))
	r.Unregister()
	confirmation.Wait()
	c.Proxy.Lag(time.Hour)
	r.Register()
	confirmation.Release()
	c.Holds(awhile, "the PVs of a Node that is back stay", exist(pv, rescued))

	// A PV is rescued between the read and the delete.
	deletion := c.Proxy.Hold(proxy.On(http.MethodDelete, rescued.Name))
	r.Unregister()
	deletion.Wait()
	rescued.SetPolicy(corev1.PersistentVolumeReclaimRetain)
	deletion.Release()
	pv.WaitGone()
	c.Holds(awhile, "the rescued PV stays", rescued.Exists)
}

func TestCleanupWaitsOutTheDelay(t *testing.T) {
	t.Parallel()
	r := cleaningClass(t, "1h")
	c := r.newCleanup()
	available, bound := r.CreatePV(r.newPV("available")), r.CreatePV(r.newPV("bound"))
	claim := bound.Bind()
	c.Start()
	r.Unregister()
	claim.WaitEvent("within 1h")
	c.Holds(awhile, "nothing is deleted", func() bool { return available.Exists() && claim.Get().DeletionTimestamp == nil })
}
