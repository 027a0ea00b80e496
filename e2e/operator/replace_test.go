package operator

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// database is a node with a running lab.Database, each replica's data on a disk of its own.
type database struct {
	*lab.Node
	t       *testing.T
	db      *lab.Database
	kubelet *lab.Kubelet
	pvs     []*lab.PV
	disks   []*disk.Faulty
	// sh has $PV set to the volume of db-1.
	sh *shell
}

func newDatabase(t *testing.T, n *lab.Node, options ...lab.DatabaseOption) *database {
	d := &database{Node: n, t: t}
	byEntry := map[string]*disk.Faulty{}
	for _, entry := range []string{"a", "b", "c"} {
		byEntry[entry] = n.FaultyDisk(entry, disk.Size(8*disk.MiB))
	}
	n.Start()
	d.kubelet, d.db = n.RunPods(), n.Database(options...)
	d.pvs = d.db.WaitSettled()
	for _, pv := range d.pvs {
		d.disks = append(d.disks, byEntry[pv.Entry])
		byEntry[pv.Entry].Fill()
	}
	d.sh = shellFor(t, n, d.pvs[1])
	return d
}

func (d *database) spare(entry string) *lab.PV {
	d.Disk(entry, disk.Size(8*disk.MiB))
	pv := settled(d.WaitOffered(entry))
	pv.WaitHealth("Healthy")
	return pv
}

// fingerprint changes with any write to the PVs' marks, the claims or the pods.
func (d *database) fingerprint() string {
	return d.Cluster.Kubectl(d.t, "get", "pods,pvc", "-n", d.Name, "-o", "jsonpath={range .items[*]}{.metadata.uid} {.metadata.deletionTimestamp} {end}") +
		fmt.Sprint(slices.ContainsFunc(d.PVs(), func(pv corev1.PersistentVolume) bool {
			return pv.Annotations["diskwarden.io/moving"]+pv.Annotations["diskwarden.io/cordon"] != "" || pv.Spec.PersistentVolumeReclaimPolicy != "Delete"
		}))
}

func (d *database) refuses(args string, texts ...string) string {
	d.t.Helper()
	before := d.fingerprint()
	said := d.sh.refused("replace $PV --yes "+args, append([]string{"nothing was changed"}, texts...)...)
	if after := d.fingerprint(); after != before {
		d.t.Fatalf("a refusal changed %s to %s", before, after)
	}
	return said
}

func (d *database) waitHealthyReplicas(count string) {
	d.Until("the budget counts "+count+" healthy pods", func() bool {
		return d.Cluster.Kubectl(d.t, "get", "pdb/db", "-n", d.Name, "-o", "jsonpath={.status.currentHealthy}") == count
	})
}

// expectMoved checks that db-1 alone has another volume, and the others their data.
func (d *database) expectMoved() {
	d.t.Helper()
	for i, now := range d.db.WaitSettled() {
		if moved := now.UID != d.pvs[i].UID; moved != (i == 1) {
			d.t.Errorf("db-%d has moved: %t", i, moved)
		} else if !moved {
			expectCanaries(d.t, d.disks[i].Disk, d.disks[i].Size())
		}
	}
}

// lastCommand is the one that some output ends with.
func lastCommand(said string) string {
	return strings.TrimSpace(said[strings.LastIndex(said, "kubectl "):])
}

func wipeCount(n *lab.Node) int { return strings.Count(n.Logs(), `"msg":"wipe record"`) }

