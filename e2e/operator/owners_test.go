package operator

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// These tests have real custom resources, and play their operators by hand.

func customOwner(t *testing.T, n *lab.Node, group, kind, spec string, above ...metav1.OwnerReference) metav1.OwnerReference {
	plural := strings.ToLower(kind) + "s"
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "%[1]s.%[2]s"},
		"spec": {"group": %[2]q, "scope": "Namespaced", "names": {"kind": %[3]q, "plural": %[1]q}, "versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, plural, group, kind))
	var owners string
	for _, o := range above {
		owners = fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q}`, o.APIVersion, o.Kind, o.Name, o.UID)
	}
	var uid []byte
	n.Until("the kind is served", func() bool {
		create := n.Cluster.Command(t, tools.Kubectl, "create", "--validate=false", "-n", n.Name, "-f", "-", "-o", "jsonpath={.metadata.uid}")
		create.Stdin = strings.NewReader(fmt.Sprintf(`{"apiVersion": "%s/v1", "kind": %q, "metadata": {"name": "db", "ownerReferences": [%s]}, "spec": %s}`, group, kind, owners, spec))
		uid, _ = create.Output() // empty on an error
		return len(uid) > 0
	})
	return metav1.OwnerReference{APIVersion: group + "/v1", Kind: kind, Name: "db", UID: types.UID(uid), Controller: new(true)}
}

// addInstance makes a pod and its claim, as an operator that has no StatefulSet does.
func addInstance(t *testing.T, n *lab.Node, owner metav1.OwnerReference, name string) (pv *lab.PV) {
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": %[1]q, "namespace": %[2]q},
		"spec": {"storageClassName": %[2]q, "volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}`, name, n.Name))
	pod := podOn(&lab.Claim{Name: name}, name)
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	createPod(t, n, pod)
	n.Cluster.Kubectl(t, "wait", "--for=condition=Ready", "--timeout="+scope.Patience.String(), "pod/"+name, "-n", n.Name)
	for _, found := range n.PVs() {
		if ref := found.Spec.ClaimRef; ref != nil && ref.Name == name {
			pv = n.Find(n.EntryOf(&found))
		}
	}
	waitState(pv, "Bound")
	return pv
}

// withDisks starts a node that has that many sound disks, and a kubelet.
func withDisks(t *testing.T, count int, options ...lab.Option) (*lab.Node, map[string]*disk.Disk) {
	n, disks := lab.NewNode(t, options...), map[string]*disk.Disk{}
	for i := range count {
		disks[fmt.Sprint(i)] = n.Disk(fmt.Sprint(i), disk.Size(8*disk.MiB))
	}
	n.Start()
	n.RunPods()
	for entry := range disks {
		settled(n.WaitOffered(entry)).WaitHealth("Healthy")
	}
	return n, disks
}

func TestReplaceKnowsASuccessorWithANewName(t *testing.T) {
	t.Parallel()
	n, disks := withDisks(t, 3)
	cluster := customOwner(t, n, "postgresql.cnpg.io", "Cluster", `{"instances": 2}`)
	old := addInstance(t, n, cluster, "pg-1")
	disks[old.Entry].Fill()
	sh := shellFor(t, n, old)
	sh.refused("replace $PV --yes", "has only 1 of its 2 pods")
	addInstance(t, n, cluster, "pg-2")

	replace := sh.start("kubectl diskwarden replace $PV --yes --keep-data=false").await("to make a pod in place of pg-1")
	expectCanaries(t, disks[old.Entry], disks[old.Entry].Size())
	addInstance(t, n, cluster, "pg-3")
	replace.succeeds("pg-3 is Ready", "safe to pull")
	expectCanaries(t, disks[old.Entry], 0)
}

// denyEvictions stands in for a webhook in the node's namespace.
func denyEvictions(t *testing.T, n *lab.Node, unless, message string) {
	n.Cluster.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": [
		{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "evictions-%[1]s"}, "spec": {
			"matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/eviction"]}]},
			"validations": [{"expression": "request.namespace != '%[1]s' || %[2]s", "message": %[3]q}]}},
		{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "evictions-%[1]s"},
			"spec": {"policyName": "evictions-%[1]s", "validationActions": ["Deny"]}}]}`, n.Name, unless, message))
	n.Until("the policy is in force", func() bool {
		err := n.Cluster.Client.CoreV1().RESTClient().Post().AbsPath("/api/v1/namespaces", n.Name, "pods/none/eviction").SetHeader("Content-Type", "application/json").
			Body([]byte(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "none"}}`)).Do(t.Context()).Error()
		return err != nil && strings.Contains(err.Error(), message)
	})
}

func TestADryRunIsOneForAdmissionToo(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, lab.NewNode(t, lab.WaitForFirstConsumer))
	d.spare("spare")
	denyEvictions(t, d.Node, "request.dryRun", "taken for a real eviction")
	d.sh.ok("replace $PV --dry-run", "would go ahead")
}

// printedCommand is the one that a hand-off has printed with that text.
func printedCommand(j *job, text string) string {
	return regexp.MustCompile(`(?m)^ +(.*` + text + `.*)$`).FindStringSubmatch(j.await("to be deleted").text())[1]
}

func TestReplaceHandsOffToStrimziUnderItsDrainCleaner(t *testing.T) {
	t.Parallel()
	n, disks := withDisks(t, 3)
	podSet := customOwner(t, n, "core.strimzi.io", "StrimziPodSet", `{"pods": [{}, {}]}`)
	old := addInstance(t, n, podSet, "kafka-0")
	addInstance(t, n, podSet, "kafka-1")
	disks[old.Entry].Fill()
	denyEvictions(t, n, "false", "The pod will be rolled by the Strimzi Cluster Operator")
	sh := shellFor(t, n, old)
	replace := sh.start("kubectl diskwarden replace $PV --yes")
	sh.start(printedCommand(replace, "delete-pod-and-pvc")).succeeds("pod/kafka-0 annotated")
	n.Cluster.Kubectl(t, "delete", "pod/kafka-0", "pvc/kafka-0", "-n", n.Name)
	replace.succeeds("Drain Cleaner", "It is for its owner", "Do not pull")
	waitState(old, "Retained")
	expectCanaries(t, disks[old.Entry], disks[old.Entry].Size())
}

