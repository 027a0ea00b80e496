package operator

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

var delayed = lab.With("wipe: {delay: 1h}")

// occupied starts the node, and has the claim "data" fill the disk at the entry "a".
func occupied(n *lab.Node, d *disk.Disk) (*lab.PV, *lab.Claim) {
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind(lab.Named("data"))
	d.Fill()
	waitState(pv, "Bound")
	return pv, claim
}

// withinItsDelay gives a released volume that still has the data of the claim "data".
func withinItsDelay(t *testing.T) (*lab.Node, *disk.Disk, *lab.PV) {
	n := lab.NewNode(t, delayed)
	d := n.Disk("a")
	pv, claim := occupied(n, d)
	claim.Release()
	waitState(pv, "Waiting")
	return n, d, pv
}

// expectForOwnerOnly tries each way to bind the PV, and then as the claim "data".
func expectForOwnerOnly(t *testing.T, n *lab.Node, pv *lab.PV, d *disk.Disk) {
	t.Helper()
	strangers := []*lab.Claim{n.Claim(), pv.Claim(), pv.Claim(lab.BindCompleted)}
	n.Holds(lab.Settle, "the PV stays reserved", func() bool { return pv.Get().Spec.ClaimRef.Name == "data" })
	if got := n.Claim(lab.Named("data")).WaitBound(); got.UID != pv.UID || strangers[0].Bound() {
		t.Errorf("the owner got %s, or a stranger got a volume", got.Name)
	}
	expectCanaries(t, d, d.Size())
}

func TestRescueKeepsTheDataForItsOwnerOnly(t *testing.T) {
	t.Parallel()
	for state, option := range map[string]lab.Option{"Waiting": delayed, "Retained": lab.Retain} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			n := lab.NewNode(t, option)
			d := n.Disk("a")
			pv, claim := occupied(n, d)
			sh := shellFor(t, n, pv)
			sh.refused("rescue $PV --yes", "is Bound to")
			claim.Release()
			waitState(pv, state)
			if state == "Waiting" {
				sh.ok("list --node $NODE", "Waiting(", "m)", "kubectl diskwarden rescue PV")
				sh.ok("describe $PV", "Delay:", "left, until")
			}
			sh.ok("describe $PV", "Next:", "kubectl diskwarden rescue "+pv.Name)
			sh.refused("rescue $PV", "Last claim", "no terminal")
			sh.refused("rescue $PV --yes --claim data", "NAMESPACE/NAME")
			sh.ok("rescue $PV --dry-run", "dry run")
			pv.WaitPhase(corev1.VolumeReleased)

			// An approval that has waited for a pause does not outlive the rescue.
			sh.ok("pause --node $NODE", "paused", "No wipe is running")
			sh.refused("approve wipe $PV --yes --wait", "waits for a pause")
			sh.atTerminal(commands(t, runbook, "Rescue")[0]).answer("yes").succeeds("is withdrawn", "keeps its data for "+n.Name+"/data", "Create that claim")
			sh.ok("resume --node $NODE", "resumed")
			sh.ok("rescue $PV", "keeps its data")
			n.Restart()
			expectForOwnerOnly(t, n, pv, d)
		})
	}
}

func TestAClearedReservationDoesNotOfferTheData(t *testing.T) {
	t.Parallel()
	n, d, pv := withinItsDelay(t)
	sh := shellFor(t, n, pv)
	n.Stop()
	sh.ok("rescue $PV --yes --patience=1s", "has not confirmed", "keeps its data")
	n.Start()
	waitState(pv, "Reserved")

	// The second round begins with a rescue out of the taint.
	for range 2 {
		pv.ClearClaimRef()
		pv.WaitTaint("HoldsData")
		sh.refused("rescue $PV --yes", "does not show whose data", "--claim NAMESPACE/NAME")
		sh.ok("rescue $PV --yes --claim $NODE/data", "keeps its data")
	}
	sh.ok("cordon $PV")
	sh.ok("uncordon $PV")
	expectForOwnerOnly(t, n, pv, d)
}

