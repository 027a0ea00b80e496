{{- $name := include "diskwarden.fullname" . }}
{{- $account := include "diskwarden.serviceAccount" . }}
{{- $observes := eq .Values.observeOnly true }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $agent := list (dict "kind" "ServiceAccount" "name" $account "namespace" .Release.Namespace) }}
{{- include "diskwarden.role" (dict "root" . "name" (print $name "-node-clusterrole") "binding" (print $name "-node-binding")
      "subjects" $agent "rules" (include (ternary "diskwarden.observerRules" "diskwarden.agentRules" $observes) .)) }}
{{- include "diskwarden.role" (dict "root" . "name" (print $name "-jobs-role") "binding" (print $name "-jobs-rolebinding") "namespaced" true
      "subjects" $agent "rules" (include "diskwarden.jobRules" .)) }}
{{- if include "diskwarden.onOpenShift" . }}
{{- /* A cleanup Job names no service account, and so runs as "default". */}}
{{- $privileged := ternary (append $agent (dict "kind" "ServiceAccount" "name" "default" "namespace" .Release.Namespace)) $agent (and (eq .Values.useJobForCleaning true) (not $observes)) }}
{{- include "diskwarden.role" (dict "root" . "name" (print $name "-scc") "namespaced" true "subjects" $privileged "rules" (include "diskwarden.sccRules" .)) }}
{{- end }}
{{- if not $observes }}
{{- include "diskwarden.role" (dict "root" . "name" (print $name "-viewer") "rules" (include "diskwarden.viewerRules" .)) }}
{{- include "diskwarden.role" (dict "root" . "name" (print $name "-approver") "subjects" .Values.rbac.approvers "rules" (include "diskwarden.approverRules" .)) }}
{{- end }}
{{- end }}
