package deploy_test

import (
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

func TestTunedAlertsFireAsTheValuesSay(t *testing.T) {
	t.Parallel()
	rendered := render(t, `
prometheusRule:
  enabled: true
  rules:
    DiskwardenAgentsAbsent: {enabled: false}
    DiskwardenAgentDown: {for: 0s, except: {node: [lab, test]}, labels: {severity: critical}, annotations: {runbook_url: ours}}
    DiskwardenClassExhausted: {for: 1m, threshold: 2, except: {storage_class: [scratch]}}
    DiskwardenWipeStalled: {except: {pv: [slow]}}
    DiskwardenConfigInvalid: {for: 0s, expr: vector(1)}`)
	rules, err := yaml.Marshal(pick[struct{ Spec any }](t, rendered, "kind: PrometheusRule").Spec)
	scope.Must(t, err)
	dir := t.TempDir()
	scope.Must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o644))
	scope.Must(t, os.WriteFile(filepath.Join(dir, "test.yaml"), []byte(`
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="diskwarden", node="n1"}', values: 0 stale}
      - {series: 'up{job="diskwarden", node="lab"}', values: 0 stale}
      - {series: 'up{job="diskwarden", node="test"}', values: 0 stale}
      - {series: 'diskwarden_class_free_volumes{job="diskwarden", storage_class="fast"}', values: 3x10 2x10}
      - {series: 'diskwarden_class_free_volumes{job="diskwarden", storage_class="scratch"}', values: 3x10 0x10}
    alert_rule_test:
      - alertname: DiskwardenAgentDown
        eval_time: 0m
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: An agent does not answer.
              description: The disks of n1 are not watched, and their alerts are silent.
              runbook_url: ours
    promql_expr_test:
      - expr: ALERTS
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="DiskwardenClassExhausted", alertstate="firing", severity="warning", storage_class="fast"}'}
          - {value: 1, labels: 'ALERTS{alertname="DiskwardenConfigInvalid", alertstate="firing", severity="warning"}'}
`), 0o644))
	proc.Run(t, tools.Path(t, tools.Promtool), "test", "rules", filepath.Join(dir, "test.yaml"))
}

func TestATuningWithNoEffectIsRefused(t *testing.T) {
	t.Parallel()
	for rules, text := range map[string]string{
		"DiskSlow: {enabled: false}":                     "is no alert: use one of DiskwardenBoundDiskFailed",
		"DiskwardenDiskSlow: {severity: info}":           "severity",
		"DiskwardenDiskSlow: {for: 10}":                  "DiskwardenDiskSlow/for",
		"DiskwardenAgentDown: {threshold: 1}":            "has no threshold",
		"DiskwardenMassRelease: {except: {node: [a]}}":   "has no label node, but only [storage_class]",
		"DiskwardenConfigInvalid: {except: {node: [a]}}": "has no label node",
	} {
		wantRefusal(t, template(t, "prometheusRule: {enabled: true, rules: {"+rules+"}}"), text)
	}
}
