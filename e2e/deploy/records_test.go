package deploy_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

const (
	recordsPath = "/apis/diskwarden.io/v1/diskrecords"
	signedBy    = "diskwarden.io/approved-by"
	onRelease   = "diskwarden.io/retire-on-release"
	moving      = "diskwarden.io/moving"
)

// createsRecord is a dry run unless stored.
func (a actor) createsRecord(name, node string, stored bool) func() error {
	return func() error {
		request := a.client.Discovery().RESTClient().Post().AbsPath(recordsPath).SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil,
			`{"apiVersion": "diskwarden.io/v1", "kind": "DiskRecord", "metadata": {"name": %q}, "spec": {"outcome": "Unwiped", "reason": "DiskGone",
			"node": %q, "volume": {"name": "pv", "uid": "1"}, "leftAt": "2026-01-01T00:00:00Z", "writer": {"component": "agent"}}}`, name, node))
		if !stored {
			request.Param("dryRun", "All")
		}
		return request.Do(a.t.Context()).Error()
	}
}

// It owns the CRD, and so needs a cluster of its own.
func TestRecordsOutliveAnUninstall(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	recordsOutliveThePlainManifests(t, c)
	recordsComeWithAnUpgradeAndOutliveTheRelease(t, c)
}

func recordsComeWithAnUpgradeAndOutliveTheRelease(t *testing.T, c *cluster.Cluster) {
	r := install(t, lab.NewNode(t, lab.On(c)), "", "diskRecords: {installCRD: false}")
	agent, own := r.agentOn(r.Name), "1-unwiped."+r.Name
	want(t, "there is no CRD yet", apierrors.IsNotFound(agent.createsRecord(own, r.Name, false)()), true)
	r.helm(chart(t), "")
	r.Until("the agent stores a record", func() bool { return agent.createsRecord(own, r.Name, true)() == nil })
	const foreign, approval = "DiskRecords of its own node", "give itself an approval"
	fresh, signed := agent.store("fresh"), actor{r, r.Cluster.Client}.store("signed", annotated(signedBy, "first"))
	check(t, []rule{
		{"spend a name", allowed, agent.updates(signed, without(signedBy))},
		{"sign", approval, agent.updates(fresh, annotated(signedBy, "first"))},
		{"retire on release", approval, agent.updates(fresh, annotated(onRelease, "x"))},
		{"mark a move", approval, agent.updates(fresh, annotated(moving, "x"))},
		{"change a cordon's scope", approval, agent.updates(fresh, annotated("diskwarden.io/cordon-scope", "node"))},
		{"a record of another node", foreign, agent.createsRecord("1-unwiped.other", "other", false)},
		{"under another node's name", foreign, agent.createsRecord("1-unwiped.other", r.Name, false)},
		{"of its own node", allowed, r.agentOn("other").createsRecord("1-unwiped.other", "other", false)},
	})
	kubectl := func(text string, args ...string) { wantRefusal(t, r.Cluster.Command(t, tools.Kubectl, args...), text) }
	kubectl("cannot be edited", "patch", "diskrecord", own, "--type=merge", "-p", `{"spec": {"outcome": "Wiped"}}`)
	kubectl("every DiskRecord", "delete", "crd", "diskrecords.diskwarden.io")

	install(t, lab.NewNode(t, lab.On(r.Cluster)), "").Cluster.Helm(t, "uninstall", r.Name, "--namespace", r.Name)
	r.Cluster.Kubectl(t, "get", "diskrecord", own)
}

const recordsCRD = "crd/diskrecords.diskwarden.io"

func guarded(t *testing.T, c *cluster.Cluster) func() bool {
	return func() bool {
		out, _ := c.Command(t, tools.Kubectl, "delete", recordsCRD, "--dry-run=server").CombinedOutput()
		return strings.Contains(string(out), "every DiskRecord")
	}
}

