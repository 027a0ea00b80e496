package operator

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func asksFor(size string) lab.ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
	}
}

func TestPendingClaimIsExplained(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WaitForFirstConsumer)
	n.Disk("small", disk.Size(4*disk.MiB))
	n.Disk("held", disk.Size(8*disk.MiB)).Fill()
	n.Start()
	small, held := settled(n.WaitOffered("small")), settled(n.WaitTainted("held", "HoldsData"))
	sh := shellFor(t, n, small)

	n.Claim(lab.Named("large"), asksFor("5Mi")).Consume()
	sh.ok("describe pvc/large -n $NODE", "Pending", "5Mi Block", "No volume that fits is on offer", "Tainted: 1", held.Name, "HoldsData", "it holds data",
		"Too small: 1", small.Name, "it has 4Mi, and the claim asks for 5Mi", "describe pv/"+held.Name)
	sh.refused("describe pvc/large -n $NODE --rma", "has no volume")
	sh.refused("describe pvc/large", "no claim large in the namespace default", "--namespace")
	sh.refused("describe pvc/", "names no claim")

	n.Claim(lab.Named("typo"), func(claim *corev1.PersistentVolumeClaim) { claim.Spec.StorageClassName = new("nonesuch") })
	sh.ok("describe pvc/$NODE/typo", "There is no StorageClass nonesuch")

	claim := n.Claim(lab.Named("data"))
	sh.ok("describe pvc/$NODE/data", "No pod uses the claim", "Would fit: 1", small.Name)
	n.PatchNode(`{"spec":{"taints":[{"key":"database","effect":"NoSchedule"}]}}`)
	claim.Consume()
	var d plugin.ClaimDescription
	scope.Must(t, json.Unmarshal([]byte(sh.ok("describe pvc/$NODE/data -o json")), &d))
	if len(d.Misses) != 1 || d.Misses[0].Reason != "WrongNode" || !strings.Contains(d.Misses[0].Nearest[0].Why[0], "has the taint database") {
		t.Errorf("got %+v", d)
	}
}

func TestBoundClaimLeadsToItsVolumeAndShowsInTheSummary(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("used", disk.Size(8*disk.MiB))
	n.Disk("spare", disk.Size(4*disk.MiB))
	n.Start()
	used, spare := n.WaitOffered("used"), settled(n.WaitOffered("spare"))
	createPod(t, n, podOn(used.Bind(lab.Named("data")), "db-0"))
	sh := shellFor(t, n, spare)

	if got := sh.describe("pvc/data -n $NODE").Volume.Name; got != used.Name {
		t.Errorf("the claim leads to %q, want %s", got, used.Name)
	}
	for filter, want := range map[string]int{"-n $NODE": 1, "--claim data": 1, "--claim $NODE/data": 1, "--claim other/data": 0, "-n other": 0, "-n $NODE --claim log": 0} {
		if got := sh.list("--node $NODE " + filter); len(got) != want {
			t.Errorf("list %s gives %d volumes, want %d", filter, len(got), want)
		}
	}
	sh.refused("list -n a --claim b/data", "is not in --namespace")
	sh.refused("list --claim a/b/c", "NAMESPACE/NAME")

	sh.ok("summary --class $NODE", "STRANDED", "7Mi (1)", "under half", n.Name+"/data", "1Mi", "8Mi", "failed today: none")
	sh.ok("cordon $PV")
	sh.ok("summary --node $NODE", "failed today:\n", used.Name, n.Name+"/data", "db-0")
}
