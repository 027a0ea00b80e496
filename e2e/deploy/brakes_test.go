package deploy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func (a actor) patchesClass(patch string) func() error {
	return func() error {
		_, err := a.client.StorageV1().StorageClasses().Patch(a.t.Context(), a.Name, merge, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
		return err
	}
}

func (a actor) deletesClass() error {
	return a.client.StorageV1().StorageClasses().Delete(a.t.Context(), a.Name, metav1.DeleteOptions{DryRun: dryRun})
}

func TestAnyEditorPausesAndOnlyAnApproverResumes(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t), "", "rbac: {approvers: [{kind: Group, name: resumers}]}")
	r.Cluster.Kubectl(t, "create", "clusterrole", "pauser", "--verb=patch,delete", "--resource=nodes,nodes/status,storageclasses")
	r.Cluster.Kubectl(t, "create", "clusterrolebinding", "pauser", "--clusterrole=pauser", "--user=pauser")
	editor := actor{r, cluster.Connect(t, r.Cluster.User(t, "pauser"))}
	approver := actor{r, cluster.Connect(t, r.Cluster.User(t, "resumer", "resumers"))}
	agent, admin := r.agentOn(r.Name), actor{r, r.Cluster.Client}
	r.Until("the editor has the role", func() bool { return !apierrors.IsForbidden(editor.deletesClass()) })

	const key, needed = "diskwarden.io/pause", "to end a pause takes the permission approve"
	pause, resume := annotation(key, `"incident"`), annotation(key, "null")
	check(t, []rule{
		{"pause a Node", allowed, editor.patchesNode(pause)},
		{"pause a class", allowed, editor.patchesClass(pause)},
		{"delete a class that is not paused", allowed, editor.deletesClass},
	})
	r.Cluster.Kubectl(t, "annotate", "node/"+r.Name, "storageclass/"+r.Name, key+"=")
	check(t, []rule{
		{"editor: resume a Node", needed, editor.patchesNode(resume)},
		{"editor: resume through the status", needed, editor.patchesNode(resume, "status")},
		{"editor: drop all annotations", needed, editor.patchesNode(`{"metadata":{"annotations":null}}`)},
		{"editor: resume a class", needed, editor.patchesClass(resume)},
		{"editor: delete a paused class", needed, editor.deletesClass},
		{"editor: change the reason", allowed, editor.patchesNode(pause)},
		{"agent: write beside a pause", allowed, agent.patchesNode(annotation("diskwarden.io/retired", `"[]"`))},
		{"agent: resume", "ValidatingAdmissionPolicy", agent.patchesNode(resume)},
		{"approver: resume a Node", allowed, approver.patchesNode(resume)},
		{"approver: resume a class", allowed, approver.patchesClass(resume)},
		{"admin: delete a paused class", allowed, admin.deletesClass},
	})
}

func TestAClaimRefOverDataIsNotCleared(t *testing.T) {
	t.Parallel()
	r := install(t, lab.NewNode(t), "")
	admin := actor{r, r.Cluster.Client}
	in := func(state string) edit {
		return func(pv *corev1.PersistentVolume) {
			pv.Labels["diskwarden.io/state"], pv.Annotations["diskwarden.io/status"] = state, state
		}
	}
	reservation := claimed("team", "data", "")
	rescued, unseen := admin.store("rescued", reservation, in("Reserved")), admin.store("unseen", reservation, in("Waiting"))
	clean := admin.store("clean", reservation, in("Offered"))
	held, rebound := admin.store("held", tainted, retained, in("Tainted")), admin.store("rebound", reservation, retained, in("Tainted"))
	missed := admin.store("missed", reservation, in("Bound"))
	released, kept := admin.store("released", in("Offered")), admin.store("kept", retained, in("Offered"))
	for _, pv := range []*lab.PV{released, kept} {
		pv.Bind().Release()
		pv.WaitPhase(corev1.VolumeReleased)
	}
	uninstalled := annotated("diskwarden.io/status", "By diskwarden uninstall: released.")
	const denial, lastClaim = "keeps its data for one claim", "its last claim's data"
	check(t, []rule{
		{"clear a taint", "is tainted", admin.updates(held, unclaimed)},
		{"clear what was put in a taint's place", "is tainted", admin.updates(rebound, unclaimed)},
		{"lift a taint as the agent", allowed, r.agentOn(r.Name).updates(held, unclaimed)},
		{"lift a taint as uninstall", allowed, admin.updates(held, unclaimed, uninstalled)},
		{"re-open a release under Delete", lastClaim, admin.updates(released, unclaimed)},
		{"re-open it and set Retain at once", lastClaim, admin.updates(released, unclaimed, retained)},
		{"re-open it in two steps", denial, admin.updates(missed, unclaimed)},
		{"re-open a release under Retain", allowed, admin.updates(kept, unclaimed)},
		{"clear it", denial, admin.updates(rescued, unclaimed)},
		{"clear it before the agent has seen it", denial, admin.updates(unseen, unclaimed)},
		{"name another claim", allowed, admin.updates(rescued, claimed("team", "other", ""))},
		{"clear it under Retain", denial, admin.updates(rescued, unclaimed, retained)},
		{"clear that of a clean volume", allowed, admin.updates(clean, unclaimed)},
	})
}
