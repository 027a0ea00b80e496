package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

func template(t *testing.T, values string, flags ...string) *exec.Cmd {
	return exec.Command(tools.Path(t, tools.Helm), slices.Concat([]string{"template", "diskwarden", chart(t)}, valuesFlags(t, values), flags)...)
}

func render(t *testing.T, values string, flags ...string) string {
	t.Helper()
	out, err := proc.Output(t.Context(), template(t, values, flags...))
	scope.Must(t, err)
	return out
}

// pick decodes the first rendered object that has the text.
func pick[V any](t *testing.T, rendered, text string) (object V) {
	t.Helper()
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, text) {
			scope.Must(t, yaml.Unmarshal([]byte(document), &object))
			return object
		}
	}
	t.Fatalf("nothing that was rendered has %q", text)
	return object
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	scope.Must(t, err)
	return string(text)
}

func TestPlainManifestsAreCurrentAndApply(t *testing.T) {
	t.Parallel()
	fresh := filepath.Join(t.TempDir(), "fresh.yaml")
	proc.Run(t, "make", "-C", tools.Checkout(t), "manifests", "MANIFESTS="+fresh, "HELM="+tools.Path(t, tools.Helm))
	if diff := cmp.Diff(read(t, inCheckout(t, "deploy/manifests/diskwarden.yaml")), read(t, fresh)); diff != "" {
		t.Errorf("the manifests are not the chart's; run make manifests:\n%s", diff)
	}
	c := lab.Cluster(t)
	c.Kubectl(t, "apply", "-k", inCheckout(t, "deploy/manifests"))
	scope.Until(t, "the pods are admitted", func() bool {
		return c.Kubectl(t, "get", "pods", "--namespace=diskwarden", "-l", "diskwarden.io/component=node-cleanup", "-o", "name") != ""
	})
}

func TestExamplesAreAcceptedByTheAPIServerAndTheAgent(t *testing.T) {
	t.Parallel()
	examples, _ := filepath.Glob(inCheckout(t, "deploy/examples/*.yaml"))
	want(t, "examples", len(examples), 6)
	for _, example := range append(examples, inCheckout(t, "deploy/chart/values.yaml")) {
		rendered := render(t, read(t, example), "--set=fullnameOverride=example")
		apply := lab.Cluster(t).Command(t, tools.Kubectl, "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-")
		apply.Stdin = strings.NewReader(rendered)
		_, err := proc.Output(t.Context(), apply)
		scope.Must(t, err)

		// With no API server the agent gets no further than its configuration.
		dir := t.TempDir()
		for key, value := range pick[corev1.ConfigMap](t, rendered, "storageClassMap").Data {
			scope.Must(t, os.WriteFile(filepath.Join(dir, key), []byte(value), 0o644))
		}
		n := lab.NewNode(t)
		n.Proxy.Down()
		n.Args = append(n.Args, "--config-dir="+dir)
		n.Start()
		n.WaitLog(`"starting"`)
		n.Stop()
		if strings.Contains(n.Logs(), "unknown key") {
			t.Errorf("%s has an unknown key:\n%s", example, n.Logs())
		}
	}
}

func TestBadValuesAreRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	for values, text := range map[string]string{
		"enableWindows: true": "does not run on Windows",
		"image: registry.k8s.io/sig-storage/local-volume-provisioner:v2.9.0": "set it to a diskwarden image",
		"admissionPolicies: null": "--reset-then-reuse-values",
		"classes: [{name: a}]":    "give it a hostDir, or devices",
		"health: {intervall: 1s}": "intervall",
		"health: {interval: 10}":  "/health/interval",
		"stateDir: relative":      "/stateDir",
		"classes: [{name: a, hostDir: /a}, {name: a, hostDir: /b}]":               "listed twice",
		"classes: [{name: a, hostDir: /a}, {name: b, hostDir: /b, mountDir: /a}]": "a mountDir of its own",
		"classes: [{name: a, hostDir: /a, existingData: Erase}]":                  "existingData",
		"classes: [{name: a, devices: [{modell: x}]}]":                            "modell",
		"{serviceMonitor: {enabled: true}, podMonitor: {enabled: true}}":          "enable one",
		"{kubeConfigEnv: /k, admissionPolicies: {enabled: true}}":                 "unset kubeConfigEnv",
		"extraArgs: [--state-dir=/tmp]":                                           "set stateDir",
		"extraArgs: [-v=2, -state-dir, /tmp]":                                     "set stateDir",
	} {
		wantRefusal(t, template(t, values), text)
	}
}

