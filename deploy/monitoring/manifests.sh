#!/bin/sh
# Prints a PodMonitor, a PrometheusRule and the dashboard's ConfigMap, for an
# install without the chart. Apply them in the agent's namespace.
set -eu
files=$(dirname "$0")/../chart/files
# Read first, so that a missing file prints no half of a manifest.
rules=$(sed 's/^./  &/' "$files/alerts.yaml")
dashboard=$(sed 's/^./    &/' "$files/dashboard.json")

cat <<EOF
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: diskwarden
spec:
  selector:
    matchExpressions:
      - {key: diskwarden.io/component, operator: In, values: [agent, node-cleanup]}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: diskwarden}
        - {action: replace, targetLabel: job, replacement: diskwarden-controller, regex: node-cleanup, sourceLabels: [__meta_kubernetes_pod_label_diskwarden_io_component]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: diskwarden
spec:
$rules
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: diskwarden-dashboard
  labels:
    grafana_dashboard: "1"
data:
  diskwarden.json: |
$dashboard
EOF
