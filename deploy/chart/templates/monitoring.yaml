{{- $name := include "diskwarden.fullname" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "diskwarden.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: 8080
{{- end }}
{{- range $kind, $monitor := dict "ServiceMonitor" .Values.serviceMonitor "PodMonitor" .Values.podMonitor }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ $monitor.namespace | default $.Release.Namespace }}
  labels:
    {{- merge (include "diskwarden.labels" $ | fromYaml) ($monitor.additionalLabels | default dict) | include "diskwarden.strings" | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "diskwarden.selector" $ | nindent 6 }}
  {{ ternary "endpoints" "podMetricsEndpoints" (eq $kind "ServiceMonitor") }}:
    - port: metrics
      interval: {{ $monitor.interval }}
      # Some series name their node themselves.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: diskwarden}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- with $monitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels:
    {{- merge (include "diskwarden.labels" $ | fromYaml) (.additionalLabels | default dict) | include "diskwarden.strings" | nindent 4 }}
spec:
  {{- include "diskwarden.alerts" $ | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels:
    {{- merge (include "diskwarden.labels" $ | fromYaml) (.labels | default dict) | include "diskwarden.strings" | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- include "diskwarden.strings" . | nindent 4 }}
  {{- end }}
data:
  diskwarden.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
