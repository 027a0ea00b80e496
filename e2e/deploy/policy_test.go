package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const (
	merge    = types.MergePatchType
	allowed  = ""
	startKey = "sig-storage-local-static-provisioner/agent-not-ready"
)

// rule is one request, as a dry run, and the words of its refusal.
type rule struct {
	name, denial string
	request      func() error
}

func check(t *testing.T, rules []rule) {
	t.Helper()
	for _, r := range rules {
		err := r.request()
		if r.denial != allowed && err == nil {
			// A policy that awaitPolicies does not ask may be a moment behind.
			scope.Until(t, "a policy denies: "+r.name, func() bool { err = r.request(); return err != nil })
		}
		if r.denial == allowed && err != nil || r.denial != allowed && !deniedFor(err, r.denial) {
			t.Errorf("%s: got %v, want the denial %q", r.name, err, r.denial)
		}
	}
}

type edit func(*corev1.PersistentVolume)

func annotated(key, value string) edit {
	return func(pv *corev1.PersistentVolume) { metav1.SetMetaDataAnnotation(&pv.ObjectMeta, key, value) }
}

func without(key string) edit {
	return func(pv *corev1.PersistentVolume) { delete(pv.Annotations, key) }
}

func claimed(namespace, name string, uid types.UID) edit {
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: uid}
	}
}

func at(path string) edit { return func(pv *corev1.PersistentVolume) { pv.Spec.Local.Path = path } }

func pinned(hostnames ...string) edit {
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.NodeAffinity.Required.NodeSelectorTerms = nil
		admit(pv, corev1.LabelHostname, hostnames...)
	}
}

func unclaimed(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil }

func retained(pv *corev1.PersistentVolume) {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
}

var tainted = claimed("diskwarden", "tainted_HoldsData", "")

// actor makes requests as one user.
type actor struct {
	*release
	client kubernetes.Interface
}

func (r *release) agentOn(node string) actor { return actor{r, cluster.Connect(r.t, r.tokenOn(node))} }

func (r *release) newPV(entry string, edits ...edit) *corev1.PersistentVolume {
	pv := localPV(r.Name+"-"+entry, r.Name, r.Name, r.Path(entry))
	for _, change := range edits {
		change(pv)
	}
	return pv
}

// store really creates a PV, and waits until the controllers have done with it.
func (a actor) store(entry string, edits ...edit) *lab.PV {
	a.t.Helper()
	_, err := a.client.CoreV1().PersistentVolumes().Create(a.t.Context(), a.newPV(entry, edits...), metav1.CreateOptions{})
	scope.Must(a.t, err)
	pv := a.WaitPV(entry)
	pv.WaitPhase(corev1.VolumeAvailable)
	return pv
}

func (a actor) creates(edits ...edit) func() error {
	return func() error {
		_, err := a.client.CoreV1().PersistentVolumes().Create(a.t.Context(), a.newPV("new", edits...), metav1.CreateOptions{DryRun: dryRun})
		return err
	}
}

func (a actor) updates(handle *lab.PV, edits ...edit) func() error {
	return func() error {
		pv := handle.Get()
		pv.ResourceVersion = ""
		for _, change := range edits {
			change(pv)
		}
		_, err := a.client.CoreV1().PersistentVolumes().Update(a.t.Context(), pv, metav1.UpdateOptions{DryRun: dryRun})
		return err
	}
}

func (a actor) deletes(pv *lab.PV) func() error {
	return func() error {
		return a.client.CoreV1().PersistentVolumes().Delete(a.t.Context(), pv.Name, metav1.DeleteOptions{DryRun: dryRun})
	}
}

func annotation(key, json string) string {
	return fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, json)
}

func (a actor) patches(pv *lab.PV, patch string, subresource ...string) func() error {
	return func() error {
		_, err := a.client.CoreV1().PersistentVolumes().Patch(a.t.Context(), pv.Name, merge, []byte(patch), metav1.PatchOptions{DryRun: dryRun}, subresource...)
		return err
	}
}

