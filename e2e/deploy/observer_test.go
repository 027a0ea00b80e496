package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/provisioner/agent"
)

// plan runs the command as it would run in the agent's pod.
func plan(t *testing.T, n *lab.Node, flags ...string) string {
	t.Helper()
	cmd := exec.Command(lab.AgentBinary(t), append([]string{"plan", "--config-dir", n.ConfigDir, "--state-dir", n.StateDir}, flags...)...)
	cmd.Env = n.Env
	out, err := proc.Output(t.Context(), cmd)
	scope.Must(t, err)
	return out
}

func wantPlan(t *testing.T, n *lab.Node, steps map[string]string) {
	t.Helper()
	var p agent.Plan
	scope.Must(t, json.Unmarshal([]byte(plan(t, n, "-o", "json")), &p))
	want(t, "volumes in the plan", len(p.Volumes), len(steps))
	for _, v := range p.Volumes {
		want(t, "the plan for "+v.Path+", which says "+v.Why, fmt.Sprint(v.Steps), steps[filepath.Base(v.Path)])
		want(t, "a time for the read of "+v.Path, v.Check != nil && v.Check.EstimatedSeconds > 0, slices.Contains(v.Steps, "Check"))
		want(t, "an estimate for "+v.Path, v.Wipe != nil && v.Wipe.EstimatedSeconds > 0, slices.Contains(v.Steps, "Wipe"))
	}
}

func TestObserverChangesNothingAndItsPlanComesTrue(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	r := &release{n, t, n.Name + "-diskwarden"}
	const class = "existingData: Wipe, storageClass: true"
	r.helm(chart(t), class, "observeOnly: true")
	r.adoptConfig()
	manifest := n.Cluster.Helm(t, "get", "manifest", n.Name, "--namespace", n.Name)
	if found := regexp.MustCompile(`verbs: .*(create|update|patch|delete)|kind: (StorageClass|Deployment|Validating|CustomResource)|provisioner-state`).FindString(manifest); found != "" {
		t.Errorf("an observer's release has %q", found)
	}
	want(t, "its pods can be told from an agent's", strings.Contains(manifest, `diskwarden.io/observe-only: "true"`), true)

	disks, pvs := map[string]*disk.Disk{}, map[string]*lab.PV{}
	for _, entry := range []string{"released", "retained", "free", "dirty", "blank", "pulled"} {
		disks[entry] = n.Disk(entry)
	}
	bad := n.FaultyDisk("bad")
	for _, entry := range []string{"released", "retained", "free", "bad", "pulled"} {
		pvs[entry] = n.CreatePV(r.newPV(entry, func(pv *corev1.PersistentVolume) { pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }))
	}
	pvs["retained"].SetPolicy(corev1.PersistentVolumeReclaimRetain)
	for _, entry := range []string{"released", "retained"} {
		pvs[entry].Bind().Release()
		pvs[entry].WaitPhase(corev1.VolumeReleased)
	}
	for _, entry := range []string{"released", "retained", "dirty"} {
		disks[entry].Fill()
	}
	n.Start()
	n.WaitReady()
	shows := func(pv string, labels ...string) {
		t.Helper()
		n.Until(fmt.Sprint("the metrics show ", pv, labels), func() bool {
			_, found := n.Metric("diskwarden_volume_status", append(labels, `pv="`+pv)...)
			return found
		})
	}
	shows("local-pv-", `state="Observed"`, `health="Healthy"`)
	shows(pvs["pulled"].Name, `health="Healthy"`)
	pvs["bad"].Bind()
	pvs["pulled"].Bind()
	before := n.Cluster.Kubectl(t, "get", "node/"+n.Name, "pv/"+pvs["released"].Name, "pv/"+pvs["free"].Name, "-o", "yaml")
	bad.Fail()
	shows(pvs["bad"].Name, `state="Bound"`, `health="Failed"`)

	wantPlan(t, n, map[string]string{
		"released": "[Adopt Wipe Remove]", "retained": "[Adopt]", "free": "[Adopt Taint Check]", "bad": "[Adopt]", "pulled": "[Adopt]",
		"blank": "[Publish Taint Check Wipe]", "dirty": "[Publish Taint Wipe]",
	})
	table := plan(t, n)
	t.Log(table)
	want(t, "the table's summary", strings.Contains(table, "Wipes that would start: 3.") &&
		strings.Contains(table, "read in full before they are offered: 2. The longest takes about") && strings.Contains(table, "its disk has failed"), true)
	disks["pulled"].Pull()
	shows(pvs["pulled"].Name, `state="Bound"`, `health="Missing"`)

	// It stays an observer, since its pod has no state directory.
	n.Configure("observeOnly", "false")
	n.WaitLog("replace the pod")
	want(t, "the objects", n.Cluster.Kubectl(t, "get", "node/"+n.Name, "pv/"+pvs["released"].Name, "pv/"+pvs["free"].Name, "-o", "yaml"), before)
	state, _ := os.ReadDir(n.StateDir)
	want(t, "files in the state directory", len(state), 0)
	for _, entry := range []string{"released", "retained", "dirty"} {
		want(t, "the bytes of "+entry, disks[entry].Canaries(), disk.DefaultSize)
	}

	n.Stop()
	n.Unlink("pulled")
	pvs["pulled"].ForceDelete()
	r.helm(chart(t), "existingData: Wipe")
	r.adoptConfig()
	n.Start()
	pvs["released"].WaitRecycled()
	n.WaitOffered("blank")
	n.WaitOffered("dirty")
	pvs["retained"].WaitStatus("its data is kept")
	want(t, "the retained bytes", disks["retained"].Canaries(), disk.DefaultSize)

	// Beside a working agent, the plan goes by its ledger.
	n.Cluster.Kubectl(t, "annotate", "node", n.Name, "diskwarden.io/pause=look first")
	pvs["retained"].Approve(lab.Retire)
	pvs["retained"].WaitStatus("look first")
	wantPlan(t, n, map[string]string{"released": "[]", "retained": "[Wipe Remove Retire]", "free": "[]", "bad": "[]", "blank": "[]", "dirty": "[]"})
}

