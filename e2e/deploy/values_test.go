package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

type schema struct {
	Properties, Definitions map[string]schema
	Items                   *schema
	AdditionalProperties    json.RawMessage
}

func (s schema) expectClosed(t *testing.T, path string) {
	if len(s.Properties) > 0 && string(s.AdditionalProperties) != "false" {
		t.Errorf("values.schema.json lets unknown keys pass at %s", path)
	}
	for _, children := range []map[string]schema{s.Properties, s.Definitions} {
		for key, child := range children {
			child.expectClosed(t, path+"."+key)
		}
	}
	if s.Items != nil {
		s.Items.expectClosed(t, path+"[]")
	}
}

func TestAKeyWithNoEffectIsRefusedByName(t *testing.T) {
	t.Parallel()
	var values schema
	scope.Must(t, json.Unmarshal([]byte(read(t, chart(t)+"/values.schema.json")), &values))
	values.expectClosed(t, "values")

	for values, text := range map[string]string{
		"classes: [{name: a, hostDir: /a, storageClass: {reclaimpolicy: Retain}}]": "reclaimpolicy",
		"classes: [{name: a, hostDir: /a, storageClass: Retain}]":                  "storageClass: {reclaimPolicy: Retain}",
		"class: []": "'class'",
		"{daemonset: {nodeSelector: {a: b}}, common: {useAlphaAPI: false}}": "common.useAlphaAPI is gone; daemonset.nodeSelector is now nodeSelector",
	} {
		wantRefusal(t, template(t, values), text)
	}
	render(t, "{global: {any: 1}, podLabels: {any: x}, resources: {claims: []}, common: {}}")
}

func TestTwoAliasesOfTheChartKeepTheirOwnNames(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	scope.Must(t, os.CopyFS(filepath.Join(parent, "charts/diskwarden"), os.DirFS(chart(t))))
	scope.Must(t, os.WriteFile(filepath.Join(parent, "Chart.yaml"), []byte(`{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [
  {name: diskwarden, version: "*", alias: fast, condition: fast.enabled}, {name: diskwarden, version: "*", alias: slow}]}`), 0o644))
	rendered, err := proc.Output(t.Context(), exec.Command(tools.Path(t, tools.Helm), "template", "r", parent, "--set=fast.enabled=true"))
	scope.Must(t, err)
	for _, alias := range []string{"fast", "slow"} {
		set := pick[appsv1.DaemonSet](t, rendered, "kind: DaemonSet\nmetadata:\n  name: r-"+alias)
		want(t, "the selector of "+alias, set.Spec.Selector.MatchLabels["app.kubernetes.io/name"], alias)
	}
}

// Before 2.6, upstream's chart was named provisioner.
func TestUpgradeKeepsTheNamesOfUpstreamsOlderChart(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	r := &release{n, t, n.Name + "-provisioner"}
	older := t.TempDir()
	scope.Must(t, os.CopyFS(older, os.DirFS(chart(t))))
	scope.Must(t, os.WriteFile(filepath.Join(older, "Chart.yaml"), []byte("{apiVersion: v2, name: provisioner, version: 2.5.0, appVersion: v2.5.0}"), 0o644))
	const plain = "admissionPolicies: {enabled: false}"
	r.helm(older, "", plain)
	before := r.daemonSet()
	for range 2 { // the second finds what the first has left
		r.helm(chart(t), "", plain)
		want(t, "the DaemonSet's UID", r.daemonSet().UID, before.UID)
	}
}

func TestOpenShiftGetsItsSCCAndChoosesTheUID(t *testing.T) {
	t.Parallel()
	rendered := render(t, "useJobForCleaning: true", "--api-versions=security.openshift.io/v1")
	role := pick[rbacv1.Role](t, rendered, "securitycontextconstraints")
	want(t, "the SCC", fmt.Sprint(role.Rules[0].Verbs, role.Rules[0].ResourceNames), "[use] [privileged]")
	subjects := pick[rbacv1.RoleBinding](t, rendered, "kind: RoleBinding\nmetadata:\n  name: "+role.Name).Subjects
	want(t, "who may use it", subjects[0].Name+" "+subjects[1].Name, "diskwarden default")
	want(t, "a fixed UID", strings.Contains(rendered, "runAsUser"), false)
	want(t, "an SCC elsewhere", strings.Contains(render(t, "{}"), "securitycontextconstraints"), false)
}

func TestACriticalAgentGetsAQuotaOutsideKubeSystem(t *testing.T) {
	t.Parallel()
	const critical = "priorityClassName: system-node-critical"
	quota := pick[corev1.ResourceQuota](t, render(t, critical), "kind: ResourceQuota")
	want(t, "its scope", fmt.Sprint(quota.Spec.ScopeSelector.MatchExpressions), "[{PriorityClass In [system-node-critical]}]")
	want(t, "a quota in kube-system", strings.Contains(render(t, critical, "--namespace=kube-system"), "ResourceQuota"), false)
}

func TestALabelStaysAsItWasTypedOrIsRefused(t *testing.T) {
	t.Parallel()
	for _, place := range []string{
		"labelsForPV: %s", "podLabels: %s", "podAnnotations: %s", "nodeSelector: %s", "nodeCleanup: {nodeSelector: %s}",
		"classes: [{name: a, hostDir: /a, labelsForPV: %s}]", "classes: [{name: a, hostDir: /a, nodeSelector: %s}]",
		"podMonitor: {enabled: true, additionalLabels: %s}",
	} {
		for _, number := range []string{"123456789", "1.10"} {
			wantRefusal(t, template(t, fmt.Sprintf(place, "{cost: "+number+"}")), "the value of cost is a number")
		}
		rendered := render(t, fmt.Sprintf(place, `{cost: "0123456789", rack: 42}`))
		want(t, "the labels of "+place, strings.Contains(rendered, `cost: "0123456789"`) && strings.Contains(rendered, `rack: "42"`), true)
	}
	want(t, "a number from --set", strings.Contains(render(t, "{}", "--set=labelsForPV.cost=123456789"), `cost: "123456789"`), true)
	wantRefusal(t, template(t, "{}", "--set=nodeSelector.example.com/pool=db"), "write each dot")
}
