package deploy_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// waitRetired gives the ID of the Node's one retired volume.
func waitRetired(t *testing.T, n *lab.Node) string {
	t.Helper()
	var list string
	n.Until("a volume is retired", func() bool {
		list = n.Object().Annotations["diskwarden.io/retired"]
		return list != ""
	})
	var retired []struct{ ID string }
	scope.Must(t, json.Unmarshal([]byte(list), &retired))
	return retired[0].ID
}

// The other tests' releases are in the cluster too, so this also shows that
// their policies let this agent be.
func TestAgentDoesItsWholeCycleUnderTheChart(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.PatchNode(`{"spec":{"taints":[{"key":"` + startKey + `","effect":"NoSchedule"}]}}`)
	r := install(t, n, "wipe: {method: Zero}, existingData: Hold", `
removeNodeNotReadyTaint: true
setPVOwnerRef: true
minResyncPeriod: 10m
labelsForPV: {tier: 1}
nodeLabels: [kubernetes.io/os]
wiping: {parallel: 2, bandwidth: 1073741824}
tolerations: [{operator: Exists}]`)
	used, dirty, pulled, slow := n.Disk("used"), n.Disk("dirty"), n.Disk("pulled"), n.FaultyDisk("slow", disk.Size(4*disk.MiB))
	dirty.Fill()
	n.Disk("inherited")
	inherited := n.CreatePV(r.newPV("inherited", claimed("team", "data", "")))
	n.Start()

	pv := n.WaitOffered("used")
	want(t, "labels", pv.Get().Labels["tier"]+" "+pv.Get().Labels[corev1.LabelOSStable], "1 linux")
	claim := pv.Bind()
	used.Fill()
	pv.Annotate("diskwarden.io/cordon", "true")
	claim.Release()
	pv.WaitGone()
	pv = n.WaitTainted("used", "Cordoned")
	want(t, "the last tenant's bytes", used.Canaries(), 0)
	pv.Unannotate("diskwarden.io/cordon")
	pv.WaitOffered()

	pv.Annotate("diskwarden.io/locate", "true")
	pv.Wait("is located", func(pv *corev1.PersistentVolume) bool { return pv.Annotations["diskwarden.io/located"] != "" })
	pv.Approve(lab.Retire)
	pv.WaitGone()
	n.PatchNode(annotation("diskwarden.io/unretire", `"`+waitRetired(t, n)+`"`))
	n.WaitOffered("used")

	parted := disk.New(t)
	n.Link("part", parted.Partition(8 * disk.MiB)[0])
	n.WaitOffered("part").Approve(lab.Retire)
	n.PatchNode(annotation("diskwarden.io/erase", `"`+waitRetired(t, n)+`"`))
	n.Until("the whole disk has a PV", func() bool {
		return slices.ContainsFunc(n.PVs(), func(pv corev1.PersistentVolume) bool { return pv.Annotations["diskwarden.io/whole-disk"] != "" })
	})
	n.Until("the request is spent", func() bool { return n.Object().Annotations["diskwarden.io/erase"] == "" })

	n.WaitTainted("dirty", "HoldsData").Approve(lab.Wipe)
	n.WaitOffered("dirty")
	want(t, "bytes after approve-wipe", dirty.Canaries(), 0)

	inherited.Wait("is adopted", held)
	inherited.Annotate("diskwarden.io/cordon", "true")
	inherited.WaitTaint("Cordoned")
	inherited.Unannotate("diskwarden.io/cordon")
	inherited.Wait("is reserved again", func(pv *corev1.PersistentVolume) bool { return pv.Spec.ClaimRef.Name == "data" })

	pv = n.WaitOffered("pulled")
	pulled.Pull()
	pv.WaitGone()

	// The way out that the policy's refusal names.
	pv = n.WaitOffered("slow")
	claim = pv.Bind()
	slow.Set(disk.Fault{HangWrites: disk.Everywhere})
	claim.Release()
	n.Until("the wipe has begun", func() bool { return slow.Traffic().Hanging > 0 })
	admin := actor{r, n.Cluster.Client}
	check(t, []rule{{"re-open in a real wipe", "is being wiped", admin.updates(pv, unclaimed)}})
	pv.SetPolicy(corev1.PersistentVolumeReclaimRetain)
	pv.WaitStatus("is being stopped")
	check(t, []rule{{"re-open while a write is in flight", "is being wiped", admin.updates(pv, unclaimed)}})
	slow.Heal()
	pv.WaitEvent("The wipe was stopped")
	pv.ClearClaimRef()
	pv.WaitTaint("HoldsData")

	n.Until("the Node is searched and untainted", func() bool { return n.Object().Annotations[searched] != "" && len(n.Object().Spec.Taints) == 0 })
	for _, word := range []string{"forbidden", "unknown key"} {
		if strings.Contains(n.Logs(), word) {
			t.Errorf("the agent logged %q", word)
		}
	}
}

func TestJobFromBeforeIsAwaitedThoughJobsAreOff(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	r := install(t, n, "")
	d := n.Disk("a")
	d.Fill()
	pv := r.releasedPV("a")
	job := "cleanup-" + pv.Name
	n.Cluster.Kubectl(t, "create", "job", job, "--namespace", n.Name, "--image=localhost/none")
	n.Cluster.Kubectl(t, "label", "job", job, "--namespace", n.Name, corev1.LabelHostname+"="+n.Name)
	n.Start()
	pv.WaitStatus(job)
	want(t, "bytes kept beside the Job", d.Canaries(), d.Size())
	n.Cluster.Kubectl(t, "delete", "job", job, "--namespace", n.Name)
	pv.WaitRecycled()
	want(t, "bytes after the wipe", d.Canaries(), 0)
}