func (a actor) patchesNode(patch string, subresource ...string) func() error {
	return func() error {
		_, err := a.client.CoreV1().Nodes().Patch(a.t.Context(), a.Name, merge, []byte(patch), metav1.PatchOptions{DryRun: dryRun}, subresource...)
		return err
	}
}

// In a cluster of its own, no other release's policy can answer first.
func TestAgentWritesOnlyItsOwnVolumes(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t, lab.On(cluster.Start(t))), "")
	agent, stranger := r.agentOn(r.Name), r.agentOn("elsewhere")
	unbound := actor{r, cluster.Connect(t, r.Cluster.ServiceAccount(t, r.Name, r.fullname))}
	admin := actor{r, r.Cluster.Client}

	const saved, reservation = "diskwarden.io/saved-claim", `{"namespace":"team","name":"data"}`
	free, bound := agent.store("free"), agent.store("bound")
	bound.Bind()
	bound.WaitPhase(corev1.VolumeBound)
	approved := admin.store("approved", annotated(string(lab.Wipe), "x"), annotated("diskwarden.io/cordon", "true"))
	reserved := admin.store("reserved", claimed("team", "data", ""))
	displaced := admin.store("displaced", tainted, annotated(saved, reservation))
	unconfigured := admin.store("unconfigured", func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "removed" })
	disowned := without("pv.kubernetes.io/provisioned-by")
	stripped := admin.store("stripped", disowned, func(pv *corev1.PersistentVolume) { pv.Labels["diskwarden.io/node"] = r.Name })
	handMade := admin.store("hand-made", disowned, func(pv *corev1.PersistentVolume) { pv.Labels = nil })
	owner := func(suffix string) edit {
		return annotated("pv.kubernetes.io/provisioned-by", "local-volume-provisioner-"+r.Name+suffix)
	}
	long := strings.Repeat("a", 60) + ".example"
	as := func(node string) edit {
		return annotated("pv.kubernetes.io/provisioned-by", "local-volume-provisioner-"+node)
	}

	const own, directory, affinity, claim, approval = "its own node", "class's hostDir", "one hostname", "set or lift its taint", "give itself an approval"
	check(t, []rule{
		{"create", allowed, agent.creates()},
		{"create under a Node UID", allowed, agent.creates(owner("-0badc0de-0000-4000-8000-000000000000"))},
		{"create with a shortened node label", allowed, r.agentOn(long).creates(as(long), pinned(long[:60]), func(pv *corev1.PersistentVolume) {
			pv.Labels["diskwarden.io/node"] = long[:46] + "-0123456789abcdef"
		})},
		{"update", allowed, agent.updates(free, annotated("diskwarden.io/status", "x"))},
		{"update in a removed class", allowed, agent.updates(unconfigured, annotated("diskwarden.io/status", "x"))},
		{"delete", allowed, agent.deletes(free)},
		{"token of no pod", "names no node", unbound.creates()},
		{"create for another node", own, stranger.creates()},
		{"create for a node whose name begins alike", own, agent.creates(owner("0"))},
		{"create with another node's name", own, agent.creates(annotated("diskwarden.io/node-name", "elsewhere"))},
		{"create with another node's label", own, agent.creates(func(pv *corev1.PersistentVolume) { pv.Labels["diskwarden.io/node"] = "elsewhere" })},
		{"take over another node's", own, stranger.updates(free, as("elsewhere"))},
		{"put provisioned-by back", allowed, agent.updates(stripped, as(r.Name))},
		{"leave provisioned-by off", own, agent.updates(stripped, annotated("diskwarden.io/status", "x"))},
		{"take provisioned-by off", own, agent.updates(free, disowned)},
		{"take over a hand-made PV", own, agent.updates(handMade, as(r.Name))},
		{"take over another node's that lost provisioned-by", own, stranger.updates(stripped, as("elsewhere"))},
		{"give away its own", own, agent.updates(free, as("elsewhere"))},
		{"delete another node's", own, stranger.deletes(free)},
		{"create a hostPath", own, agent.creates(func(pv *corev1.PersistentVolume) {
			pv.Spec.Local, pv.Spec.HostPath = nil, &corev1.HostPathVolumeSource{Path: r.Path("new")}
		})},

		{"another directory", directory, agent.creates(at("/etc/x"))},
		{"a directory that begins alike", directory, agent.creates(at(r.Dir + "x/a"))},
		{"a door", allowed, agent.creates(at(r.Path("a/diskwarden.0123456789abcdef")))},
		{"a door of the directory itself", directory, agent.creates(at(r.Dir + "/./diskwarden.0123456789abcdef"))},
		{"below an entry", directory, agent.creates(at(r.Path("a/b")))},
		{"the directory itself", directory, agent.creates(at(r.Dir + "/."))},
		{"another class", directory, agent.creates(func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "gold" })},
		{"another class by annotation", "name a class", agent.creates(annotated("volume.beta.kubernetes.io/storage-class", "gold"))},

		{"pinned by a longer hostname", allowed, agent.creates(pinned(r.Name + ".example"))},
		{"pinned elsewhere", "pinned to the agent's own node", agent.creates(pinned("elsewhere"))},
		{"pinned to a neighbouring address", "pinned to the agent's own node", r.agentOn("10.0.0.5").creates(as("10.0.0.5"), pinned("10.0.0.6"))},
		{"pinned to two nodes", affinity, agent.creates(pinned(r.Name, "elsewhere"))},
		{"with a term of its own", affinity, agent.creates(func(pv *corev1.PersistentVolume) { admit(pv, "zone", "a") })},
		{"follow the class's policy", allowed, agent.updates(free, retained)},
		{"change a Bound PV's policy", "reclaim policy", agent.updates(bound, retained)},

		{"create tainted", allowed, agent.creates(tainted)},
		{"taint", allowed, agent.updates(free, tainted)},
		{"taint a reserved PV", allowed, agent.updates(reserved, tainted, annotated(saved, reservation))},
		{"restore a reservation", allowed, agent.updates(displaced, claimed("team", "data", ""), without(saved))},
		{"report on a Bound PV", allowed, agent.updates(bound, annotated("diskwarden.io/status", "x"))},
		{"create reserved", claim, agent.creates(claimed("team", "data", ""))},
		{"release", claim, agent.updates(free, claimed("team", "data", "1"))},
		{"invent a reservation", claim, agent.updates(free, tainted, annotated(saved, reservation))},
		{"restore another reservation", claim, agent.updates(displaced, claimed("team", "other", ""))},
		{"drop a reservation", claim, agent.updates(reserved, unclaimed)},
		{"taint a Bound PV", claim, agent.updates(bound, tainted)},
		{"delete a Bound PV", "delete a Bound PV", agent.deletes(bound)},

		{"spend an approval", allowed, agent.updates(approved, without(string(lab.Wipe)))},
		{"pass a cordon on", allowed, agent.creates(annotated("diskwarden.io/cordon", "true"))},
		{"approve", approval, agent.updates(free, annotated(string(lab.Retire), string(free.UID)))},
		{"mend an approval", approval, agent.updates(approved, annotated(string(lab.Wipe), string(approved.UID)))},
		{"order a copy", approval, agent.updates(free, annotated("diskwarden.io/copy", "{}"))},
		{"answer a copy", allowed, agent.updates(free, annotated("diskwarden.io/copy-report", "{}"))},
		{"answer for another node's copy", own, stranger.updates(free, annotated("diskwarden.io/copy-report", "{}"))},
		{"create approved", approval, agent.creates(annotated(string(lab.Reuse), "x"))},
		{"uncordon", approval, agent.updates(approved, without("diskwarden.io/cordon"))},
	})
}

