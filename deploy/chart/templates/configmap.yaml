apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "diskwarden.fullname" . }}-config
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
data:
  storageClassMap: |
    {{- include "diskwarden.classes" . | nindent 4 }}
  {{- $keys := pick .Values "observeOnly" "health" "wiping" "minResyncPeriod" "setPVOwnerRef" "useJobForCleaning" "useNodeNameOnly" "removeNodeNotReadyTaint" }}
  {{- $_ := set $keys "labelsForPV" (include "diskwarden.strings" .Values.labelsForPV | fromYaml) }}
  {{- $_ := set $keys "nodeLabelsForPV" .Values.nodeLabels }}
  {{- $_ := set $keys "jobTolerations" .Values.tolerations }}
  {{- if .Values.removeNodeNotReadyTaint }}
  {{- $_ := set $keys "provisionerNotReadyNodeTaintKey" .Values.provisionerNotReadyNodeTaintKey }}
  {{- end }}
  {{- range $key, $value := $keys }}
  {{- if $value }}
  {{ $key }}: |
    {{- toYaml $value | nindent 4 }}
  {{- end }}
  {{- end }}
