{{- range .Values.classes }}
{{- if include "diskwarden.makesStorageClass" (dict "root" $ "class" .) }}
{{- $options := ternary .storageClass dict (kindIs "map" .storageClass) }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "diskwarden.labels" $ | nindent 4 }}
  annotations:
    {{- /* The class of an observer may be that of the provisioner beside it. */}}
    argocd.argoproj.io/sync-options: Prune=false{{ if $.Values.observeOnly }},Delete=false{{ end }}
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