// This too needs a cluster of its own.
func TestAgentIsConfinedOnItsNodeAndInItsJobs(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t, lab.On(cluster.Start(t))), "selector: [{matchExpressions: [{key: rack, operator: In, values: [a, b]}]}]",
		"{useJobForCleaning: true, imagePullSecrets: [{name: registry}], removeNodeNotReadyTaint: true, admissionPolicies: {hostname: Exact}}")
	agent, stranger := r.agentOn(r.Name), r.agentOn("elsewhere")
	const other, start = `{"key":"other","effect":"NoSchedule"}`, `{"key":"` + startKey + `","effect":"NoSchedule"}`
	r.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/unretire":"a"}},"spec":{"taints":[` + other + `,` + start + `]}}`)

	job := func(by actor, dryRun []string, change func(*corev1.PodSpec)) func() error {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{GenerateName: "cleanup-"}}
		if dryRun == nil {
			job.Name = "cleanup-stored"
		}
		job.Spec.Template.Spec = corev1.PodSpec{
			NodeName: r.Name, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{Name: "cleaner", Image: "localhost/none"}},
		}
		change(&job.Spec.Template.Spec)
		return func() error {
			_, err := by.client.BatchV1().Jobs(r.Name).Create(t.Context(), job, metav1.CreateOptions{DryRun: dryRun})
			return err
		}
	}
	asIs := func(*corev1.PodSpec) {}
	pulling := func(secret string) func(*corev1.PodSpec) {
		return func(p *corev1.PodSpec) { p.ImagePullSecrets = []corev1.LocalObjectReference{{Name: secret}} }
	}
	deleteJob := func(by actor) func() error {
		return func() error {
			return by.client.BatchV1().Jobs(r.Name).Delete(t.Context(), "cleanup-stored", metav1.DeleteOptions{DryRun: dryRun, PropagationPolicy: new(metav1.DeletePropagationBackground)})
		}
	}
	racks := func(values ...string) edit { return func(pv *corev1.PersistentVolume) { admit(pv, "rack", values...) } }

	check(t, []rule{
		{"list retired disks", allowed, agent.patchesNode(annotation("diskwarden.io/retired", `"[]"`))},
		{"spend an unretire", allowed, agent.patchesNode(annotation("diskwarden.io/unretire", "null"))},
		{"lift the start-up taint", allowed, agent.patchesNode(`{"spec":{"taints":[` + other + `]}}`)},
		{"another Node", "only its own Node", stranger.patchesNode(annotation("diskwarden.io/retired", `"[]"`))},
		{"unretire", "its own annotations", agent.patchesNode(annotation("diskwarden.io/unretire", `"b"`))},
		{"erase", "its own annotations", agent.patchesNode(annotation("diskwarden.io/erase", `"b"`))},
		{"another annotation", "its own annotations", agent.patchesNode(annotation("x", `"y"`))},
		{"a label", "labels, owners", agent.patchesNode(`{"metadata":{"labels":{"x":"y"}}}`)},
		{"cordon the Node", "labels, owners", agent.patchesNode(`{"spec":{"unschedulable":true}}`)},
		{"lift another taint", "start-up taint", agent.patchesNode(`{"spec":{"taints":null}}`)},

		{"a Job elsewhere", "Jobs of its own node", job(stranger, dryRun, asIs)},
		{"a Job with an account", "no service account", job(agent, dryRun, func(p *corev1.PodSpec) { p.ServiceAccountName = r.fullname })},
		{"a Job with a Secret", "no service account", job(agent, dryRun, func(p *corev1.PodSpec) {
			p.Volumes = []corev1.Volume{{Name: "s", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "s"}}}}
		})},
		{"a Job with the chart's pull secret", allowed, job(agent, dryRun, pulling("registry"))},
		{"a Job with another", "no service account", job(agent, dryRun, pulling("other"))},
		{"a Job", allowed, job(agent, nil, asIs)},
		{"delete its Job", allowed, deleteJob(agent)},
		{"delete another's Job", "Jobs of its own node", deleteJob(stranger)},

		{"the class's selector", allowed, agent.creates(racks("a", "b"))},
		{"a wider selector", "class's selector", agent.creates(racks("a", "b", "c"))},
		{"hostname: Exact", "pinned to the agent's own node", agent.creates(pinned(r.Name+".example"), racks("a", "b"))},
	})
}

