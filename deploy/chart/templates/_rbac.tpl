{{/*
A role and its binding. Takes root, name, rules (YAML), and optionally subjects,
binding (its name) and namespaced.
*/}}
{{- define "diskwarden.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespaced") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- if .namespaced }}
  namespace: {{ .root.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "diskwarden.labels" .root | nindent 4 }}
rules:
  {{- trim .rules | nindent 2 }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .binding | default .name }}
  {{- if .namespaced }}
  namespace: {{ .root.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "diskwarden.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "diskwarden.agentRules" }}
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [diskwarden.io]
  resources: [diskrecords]
  verbs: [create]
# No such API exists. By this the admission policies of another release know an agent.
- apiGroups: [diskwarden.io]
  resources: [volumes]
  verbs: [record]
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "diskwarden.observerRules" }}
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [persistentvolumeclaims, nodes]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
{{- range .Values.rbac.extraRules }}
{{- if not (without (.verbs | default list) "get" "list" "watch" "use") }}
{{ list . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Also without useJobForCleaning: a Job from before may still be writing to a disk. */}}
{{- define "diskwarden.jobRules" }}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list{{ if not .Values.observeOnly }}, delete{{ if .Values.useJobForCleaning }}, create{{ end }}{{ end }}]
{{- end -}}

{{- define "diskwarden.sccRules" }}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
{{- end -}}

{{/* What a move reads to find a replica's siblings. */}}
{{- define "diskwarden.applicationRules" }}
- apiGroups: [apps]
  resources: [statefulsets, replicasets, deployments]
  verbs: [get, list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [core.strimzi.io]
  resources: [strimzipodsets]
  verbs: [list]
- apiGroups: [postgresql.cnpg.io]
  resources: [clusters]
  verbs: [list]
- apiGroups: [scylla.scylladb.com]
  resources: [scylladbdatacenters]
  verbs: [list]
{{- end -}}

{{- define "diskwarden.viewerRules" }}
- apiGroups: [""]
  resources: [persistentvolumes, persistentvolumeclaims, nodes, pods, events]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get, list, watch]
{{- include "diskwarden.applicationRules" . }}
- apiGroups: [diskwarden.io]
  resources: [diskrecords]
  verbs: [get, list, watch]
{{- end -}}

{{- define "diskwarden.approverRules" }}
{{- include "diskwarden.viewerRules" . }}
- apiGroups: [""]
  resources: [persistentvolumes, nodes]
  verbs: [patch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [patch]
# No such API exists. The admission policies ask for this permission.
- apiGroups: [diskwarden.io]
  resources: [volumes]
  verbs: [approve]
{{- end -}}

{{- define "diskwarden.cleanupRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, list, watch, update{{ if .Values.nodeCleanup.storageClassNames }}, delete{{ end }}]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [diskwarden.io]
  resources: [diskrecords]
  verbs: [create]
{{- $heals := (.Values.autoReplace | default dict).storageClassNames }}
{{- if or .Values.nodeCleanup.storageClassNames $heals }}
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, delete]
{{- end }}
{{- if $heals }}
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- include "diskwarden.applicationRules" . }}
# No such API exists. The admission policies ask for this permission.
- apiGroups: [diskwarden.io]
  resources: [volumes]
  verbs: [move]
{{- end }}
{{- end -}}

{{- define "diskwarden.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "diskwarden.cleanupName" . }}]
  verbs: [get, update]
{{- end -}}