func recordsOutliveThePlainManifests(t *testing.T, c *cluster.Cluster) {
	manifests := inCheckout(t, "deploy/manifests")
	c.Kubectl(t, "apply", "-f", chart(t)+"/files/diskrecords.yaml")
	c.Kubectl(t, "apply", "-k", manifests)
	scope.Until(t, "the CRD is guarded", guarded(t, c))
	for range 2 { // the second meets no policy
		c.Kubectl(t, "delete", "-k", manifests, "--wait=false", "--ignore-not-found")
		scope.Until(t, "the policy is gone", func() bool { return !guarded(t, c)() })
	}
	c.Kubectl(t, "get", "diskrecords")
	c.Kubectl(t, "delete", recordsCRD)
}

// kubectl prunes whatever the annotations say. The cluster is its own, since it owns the CRD.
func TestNoChangeOfValuesTakesTheRecordsUnderAPruningSync(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t)
	sync := func(values string) *exec.Cmd {
		apply := c.Command(t, tools.Kubectl, "apply", "--namespace=default", "--server-side", "--prune", "--applyset=sync", "-f", "-")
		apply.Env = append(apply.Environ(), "KUBECTL_APPLYSET=true")
		apply.Stdin = strings.NewReader(render(t, nowhere+"classes: [{name: db, hostDir: /mnt/db, storageClass: true}]\n"+values, "--namespace=default"))
		return apply
	}
	for _, values := range []string{"", "observeOnly: true", "admissionPolicies: {actions: [Warn]}"} {
		_, err := proc.Output(t.Context(), sync(values))
		scope.Must(t, err)
		c.Kubectl(t, "get", recordsCRD, "storageclass/db")
	}
	scope.Until(t, "the CRD is guarded", guarded(t, c))
	for _, values := range []string{"", "admissionPolicies: {enabled: false}", "observeOnly: true"} {
		wantRefusal(t, sync("diskRecords: {installCRD: false}\n"+values), "every DiskRecord")
	}
	c.Kubectl(t, "get", "diskrecords")
}

func TestControllerRecordsADeletedNodesVolumesFirst(t *testing.T) {
	t.Parallel()
	r := cleaningClass(t, "500ms")
	// No finalizer of ours, which the controllers of other tests would release.
	used := r.releasedPV("used")
	clean := r.CreatePV(r.newPV("clean", func(pv *corev1.PersistentVolume) { pv.Labels["diskwarden.io/state"] = "Offered" }))
	clean.WaitPhase(corev1.VolumeAvailable)
	claim := used.Get().Spec.ClaimRef.Name
	c := r.newCleanup()
	outage := c.Proxy.Fail(proxy.On(http.MethodPost, recordsPath), http.StatusServiceUnavailable)
	c.Start()
	r.Unregister()
	c.Until("it has tried a few times", func() bool { return outage.Hits() > 4 })
	want(t, "the PVs wait for their records", exist(used, clean)(), true)

	lost := c.Proxy.DropReply(proxy.On(http.MethodPost, recordsPath).Once())
	outage.Release()
	used.WaitGone()
	clean.WaitGone()
	want(t, "lost replies", lost.Hits(), 1)
	records := r.Cluster.Kubectl(t, "get", "diskrecords", "-l", "diskwarden.io/node="+r.Name, "--sort-by=.spec.outcome", "-o",
		`jsonpath={range .items[*]}{.spec.outcome} {.spec.reason} {.spec.volume.uid} {.spec.claim.name};{end}`)
	want(t, "the records", records, fmt.Sprintf("Unused NodeDeleted %s ;Unwiped NodeDeleted %s %s;", clean.UID, used.UID, claim))
	used.WaitEvent("Warning DataLeftUnwiped")
	waitMetric(c, 1, "diskwarden_departed_volumes_total", `outcome="Unwiped"`)
}

func TestControllerWorksOnWithoutRecordsAndStopsForAPause(t *testing.T) {
	t.Parallel()
	r := cleaningClass(t, "500ms")
	pv, c := r.releasedPV("used"), r.newCleanup()
	c.Proxy.Fail(proxy.On(http.MethodPost, recordsPath), http.StatusForbidden)
	r.Cluster.Kubectl(t, "annotate", "storageclass", r.Name, "diskwarden.io/pause=incident")
	c.Start()
	r.Unregister()
	c.Until("it has seen the pause twice", func() bool { return c.Proxy.Count(proxy.On(http.MethodGet, "storageclasses/"+r.Name)) > 1 })
	want(t, "the PV of a paused class exists", pv.Exists(), true)
	r.Cluster.Kubectl(t, "annotate", "storageclass", r.Name, "diskwarden.io/pause-")
	pv.WaitGone()
	c.WaitLog("the only record of the volume")
	c.WaitLog(string(pv.UID))
}