func TestAgentTurnsIntoAnObserverWhenReconfigured(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	install(t, n, "")
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind()
	d.Fill()
	n.Configure("observeOnly", "true")
	n.WaitLog("started to observe")
	claim.Release()
	n.Holds(lab.Settle, "nothing is wiped", func() bool { return d.Canaries() == d.Size() })
	_, observed := n.Metric("diskwarden_volume_status", `state="Observed"`)
	want(t, "the release is observed", observed, true)
}

func TestAgentThatMayNotWatchClassesSaysSoAndWaits(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	r := install(t, n, "")
	roles := n.Cluster.Client.RbacV1().ClusterRoles()
	role, err := roles.Get(t.Context(), r.fullname+"-node-clusterrole", metav1.GetOptions{})
	scope.Must(t, err)
	for i, rule := range role.Rules {
		if slices.Contains(rule.Resources, "storageclasses") {
			role.Rules[i].Verbs = []string{"get"}
		}
	}
	_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	scope.Must(t, err)
	agent := cluster.Connect(t, r.tokenOn(n.Name))
	n.Until("the role has shrunk", func() bool {
		_, err := agent.StorageV1().StorageClasses().List(t.Context(), metav1.ListOptions{})
		return err != nil
	})

	n.Disk("a")
	n.Start()
	n.WaitLog("may not: list storageclasses, watch storageclasses;")
	n.Holds(lab.Settle, "nothing is published", func() bool { return len(n.PVs()) == 0 })
}

func TestPlanListsAWipeBeforeItsStorageClassExists(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.With("existingData: Wipe"))
	n.Disk("dirty").Fill()
	n.Cluster.Kubectl(t, "delete", "storageclass", n.Name)
	wantPlan(t, n, map[string]string{"dirty": "[Publish Taint Wipe]"})
	want(t, "the plan names what is missing", strings.Contains(plan(t, n), "Once the StorageClass"), true)
}