func TestReplaceRefusesUntilItIsSafeAndThenKeepsTheData(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.refuses("", "no spare for db-1", "add --allow=no-spare")
	d.refuses("--force --keep-data=false", "which takes a spare")
	d.sh.refused("replace $PV --allow=spares", "use no-spare, siblings, owner")

	spare := d.spare("spare")
	d.PatchNode(`{"spec":{"taints":[{"key":"repair","effect":"NoSchedule"}]}}`)
	d.refuses("", "no spare for db-1", "has the taint repair")
	d.PatchNode(`{"spec":{"taints":null,"unschedulable":true}}`)
	d.refuses("", "no spare for db-1", "is cordoned")
	d.PatchNode(`{"spec":{"unschedulable":false}}`)
	// Under OnDelete a new template applies only to the next pod.
	for spec, why := range map[string]string{
		`{"nodeSelector":{"rack":"b"}}`: "node selector",
		`{"affinity":{"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[
			{"topologyKey":"kubernetes.io/hostname","labelSelector":{"matchLabels":{"app":"db"}}}]}}}`: "anti-affinity to db-0",
	} {
		template := func(spec string) {
			d.Cluster.Kubectl(t, "patch", "sts/db", "-n", d.Name, "--type=merge", "-p",
				`{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null},"template":{"spec":`+spec+`}}}`)
		}
		template(spec)
		d.refuses("", "no spare for db-1", why)
		template(`{"nodeSelector":null,"affinity":null}`)
	}
	d.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"incident"}}}`)
	d.refuses("--force", "is paused (incident)")
	d.PatchNode(`{"metadata":{"annotations":null}}`)

	d.kubelet.SetReady("db-2", false)
	d.waitHealthyReplicas("2")
	d.refuses("", "db-2 is not Ready")
	if said := d.refuses("--force", "db-1 may not be evicted"); strings.Contains(said, "add --allow") {
		t.Error("a waiver is offered against a budget")
	}
	d.kubelet.SetReady("db-2", true)
	d.db.WaitSettled()

	before := d.fingerprint()
	d.sh.refused("replace $PV", "no terminal")
	d.sh.refused("replace $PV --yes --uid other", "another PV")
	d.sh.ok("replace $PV --dry-run", "StatefulSet "+d.Name+"/db", "the spare "+spare.Name, "db-0, Ready", "(Healthy)", "keep their data", "dry run")
	d.sh.atTerminal("kubectl diskwarden replace $PV").answer("no").fails("nothing was changed")
	if d.fingerprint() != before {
		t.Fatal("something was changed without consent")
	}

	said := d.sh.atTerminal("kubectl diskwarden replace $PV").answer("yes").succeeds("is deleted", "db-1 is Ready", spare.Name, "Do not pull")
	if strings.Contains(said, "safe to pull") || strings.Count(said, question) != 1 {
		t.Error("it did not ask once, or said to pull")
	}
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
	d.sh.start(lastCommand(said) + " --yes").succeeds("safe to pull")
	d.expectMoved()
	expectCanaries(t, d.disks[1].Disk, 0)
	if wipes := wipeCount(d.Node); wipes != 1 {
		t.Errorf("%d wipes, want 1", wipes)
	}
	d.sh.ok("replace $PV", "safe to pull")
	d.sh.ok("records --node $NODE", d.pvs[1].Name, d.Name+"/data-db-1", "Wiped", "Retired", "Clear", "admin")
}

func TestReplaceCarriesOnWhereverItIsKilled(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	through := proxy.Start(t, d.Cluster.Config)
	sh := newShell(t, through.Config())
	writes := append(lab.MoveWrites(), proxy.WriteTo("persistentvolumes/").Containing("approve-retire"), proxy.WriteTo("nodes/").Containing("locate"))
	podUID := func() string {
		return d.Cluster.Kubectl(t, "get", "pod/db-1", "-n", d.Name, "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
	}
	runs, evicted := 0, podUID()
	lab.KillAtEach(t, scope.Patience, through, writes, func() func() {
		if runs++; runs == 3 {
			// The worst case: the evicted pod is back on its old claim.
			d.Until("the pod has been replaced", func() bool { return !slices.Contains([]string{"", evicted}, podUID()) })
			d.db.WaitSettled()
			expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
		}
		job := sh.start("exec kubectl-diskwarden replace --yes --keep-data=false " + d.pvs[1].Name)
		return func() { job.process.Kill() }
	})
	sh.ok("replace --yes --keep-data=false "+d.pvs[1].Name, "safe to pull")
	d.expectMoved()
	expectCanaries(t, d.disks[1].Disk, 0)
	if wipes, deletions := wipeCount(d.Node), through.Count(proxy.On(http.MethodDelete, "/pods/")); wipes != 1 || deletions != 0 {
		t.Errorf("%d wipes and %d deletions of pods, want 1 and 0", wipes, deletions)
	}
}

func TestReplaceLosesNoClaimToABudgetThatClosesAtTheLastMoment(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("s0")
	d.spare("s1")
	through := proxy.Start(t, d.Cluster.Config)
	eviction := through.Hold(lab.MoveWrites()[1])
	first := newShell(t, through.Config()).start("kubectl diskwarden replace --yes --patience=1s " + d.pvs[1].Name)
	eviction.Wait()
	d.sh.refused("replace --yes "+d.pvs[0].Name, "db-1 is being moved")

	d.kubelet.SetReady("db-2", false)
	d.waitHealthyReplicas("2")
	eviction.Release()
	first.fails("is not moved", "may not be evicted")
	if now := d.db.Volume(1); now == nil || now.UID != d.pvs[1].UID || d.sh.needs(now) != "" {
		t.Error("the refusal has cost the replica its volume, or left its mark")
	}
}

func TestReplaceBesideADamagedSiblingTakesItsWaiver(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	d.disks[0].Fail()
	d.pvs[0].WaitHealth("Failed")
	d.refuses("--allow=no-spare", "db-0 is on a disk that is Failed", "add --allow=no-spare,siblings")
	d.sh.ok("replace $PV --yes --allow=siblings", "db-0, Ready", "(Failed)", "Waived:", "keep their data", "db-1 is Ready", "Do not pull")
	waitState(d.pvs[1], "Retained")
	d.expectMoved()
	expectCanaries(t, d.disks[1].Disk, d.disks[1].Size())
	d.sh.refused("replace $PV --yes --keep-data=false", "db-0 is on a disk that is Failed")
	d.sh.ok("replace $PV --yes --keep-data=false --allow=siblings", "deleted claim", "db-0, Ready", "safe to pull")
	expectCanaries(t, d.disks[1].Disk, 0)
}

// The spare will be the disk that goes into the same bay.
func TestReplaceWithNoSpareDoesNotWaitForOne(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	said := d.sh.ok("replace $PV --yes --allow=no-spare", "stays Pending", "Do not pull")
	d.sh.refused("replace $PV --yes --force --keep-data=false", "no new pod is Ready")
	d.sh.start(lastCommand(said) + " --yes").succeeds("safe to pull")
	d.disks[1].Pull()
	d.Disk(d.pvs[1].Entry)
	d.expectMoved()
}

func TestReplaceMovesEveryReplicaOfADiskInTurn(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WaitForFirstConsumer)
	shared := disk.New(t)
	parts := shared.Partition(4*disk.MiB, 4*disk.MiB, 4*disk.MiB)
	n.Link("p0", parts[0])
	n.Link("p1", parts[1])
	n.Start()
	n.RunPods()
	db := n.Database(func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(2)) })
	old := db.WaitSettled()
	parts[0].Fill()
	parts[1].Fill()
	// The smallest free volume, which the scheduler would prefer, is on the same disk.
	n.Link("p2", parts[2])
	n.Disk("s0")
	settled(n.WaitOffered("p2"))
	settled(n.WaitOffered("s0")).WaitHealth("Healthy")
	sh := shellFor(t, n, old[0])
	sh.refused("replace $PV --yes", "no spare for db-1")

	n.Disk("s1")
	settled(n.WaitOffered("s1")).WaitHealth("Healthy")
	sh.refused("replace $PV --yes --keep-data=false", "may still be empty", "add --allow=siblings")
	said := sh.refused("replace $PV --yes --keep-data=false --allow=siblings", "data-db-0 is deleted", "db-0 is Ready", "data-db-1 is deleted", "db-1 is Ready", "space outside this volume")
	for _, pv := range db.WaitSettled() {
		if !strings.HasPrefix(pv.Entry, "s") {
			t.Errorf("a replica is on %s", pv.Entry)
		}
	}
	expectCanaries(t, shared, 0)
	if wipes := wipeCount(n); wipes != 3 {
		t.Errorf("%d wipes for three volumes", wipes)
	}
	erase, _, _ := strings.Cut(lastCommand(said), "\n")
	sh.start(erase + " --yes").succeeds("safe to pull")
}

func TestReplaceStopsForAPauseAndOffersNothingOfItsDiskMeanwhile(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WaitForFirstConsumer)
	shared := disk.New(t)
	parts := shared.Partition(3*disk.MiB, 3*disk.MiB, 3*disk.MiB, 3*disk.MiB)
	n.Link("p0", parts[0])
	n.Link("p1", parts[1])
	n.Start()
	kubelet := n.RunPods()
	db := n.Database(func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(2)) })
	old := db.WaitSettled()
	n.Link("released", parts[2])
	released := settled(n.WaitOffered("released"))
	released.SetPolicy(corev1.PersistentVolumeReclaimRetain)
	released.Bind().Release()
	waitState(released, "Retained")
	parts[3].Fill()
	n.Link("held", parts[3])
	held := settled(n.WaitTainted("held", "HoldsData"))
	for _, entry := range []string{"s0", "s1"} {
		n.Disk(entry)
		settled(n.WaitOffered(entry)).WaitHealth("Healthy")
	}

	through := proxy.Start(t, n.Cluster.Config)
	deletion := through.Hold(lab.MoveWrites()[2])
	first := newShell(t, through.Config()).start("kubectl diskwarden replace --yes --patience=3s " + old[0].Name)
	deletion.Wait()
	kubelet.SetReady("db-0", false)
	deletion.Release()
	first.await("db-0 to be Ready")
	released.SetPolicy(corev1.PersistentVolumeReclaimDelete)
	held.Approve(lab.Wipe)
	held.Wait("is wiped and kept back", func(pv *corev1.PersistentVolume) bool {
		return pv.Labels["diskwarden.io/taint"] == "Cordoned" && pv.Annotations["diskwarden.io/wiping"] == ""
	})
	released.WaitGone()
	n.WaitTainted("released", "Cordoned")

	n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/pause":"incident"}}}`)
	kubelet.SetReady("db-0", true)
	first.fails("db-0 is Ready", "is not moved")
	sh := shellFor(t, n, old[0])
	if db.WaitSettled()[1].UID != old[1].UID {
		t.Fatal("a claim was deleted under the pause")
	}
	sh.ok("resume --node $NODE")
	sh.start(lastCommand(sh.ok("replace $PV --yes", "db-1 is Ready", "Do not pull")) + " --yes").succeeds("To erase the whole disk")
	expectCanaries(t, shared, 0)
}