func TestApprovingTakesItsOwnPermission(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t), "", "rbac: {approvers: [{kind: Group, name: storage}]}")
	r.Cluster.Kubectl(t, "create", "clusterrole", "editor", "--verb=get,create,update,patch", "--resource=pv,pv/status,nodes,nodes/status")
	r.Cluster.Kubectl(t, "create", "clusterrolebinding", "editor", "--clusterrole=editor", "--user=editor")
	editor := actor{r, cluster.Connect(t, r.Cluster.User(t, "editor"))}
	approver := actor{r, cluster.Connect(t, r.Cluster.User(t, "approver", "storage"))}
	agent, admin := r.agentOn(r.Name), actor{r, r.Cluster.Client}

	const identity, needed = "diskwarden.io/identity", "permission approve"
	pv := agent.store("a", annotated(identity, "{}"), annotated("diskwarden.io/cordon", "true"))
	pv.Annotate(string(lab.Reuse), "pending")
	erasing := agent.store("erasing", tainted, annotated(wiping, "{}"))
	r.Until("the editor has the role", func() bool { return !apierrors.IsForbidden(editor.updates(pv)()) })

	var rules []rule
	for _, key := range []lab.Approval{lab.Wipe, lab.Removal, lab.Reuse, lab.Retire, lab.Relink, "diskwarden.io/cordon", "diskwarden.io/locate", "diskwarden.io/copy"} {
		patch := annotation(string(key), `"x"`)
		rules = append(rules, rule{"editor: " + string(key), needed, editor.patches(pv, patch)}, rule{"approver: " + string(key), allowed, approver.patches(pv, patch)})
	}
	for _, key := range []string{"diskwarden.io/unretire", "diskwarden.io/erase", "diskwarden.io/locate"} {
		patch := annotation(key, `"x"`)
		rules = append(rules, rule{"editor, Node: " + key, needed, editor.patchesNode(patch)}, rule{"approver, Node: " + key, allowed, approver.patchesNode(patch)})
	}
	check(t, append(rules, []rule{
		{"approve through the status", needed, editor.patches(pv, annotation(string(lab.Wipe), `"x"`), "status")},
		{"unretire through the status", needed, editor.patchesNode(annotation("diskwarden.io/unretire", `"x"`), "status")},
		{"create approved", needed, editor.creates(annotated(string(lab.Wipe), "x"))},
		{"uncordon", needed, editor.updates(pv, without("diskwarden.io/cordon"))},
		{"take an approval back", allowed, editor.updates(pv, without(string(lab.Reuse)))},
		{"edit beside an approval", allowed, editor.updates(pv, annotated("note", "x"), retained)},

		{"agent: identity", allowed, agent.updates(pv, annotated(identity, `{"x":1}`))},
		{"change an identity", "diskwarden.io/identity", admin.updates(pv, annotated(identity, `{"x":1}`))},
		{"remove an identity", "diskwarden.io/identity", admin.updates(pv, without(identity))},
		{"create with an identity", "diskwarden.io/identity", editor.creates(annotated(identity, "{}"))},
		{"restore a backup", allowed, admin.creates(annotated(identity, "{}"))},
		{"forge a copy's fingerprint", "diskwarden.io/copy-report", admin.updates(pv, annotated("diskwarden.io/copy-report", "{}"))},
		{"forge an intent", wiping, admin.updates(pv, annotated(wiping, "{}"))},
		{"change an intent", wiping, admin.updates(erasing, annotated(wiping, `{"x":1}`))},
		{"stop a wipe", allowed, editor.updates(erasing, without(wiping))},
		{"stop a wipe by its policy", allowed, editor.updates(erasing, retained)},

		{"re-bind", allowed, editor.updates(pv, claimed("team", "data", ""))},
		{"re-bind in a wipe", "is being wiped", admin.updates(erasing, claimed("team", "data", ""))},
		{"re-open in a wipe", "is being wiped", admin.updates(erasing, unclaimed)},
		{"re-bind and stop at once", "is being wiped", admin.updates(erasing, unclaimed, without(wiping))},
	}...))
}
