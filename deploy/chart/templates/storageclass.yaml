{{- range .Values.classes }}
{{- $wanted := .storageClass }}
{{- if and $wanted $.Values.observeOnly }}
{{- /* An observer makes no class, but a release that turns into one must not lose those that it has. */}}
{{- $notes := lookup "storage.k8s.io/v1" "StorageClass" "" .name | dig "metadata" "annotations" dict }}
{{- $wanted = and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- end }}
{{- if $wanted }}
{{- $options := ternary .storageClass dict (kindIs "map" .storageClass) }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "diskwarden.labels" $ | nindent 4 }}
  annotations:
    {{- /* These tools render with no view of the cluster, so an observer's classes drop out. */}}
    argocd.argoproj.io/sync-options: Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    {{- if $options.isDefaultClass }}
    storageclass.kubernetes.io/is-default-class: "true"
    {{- end }}
provisioner: {{ $options.provisioner | default "kubernetes.io/no-provisioner" }}
reclaimPolicy: {{ $options.reclaimPolicy | default "Delete" }}
volumeBindingMode: WaitForFirstConsumer
{{- with $options.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .allowedTopologies }}
allowedTopologies: {{ if kindIs "string" . }}{{ tpl . $ }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