func TestWipingARescuedVolumeOffersItToAnyClaim(t *testing.T) {
	t.Parallel()
	n, d, pv := withinItsDelay(t)
	sh := shellFor(t, n, pv)
	sh.ok("rescue $PV --yes")
	settled(pv)
	sh.ok("describe $PV", "Kept for:", "Reserved", "approve wipe")
	sh.ok("approve wipe $PV --yes --wait", "is wiped")
	waitState(pv, "Offered")
	if !pv.Offered() {
		t.Error("the clean volume is still reserved")
	}
	expectCanaries(t, d, 0)
}

func TestRescueOfAPVThatWasDeletedTooUnderAPause(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, delayed)
	d := n.Disk("a")
	pv, claim := occupied(n, d)
	sh := shellFor(t, n, pv)
	sh.set("CLASS", n.Name)
	pv.Delete()
	claim.Release()
	waitState(pv, "Waiting")
	lines := commands(t, runbook, "Pause")
	sh.start(lines[0]).succeeds("paused")
	sh.ok("rescue $PV --yes", "keeps its data")
	sh.start(lines[1]).succeeds("resumed")
	expectForOwnerOnly(t, n, n.WaitPV("a"), d)
}

func TestRescueRacesWithTheStartOfTheWipe(t *testing.T) {
	t.Parallel()
	// aboutToOrder releases a volume, and holds back the write that orders its wipe.
	aboutToOrder := func(t *testing.T) (*lab.Node, *disk.Disk, *lab.PV, *proxy.Hook) {
		n := lab.NewNode(t)
		d := n.Disk("a")
		pv, claim := occupied(n, d)
		order := n.Proxy.Hold(proxy.On(http.MethodPut, "/persistentvolumes/").Containing("diskwarden.io/wiping"))
		claim.Release()
		order.Wait()
		return n, d, pv, order
	}

	t.Run("before the order", func(t *testing.T) {
		t.Parallel()
		n, d, pv, order := aboutToOrder(t)
		shellFor(t, n, pv).ok("rescue $PV --yes --wait=false", "keeps its data")
		order.Release()
		expectForOwnerOnly(t, n, pv, d)
	})

	t.Run("between the order and the first byte", func(t *testing.T) {
		t.Parallel()
		n, d, pv, order := aboutToOrder(t)
		sh := shellFor(t, n, pv)
		asking := sh.atTerminal("kubectl diskwarden rescue $PV").await(question)
		reading := n.Proxy.Hold(proxy.On(http.MethodGet, "/persistentvolumes/"+pv.Name))
		order.Release()
		waitState(pv, "Wiping")
		asking.answer("yes").await("ordered already")
		reading.Release()
		asking.succeeds("keeps its data")
		if policy := pv.Get().Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimDelete {
			t.Errorf("the policy is left as %s", policy)
		}
		expectForOwnerOnly(t, n, pv, d)
	})

	t.Run("too late", func(t *testing.T) {
		t.Parallel()
		n := lab.NewNode(t)
		n.Configure("wiping", "bandwidth: 1Mi\n")
		d := n.FaultyDisk("a", disk.Size(128*disk.MiB))
		pv, claim := occupied(n, d.Disk)
		sh := shellFor(t, n, pv)
		claim.Release()
		n.Until("data is destroyed", func() bool { return d.Canaries() < d.Size() })
		sh.refused("rescue $PV --yes", "it is too late", "destroyed")
		waitState(pv, "Retained")
		n.Configure("wiping", "bandwidth: 0\n")
		sh.ok("approve wipe $PV --yes --wait")
		pv.WaitRecycled()
		sh.refused("rescue $PV --yes", "too late: the wipe has finished")
	})
}

