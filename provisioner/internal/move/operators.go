package move

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// operator is what its own documentation or source says of one well-known owner.
// The sources are these files in each operator's repository:
//
//   - Strimzi: proc-manual-delete-pod-pvc-kafka.adoc, ManualPodCleaner.java, and the Drain Cleaner's ValidatingWebhook.java.
//   - CloudNativePG: storage.md and kubectl-plugin.md.
//   - Zalando: user.md, on making volumes smaller.
//   - ECK: storage-recommendations.asciidoc.
//   - MinIO: its operator documents no procedure, but recover-after-drive-failure.rst says that an empty drive is healed.
//   - Scylla: replace-nodes.md.
//   - cass-operator: cassandradatacenter_types.go.
type operator struct {
	name string
	// It has the pods whose nearest custom owner is of one of these kinds, and those with the label brand.
	group string
	kinds []string
	brand label
	// cluster is the label that names the application, where the owners may not show that.
	cluster string

	// harm is why deleting a replica's pod and claim is not its way. Empty means that it is.
	harm string
	// allClaims says that a replica's claims must go together.
	allClaims bool
	// primary marks the pod that needs a switchover first.
	primary    label
	switchover string
	// shieldsPods says that it may forbid every eviction, and restart its pods itself.
	shieldsPods bool
	// lateClaims says that it makes a missing claim in its own time, for the pod that waits.
	lateClaims bool
	// procedure is how it has one replica rebuilt. See procedureFor for the placeholders.
	procedure []Step
}

type label struct{ key, value string }

func (l label) on(labels map[string]string) bool { return l.key != "" && labels[l.key] == l.value }

// Step is one step of an owner's procedure.
type Step struct {
	Text string
	// Kubectl has the arguments of a command, if there is one, and Input what it reads.
	Kubectl []string
	Input   string
}

var deleteByHand = []Step{{Text: "Delete its claims and its pod", Kubectl: []string{"delete", "--namespace={namespace}", "--wait=false", "{claims}", "pod/{pod}"}}}

var operators = []operator{
	{
		name: "Strimzi", group: "core.strimzi.io", kinds: []string{"StrimziPodSet"}, cluster: "strimzi.io/name",
		allClaims: true, shieldsPods: true, lateClaims: true,
		procedure: []Step{
			{Text: "Check that no partition is under-replicated, since Strimzi does not"},
			{Text: "Have Strimzi delete the pod and all of its claims, at its next reconciliation", Kubectl: []string{"annotate", "--namespace={namespace}", "pod", "{pod}", "strimzi.io/delete-pod-and-pvc=true"}},
		},
	},
	{
		name: "CloudNativePG", group: "postgresql.cnpg.io", kinds: []string{"Cluster"},
		allClaims: true, primary: label{"cnpg.io/instanceRole", "primary"}, switchover: "kubectl cnpg promote", procedure: deleteByHand,
	},
	{
		name: "Zalando's Postgres operator", group: "acid.zalan.do", kinds: []string{"postgresql"}, brand: label{"application", "spilo"}, cluster: "cluster-name",
		primary: label{"spilo-role", "master"}, switchover: "patronictl switchover",
	},
	{name: "ECK", group: "elasticsearch.k8s.elastic.co", kinds: []string{"Elasticsearch"}},
	{name: "the MinIO operator", group: "minio.min.io", kinds: []string{"Tenant"}},
	{
		name: "the Scylla operator", group: "scylla.scylladb.com", kinds: []string{"ScyllaDBDatacenter", "ScyllaCluster"},
		harm: "a member that merely loses its claim cannot rejoin",
		procedure: []Step{
			{Text: "Check that nodetool status shows the member as DN, since replacing a live one is not safe"},
			{Text: "Have the operator replace it", Kubectl: []string{"label", "--namespace={namespace}", "service", "{pod}", "scylla/replace="}},
			{Text: "Once it is Ready, run nodetool repair"},
		},
	},
	{
		name: "cass-operator", group: "cassandra.datastax.com", kinds: []string{"CassandraDatacenter"}, cluster: "cassandra.datastax.com/cluster",
		harm: "a node that merely loses its claim does not take its own place in the ring",
		procedure: []Step{{
			Text: "Have the operator replace it, which deletes all of its claims", Kubectl: []string{"create", "--namespace={namespace}", "--filename=-"},
			Input: `{"apiVersion": "control.k8ssandra.io/v1alpha1", "kind": "CassandraTask", "metadata": {"generateName": "replace-"}, "spec": {` +
				`"datacenter": {"name": "{owner}", "namespace": "{namespace}"}, "jobs": [{"name": "replace", "command": "replacenode", "args": {"pod_name": "{pod}"}}]}}`,
		}},
	},
}

// replicaFields say where the owners that are not StatefulSets keep their number of pods, or the list of them.
var replicaFields = map[schema.GroupKind]string{
	{Group: "apps", Kind: "ReplicaSet"}:               "replicas",
	{Group: "core.strimzi.io", Kind: "StrimziPodSet"}: "pods",
	{Group: "postgresql.cnpg.io", Kind: "Cluster"}:    "instances",
}

func kindOf(ref metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

// isCustom holds for an owner that is not one of Kubernetes' own workloads.
func isCustom(ref metav1.OwnerReference) bool {
	return !slices.Contains([]string{"", "apps", "batch"}, kindOf(ref).Group)
}

func operatorOfKind(kind schema.GroupKind) *operator {
	for i, op := range operators {
		if op.group == kind.Group && slices.Contains(op.kinds, kind.Kind) {
			return &operators[i]
		}
	}
	return nil
}

// operatorOf gives the well-known operator that runs a pod or a workload, or nil.
func (c *cluster) operatorOf(namespace string, l lineage) *operator {
	owners := c.ownersAbove(namespace, l.owner)
	if i := slices.IndexFunc(owners, isCustom); i >= 0 {
		if op := operatorOfKind(kindOf(owners[i])); op != nil {
			return op
		}
	}
	if i := slices.IndexFunc(operators, func(op operator) bool { return op.brand.on(l.labels) }); i >= 0 {
		return &operators[i]
	}
	return nil
}

// procedureFor fills in {namespace}, {pod}, the nearest custom {owner}, and all of the pod's {claims}.
func (op *operator) procedureFor(p *Plan, w workload) (steps []Step) {
	if op == nil {
		return nil
	}
	var owner string
	if i := slices.IndexFunc(p.Application.Owners, isCustom); i >= 0 {
		owner = p.Application.Owners[i].Name
	}
	fill := strings.NewReplacer("{namespace}", p.Namespace, "{pod}", w.Pod, "{owner}", owner, "{claims}", "pvc/"+strings.Join(w.claims, " pvc/"))
	for _, step := range op.procedure {
		steps = append(steps, Step{Text: step.Text, Kubectl: strings.Fields(fill.Replace(strings.Join(step.Kubectl, " "))), Input: fill.Replace(step.Input)})
	}
	return steps
}