func TestReplaceHandsOffAndKeepsWhatTheOwnerDeletes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ group, top, owner, needs, command, made string }{
		"Scylla":        {"scylla.scylladb.com", "ScyllaCluster", "ScyllaDBDatacenter", "", "scylla/replace", "service/db-1 labeled"},
		"cass-operator": {"cassandra.datastax.com", "Fleet", "CassandraDatacenter", "CassandraTask", "replacenode", "created"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, disks := withDisks(t, 6, lab.WaitForFirstConsumer)
			owner := customOwner(t, n, c.group, c.owner, "{}", customOwner(t, n, c.group, c.top, "{}"))
			if n.Cluster.Kubectl(t, "create", "service", "clusterip", "db-1", "--clusterip=None", "-n", n.Name); c.needs != "" {
				customOwner(t, n, "control.k8ssandra.io", c.needs, "{}")
				n.Cluster.Kubectl(t, "patch", "crd/cassandratasks.control.k8ssandra.io", "--type=json", "-p", `[{"op": "add", "path": "/spec/versions/-",
					"value": {"name": "v1alpha1", "served": true, "storage": false, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}}]`)
			}
			db := n.Database(lab.WithLog, func(set *appsv1.StatefulSet) {
				set.OwnerReferences, set.Spec.Replicas = []metav1.OwnerReference{owner}, new(int32(2))
			})
			old := db.WaitSettled()[1]
			log := n.Cluster.Kubectl(t, "get", "pvc/log-db-1", "-n", n.Name, "-o", "jsonpath={.spec.volumeName}")
			sh := shellFor(t, n, old)
			replace := sh.start("kubectl diskwarden replace $PV --yes")
			sh.start(printedCommand(replace, c.command)).succeeds(c.made)
			if now := db.Volume(1); now == nil || sh.needs(now) != "FinishMove" {
				t.Fatal("the replica is touched, or its move does not show")
			}
			n.Cluster.Kubectl(t, "delete", "--wait=false", "pvc/data-db-1", "pvc/log-db-1", "pod/db-1", "-n", n.Name)
			replace.succeeds("of "+c.owner, "of "+c.top, "Hand-off:", "Do not pull")
			for entry := range disks {
				if pv := n.Find(entry); pv.Name == log || pv.Name == old.Name {
					waitState(pv, "Retained")
				}
			}
		})
	}
}

func TestRunbookTakesReplicasOffANodeThatIsDown(t *testing.T) {
	t.Parallel()
	n, _ := withDisks(t, 2, lab.WaitForFirstConsumer)
	db := n.Database(lab.WithLog, func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
	old, other := db.WaitSettled()[0], lab.NewNode(t)
	other.Configure("storageClassMap", strings.Replace(other.ConfigEntry(), other.Name+":", n.Name+":", 1))
	for i := range 4 {
		other.Disk(fmt.Sprint("far", i))
	}
	other.Start()
	n.Cluster.Kubectl(t, "scale", "sts/db", "--replicas=2", "-n", n.Name)
	n.Until("the second replica runs", func() bool { return len(db.Settled()) == 2 })

	n.Stop()
	n.Cluster.Kubectl(t, "patch", "node", n.Name, "--subresource=status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
	sh := shellFor(t, n, old)
	if needs := sh.needs(old); needs != "RestoreNode" {
		t.Errorf("it needs %q", needs)
	}
	sh.ok("describe $PV", "is NotReady", "out-of-service", "replace --node "+n.Name)
	sh.refused("replace --node $NODE --yes --force", "nothing was changed", "db-0 cannot end", "taint node "+n.Name)
	if old.Get().Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Error("the refusal has changed the PV")
	}
	sh.follow("A node that is down").succeeds("data-db-0 is deleted", "db-0 is Ready on "+other.Name, "Do not pull", "is NotReady")
	if old.Get().Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Error("the old volume would be wiped when its node returns")
	}
}

func TestReplaceEmptiesANodeAndThenErasesIt(t *testing.T) {
	t.Parallel()
	n, disks := withDisks(t, 3, lab.WaitForFirstConsumer)
	db := n.Database(lab.WithLog, func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
	old, other := db.WaitSettled()[0], lab.NewNode(t)
	disks[old.Entry].Fill()
	other.Configure("storageClassMap", strings.Replace(other.ConfigEntry(), other.Name+":", n.Name+":", 1))
	other.Disk("a")
	other.Start()
	settled(other.WaitOffered("a")).WaitHealth("Healthy")
	sh := shellFor(t, n, old)
	sh.refused("replace --node $NODE --yes --allow=siblings", "no node has a fitting volume for each")
	other.Disk("b")
	settled(other.WaitOffered("b")).WaitHealth("Healthy")
	sh.ok("replace --node $NODE --yes --allow=siblings", "db-0 is Ready on "+other.Name, "Do not pull", "retire --node "+n.Name)
	expectCanaries(t, disks[old.Entry], disks[old.Entry].Size())
	if said := sh.ok("replace --node $NODE --yes --keep-data=false --allow=siblings"); strings.Count(said, "wiped, and safe to pull") != len(disks) {
		t.Error("not every disk may be pulled")
	}
	expectCanaries(t, disks[old.Entry], 0)
}