func TestRescueOfAPVThatWasReleasedOutOfATaintAsksForAClaim(t *testing.T) {
	t.Parallel()
	n, d, pv := held(t)
	n.Stop()
	pv.Patch(`{"spec":{"claimRef":{"uid":"of-a-claim-that-never-was"}}}`)
	pv.WaitPhase(corev1.VolumeReleased)
	n.Start()
	pv.WaitStatus("Not wiped")
	sh := shellFor(t, n, pv)
	sh.ok("describe $PV", "rescue "+pv.Name+" --claim NAMESPACE/NAME")
	sh.refused("rescue $PV --yes", "does not show whose data")
	sh.ok("rescue $PV --yes --claim $NODE/data", "keeps its data")
	expectForOwnerOnly(t, n, pv, d)
}

const statefulSet = `{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": %[1]q}, "spec": {
	"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "db"}},
	"template": {"metadata": {"labels": {"app": "db"}}, "spec": {"terminationGracePeriodSeconds": 0,
		"containers": [{"name": "db", "image": "localhost/none", "volumeDevices": [{"name": "data", "devicePath": "/data"}]}]}},
	"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"],
		"storageClassName": %[1]q, "volumeMode": "Block", "resources": {"requests": {"storage": "1Mi"}}}}]}}`

// boundClaims gives the entry under each claim that is bound.
func boundClaims(n *lab.Node) map[string]string {
	entries := map[string]string{}
	for _, pv := range n.PVs() {
		if pv.Status.Phase == corev1.VolumeBound && pv.Labels["diskwarden.io/state"] == "Bound" {
			entries[pv.Spec.ClaimRef.Name] = n.EntryOf(&pv)
		}
	}
	return entries
}

func TestRunbookUndoesTheDeletionOfAStatefulSetsClaims(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, delayed, lab.WaitForFirstConsumer)
	monitor, disks := scrape(t, n), map[string]*disk.Disk{}
	for _, entry := range []string{"a", "b", "c", "d"} {
		disks[entry] = n.Disk(entry)
	}
	n.Start()
	n.Until("all are offered", func() bool { return len(n.Offered()) == len(disks) })
	n.Cluster.Apply(t, fmt.Sprintf(statefulSet, n.Name))
	var before map[string]string
	n.Until("each replica has a volume", func() bool { before = boundClaims(n); return len(before) == 3 })
	for _, entry := range before {
		disks[entry].Fill()
		monitor.waitScraped(n, fmt.Sprintf(`state="Bound", pv=%q`, n.Find(entry).Name))
	}

	// The mistake. One replica then comes up empty on the spare, and two stay Pending.
	kubectl := func(args ...string) { n.Cluster.Kubectl(t, append(args, "--namespace", n.Name)...) }
	kubectl("scale", "statefulset", "db", "--replicas=0")
	kubectl("delete", "pvc", "--all")
	kubectl("scale", "statefulset", "db", "--replicas=3")
	n.Until("the spare is taken", func() bool { return len(n.Offered()) == 0 && len(boundClaims(n)) == 1 })
	page := fmt.Sprintf(`ALERTS{alertname="DiskwardenMassRelease", alertstate="firing", storage_class=%q}`, n.Name)
	n.Until("the alert fires", func() bool { return len(monitor.query(page)) == 1 })

	sh := newShell(t, n.Cluster.Config)
	for name, value := range map[string]string{"CLASS": n.Name, "NAMESPACE": n.Name, "STATEFULSET": "db", "REPLICAS": "3"} {
		sh.set(name, value)
	}
	sh.follow("1. Stop the wipes").succeeds("No wipe is running")
	sh.follow("2. Stop the workload").succeeds("Waiting(")
	said := sh.follow("3. Rescue the volumes").succeeds("3 of 3 volumes rescued")
	empty := regexp.MustCompile(`kubectl delete pvc \S+ \S+`).FindAllString(said, -1)
	if len(empty) != 1 {
		t.Fatalf("it advises %q, want the one claim that took the spare", empty)
	}
	sh.start(empty[0]).succeeds()
	n.Until("the spare is released", func() bool { return strings.Contains(sh.ok("list --class $CLASS"), "Waiting(Paused)") })
	// The spare's last claim has the name of a replica's, and must not take that one's place.
	sh.refused("rescue --namespace $NAMESPACE --yes", "would all be reserved")
	sh.follow("4. Start again").succeeds("Waiting(Paused)", "resumed")

	n.Until("each replica is back on its own disk", func() bool {
		pods, err := n.Cluster.Client.CoreV1().Pods(n.Name).List(t.Context(), metav1.ListOptions{LabelSelector: "app=db", FieldSelector: "spec.nodeName=" + n.Name})
		return err == nil && len(pods.Items) == 3 && fmt.Sprint(boundClaims(n)) == fmt.Sprint(before)
	})
	for _, entry := range before {
		expectCanaries(t, disks[entry], disks[entry].Size())
	}
}