func TestUpstreamValuesDoNotClashWithTheDefaults(t *testing.T) {
	t.Parallel()
	rendered := render(t, `
livenessProbe: {tcpSocket: {port: metrics}}
resources: {limits: {memory: 32Mi}}
securityContext: {runAsUser: 0}
priorityClassName: system-node-critical
updateStrategy: {type: OnDelete}
classes:
  - {name: a.b, hostDir: /mnt/disks/, namePattern: "a*", blockCleanerCommand: [], allowedTopologies: null}
  - {name: b, hostDir: /mnt/disks, namePattern: "b*"}`, "--kube-version=1.29.0")
	set := pick[appsv1.DaemonSet](t, rendered, "kind: DaemonSet")
	set.Name = "clash"
	_, err := lab.Cluster(t).Client.AppsV1().DaemonSets(set.Namespace).Create(t.Context(), &set, metav1.CreateOptions{DryRun: dryRun})
	scope.Must(t, err)
	agent := set.Spec.Template.Spec.Containers[0]
	want(t, "privileged", *agent.SecurityContext.Privileged, true)
	want(t, "readiness", agent.ReadinessProbe.HTTPGet.Path, "/ready/agent")
	for _, text := range []string{"ValidatingAdmissionPolicy", "kind: PriorityClass", "blockCleanerCommand"} {
		want(t, "has "+text, strings.Contains(rendered, text), false)
	}
}

// Argo CD and Flux remove what a render no longer has.
func TestClassesAndRecordsOutlastAPruningSync(t *testing.T) {
	t.Parallel()
	rendered := render(t, "classes: [{name: db, hostDir: /mnt/db, storageClass: true}]")
	for _, kind := range []string{"StorageClass", "CustomResourceDefinition"} {
		notes := pick[metav1.PartialObjectMetadata](t, rendered, "\nkind: "+kind).Annotations
		want(t, "Argo CD keeps the "+kind, strings.Contains(notes["argocd.argoproj.io/sync-options"], "Prune=false"), true)
		want(t, "Flux's pruning of the "+kind, notes["kustomize.toolkit.fluxcd.io/prune"], "disabled")
	}
}

func TestMonitoringObjectsCarryTheFilesAndTheLabels(t *testing.T) {
	t.Parallel()
	type endpoint struct {
		Relabelings []struct{ TargetLabel string }
	}
	type monitor struct {
		Spec struct{ Endpoints, PodMetricsEndpoints []endpoint }
	}
	for value, kind := range map[string]string{"serviceMonitor": "ServiceMonitor", "podMonitor": "PodMonitor"} {
		rendered := render(t, value+": {enabled: true, relabelings: [{targetLabel: mine}]}")
		spec := pick[monitor](t, rendered, "kind: "+kind+"\nmetadata:\n  name: diskwarden\n").Spec
		want(t, "the controller is scraped", strings.Contains(rendered, "replacement: diskwarden-controller"), true)
		want(t, kind, fmt.Sprint(append(spec.Endpoints, spec.PodMetricsEndpoints...)), "[{[{job} {node} {mine}]}]")
	}

	type rules struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	rendered := render(t, "{prometheusRule: {enabled: true}, dashboard: {enabled: true}}")
	source := pick[rules](t, read(t, chart(t)+"/files/alerts.yaml"), "groups")
	if diff := cmp.Diff(source, pick[struct{ Spec rules }](t, rendered, "kind: PrometheusRule").Spec); diff != "" || len(source.Groups) == 0 {
		t.Errorf("the PrometheusRule is not alerts.yaml:\n%s", diff)
	}
	dashboard := pick[corev1.ConfigMap](t, rendered, "grafana_dashboard").Data["diskwarden.json"]
	want(t, "the dashboard is the file", strings.TrimSpace(dashboard) == strings.TrimSpace(read(t, chart(t)+"/files/dashboard.json")), true)
}

func (r *release) daemonSet() *appsv1.DaemonSet {
	r.t.Helper()
	set, err := r.Cluster.Client.AppsV1().DaemonSets(r.Name).Get(r.t.Context(), r.fullname, metav1.GetOptions{})
	scope.Must(r.t, err)
	return set
}

// With nameOverride the chart stands in for upstream's, whose names it then has.
func TestUpgradeKeepsUpstreamsNamesAndSelector(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	r := &release{n, t, n.Name + "-local-static-provisioner"}
	const plain = "admissionPolicies: {enabled: false}\n"
	r.helm(chart(t), "mountDir: /seen", plain+"nameOverride: local-static-provisioner")
	before := r.daemonSet()
	r.helm(chart(t), "mountDir: /seen", plain+"image: localhost/next")
	after := r.daemonSet()
	want(t, "the DaemonSet's UID", after.UID, before.UID)
	want(t, "its image", after.Spec.Template.Spec.Containers[0].Image, "localhost/next")

	moved := valuesFlags(t, "classes: [{name: a, hostDir: /moved, mountDir: /seen}]")
	wantRefusal(t, n.Cluster.Command(t, tools.Helm, append([]string{"upgrade", n.Name, chart(t), "--namespace", n.Name}, moved...)...), "a mountDir of its own")
}