func TestApproversNameCannotBeForged(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t), "", "rbac: {approvers: [{kind: Group, name: keepers}]}")
	r.Cluster.Kubectl(t, "create", "clusterrole", "patcher", "--verb=get,patch", "--resource=pv")
	r.Cluster.Kubectl(t, "create", "clusterrolebinding", "patcher", "--clusterrole=patcher", "--user=patcher")
	as := func(name string, groups ...string) actor {
		return actor{r, cluster.Connect(t, r.Cluster.User(t, name, groups...))}
	}
	first, second, patcher, agent := as("first", "keepers"), as("second", "keepers"), as("patcher"), r.agentOn(r.Name)
	fresh := agent.store("fresh")
	signed := actor{r, r.Cluster.Client}.store("signed", annotated(onRelease, "x"), annotated(signedBy, "first")) // as a restore does
	r.Until("the patcher has the role", func() bool { return patcher.patches(fresh, annotation("note", `"x"`))() == nil })
	approval := func(name string) string {
		return fmt.Sprintf(`{"metadata":{"annotations":{%q:"x",%q:%s}}}`, lab.Wipe, signedBy, name)
	}
	const forged, needed = "your own user name", "permission approve"
	check(t, []rule{
		{"in one's own name", allowed, first.patches(fresh, approval(`"first"`))},
		{"in another's name", forged, first.patches(fresh, approval(`"second"`))},
		{"with no name", allowed, first.patches(fresh, annotation(string(lab.Wipe), `"x"`))},
		{"a name alone", forged, second.patches(fresh, annotation(signedBy, `"first"`))},
		{"under a name that was left", forged, second.patches(signed, annotation(string(lab.Wipe), `"x"`))},
		{"replacing that name", allowed, second.patches(signed, approval(`"second"`))},
		{"removing that name", allowed, second.patches(signed, approval("null"))},
		{"an edit beside the name", allowed, patcher.patches(signed, annotation("note", `"x"`))},
		{"signing without the permission", needed, patcher.patches(signed, annotation(signedBy, `"patcher"`))},
		{"retire-on-release", allowed, first.patches(fresh, annotation(onRelease, `"x"`))},
		{"retire-on-release without the permission", needed, patcher.patches(fresh, annotation(onRelease, `"x"`))},
		{"a move", allowed, first.patches(fresh, annotation(moving, `"x"`))},
		{"a move without the permission", needed, patcher.patches(fresh, annotation(moving, `"x"`))},
		{"a cordon's scope without the permission", needed, patcher.patches(fresh, annotation("diskwarden.io/cordon-scope", `"node"`))},
	})
}

func TestOnlyTheControllerMayEvictAndOnlyWhenClassesAreNamed(t *testing.T) {
	t.Parallel()
	roles := func(values string) (named []string) {
		for document := range strings.SplitSeq(render(t, values), "\n---\n") {
			deletesClaims := strings.Contains(document, "[persistentvolumeclaims]\n    verbs: [get, delete]")
			if evicts := strings.Contains(document, "pods/eviction"); evicts || deletesClaims {
				named = append(named, fmt.Sprint(pick[corev1.ConfigMap](t, document, "kind").Name, " ", evicts, " ", deletesClaims))
			}
		}
		return named
	}
	want(t, "by default", fmt.Sprint(roles("{}")), "[]")
	want(t, "with self-healing", fmt.Sprint(roles("autoReplace: {storageClassNames: [a]}")), "[diskwarden-node-cleanup true true]")
	wantRefusal(t, template(t, "{autoReplace: {storageClassNames: [a]}, nodeCleanup: {enabled: false}}"), "needs nodeCleanup.enabled")
}