// A second node has the only spare.
func TestReplaceKnowsWhatKeepsAPodOffASpare(t *testing.T) {
	t.Parallel()
	n, other := lab.NewNode(t, lab.WaitForFirstConsumer), lab.NewNode(t)
	n.Disk("a")
	n.Disk("b")
	n.Start()
	n.RunPods()
	db := n.Database(lab.WithLog, func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
	sh := shellFor(t, n, db.WaitSettled()[0])
	other.Configure("storageClassMap", strings.Replace(other.ConfigEntry(), other.Name+":", n.Name+":", 1))
	other.Disk("far")
	other.Start()
	settled(other.WaitOffered("far")).WaitHealth("Healthy")
	sh.refused("replace $PV --yes", "log-db-0 keeps its data", "only replica", "its other claim log-db-0 keeps it on its node", "add --allow=no-spare,siblings")

	n.Disk("near")
	settled(n.WaitOffered("near")).WaitHealth("Healthy")
	claimUID := func() string {
		return n.Cluster.Kubectl(t, "get", "pvc/log-db-0", "-n", n.Name, "-o", "jsonpath={.metadata.uid}")
	}
	log := claimUID()
	sh.ok("replace $PV --yes --allow=siblings", "db-0 is Ready on "+n.Name)
	if db.WaitSettled()[0].Entry != "near" || claimUID() != log {
		t.Error("the replica did not move its one claim and keep the other")
	}
}

func TestReplaceOfOtherOwners(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	bare := n.Disk("bare")
	n.Start()
	pv := n.WaitOffered("bare")
	createPod(t, n, podOn(pv.Bind(lab.Named("data")), "lone"))
	bare.Fill()
	waitState(pv, "Bound")
	sh := shellFor(t, n, pv)
	sh.refused("replace $PV --yes", "nothing would make a new claim", "lone has no controller")
	expectCanaries(t, bare, bare.Size())
	sh.refused("replace $PV --yes --force --keep-data=false", "takes a spare and an owner")
	sh.ok("replace $PV --yes --allow=owner", "no workload is known", "Do not pull")
	sh.refused("replace $PV --yes --force --keep-data=false", "no new pod is Ready", "retire it")
	expectCanaries(t, bare, bare.Size())

	n.Disk("a")
	n.RunPods()
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "cache", "namespace": %[1]q},
		"spec": {"selector": {"matchLabels": {"app": "cache"}}, "template": {"metadata": {"labels": {"app": "cache"}}, "spec": {
			"containers": [{"name": "main", "image": "localhost/none", "volumeDevices": [{"name": "scratch", "devicePath": "/dev/scratch"}]}],
			"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {
				"storageClassName": %[1]q, "volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}}}]}}}}`, n.Name))
	t.Cleanup(func() { _ = n.Cluster.Command(t, tools.Kubectl, "delete", "deployment/cache", "-n", n.Name).Run() })
	scratch := n.WaitPV("a")
	waitState(scratch, "Bound")
	n.Disk("b")
	settled(n.WaitOffered("b")).WaitHealth("Healthy")
	sh.ok("replace --yes --allow=siblings --keep-data=false "+scratch.Name, "ReplicaSet", "of Deployment", "is Ready on", "safe to pull")
	claims, err := n.Cluster.Client.CoreV1().PersistentVolumeClaims(n.Name).List(t.Context(), metav1.ListOptions{})
	scope.Must(t, err)
	if len(claims.Items) != 1 || claims.Items[0].Spec.VolumeName != n.Find("b").Name {
		t.Errorf("the claims are %v, want one on the spare", claims.Items)
	}
}
