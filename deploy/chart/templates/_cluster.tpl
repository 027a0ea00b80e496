{{/*
Holds under "helm template", as Argo CD runs it, where even a list comes back as nothing.
The chart cannot tell then what the release has, and what it leaves out may be pruned.
*/}}
{{- define "diskwarden.blind" -}}
{{- if not (lookup "v1" "ServiceAccount" .Release.Namespace "") }}true{{ end -}}
{{- end -}}

{{/*
Whether to render a cluster-wide object that may be another's. Takes root, and found, the
result of its lookup. An observer makes none, but must not lose one that the release has.
*/}}
{{- define "diskwarden.mayOwn" -}}
{{- $release := .root.Release -}}
{{- $notes := dig "metadata" "annotations" dict .found -}}
{{- if .found -}}
  {{- if and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end -}}
{{- else if or (not .root.Values.observeOnly) (include "diskwarden.blind" .root) -}}
  true
{{- end -}}
{{- end -}}

{{/* Whether to render the StorageClass of a class. Takes root and class. */}}
{{- define "diskwarden.makesStorageClass" -}}
{{- $auto := eq (toString .class.storageClass) "auto" -}}
{{- if or (not .class.storageClass) (and $auto (include "diskwarden.wasUpstream" .root)) -}}
{{- else if or $auto .root.Values.observeOnly -}}
  {{- include "diskwarden.mayOwn" (dict "root" .root "found" (lookup "storage.k8s.io/v1" "StorageClass" "" .class.name)) -}}
{{- else -}}
  true
{{- end -}}
{{- end -}}