func TestLookingAtFoundDataDoesNotEraseIt(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem)
	n.MountedDisk("a")
	n.WriteSecret("a")
	n.Start()
	pv := n.WaitTainted("a", "HoldsData")
	sh := shellFor(t, n, pv)
	sh.refused("rescue $PV --claim $NODE/look", "policy becomes Retain")
	sh.ok("rescue $PV --claim $NODE/look --yes", "keeps its data")
	look := pv.Bind(lab.Named("look"))
	waitState(pv, "Bound")
	look.Release()
	waitState(pv, "Retained")
	if pv.Path != n.Path("a") || !n.HasSecret("a") {
		t.Errorf("the PV names %s, and the data's survival is %t", pv.Path, n.HasSecret("a"))
	}
}

func TestRescuedDirectoryKeepsItsDoorAndItsPolicy(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem, delayed)
	n.MountedDisk("a")
	n.Start()
	pv := n.WaitOffered("a")
	claim := pv.Bind(lab.Named("data"))
	n.WriteSecret("a")
	waitState(pv, "Bound")
	pv.Delete()
	claim.Release()
	waitState(pv, "Waiting")
	shellFor(t, n, pv).ok("rescue $PV --yes", "keeps its data")
	next := n.Claim(lab.Named("data")).WaitBound()
	if policy := next.Get().Spec.PersistentVolumeReclaimPolicy; next.Path != pv.Path || !n.HasSecret("a") || policy != corev1.PersistentVolumeReclaimDelete {
		t.Errorf("the claim got %s under %s, in place of %s", next.Path, policy, pv.Path)
	}
}

func TestRescueGivesAFailedDiskToOneClaim(t *testing.T) {
	t.Parallel()
	for _, data := range []string{"left by a move", "found"} {
		t.Run(data, func(t *testing.T) {
			t.Parallel()
			n := lab.NewNode(t)
			smart, d := withSmartctl(t, n, ""), n.Disk("a")
			var pv *lab.PV
			if data == "found" {
				d.Fill()
				n.Start()
				pv = settled(n.WaitTainted("a", "HoldsData"))
			} else {
				pv, _ = occupied(n, d)
				shellFor(t, n, pv).ok("replace $PV --yes --allow=owner", "Do not pull")
			}
			smart.report(d, failingReport)
			pv.WaitHealth("Failed")
			sh := shellFor(t, n, pv)
			sh.ok("rescue $PV --yes --claim $NODE/save", "copy what still reads", "keeps its data for")
			sh.ok("describe $PV", "Failed", "Reserved", "Create the claim")
			claim := pv.Bind(lab.Named("save"))
			waitState(pv, "Bound")
			claim.Release()
			waitState(pv, "Retained")
			expectCanaries(t, d, d.Size())
			sh.ok("approve wipe $PV --yes --wait", "is wiped, verified and retired")
		})
	}
}
