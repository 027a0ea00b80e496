{{- define "diskwarden.fullnameFor" -}}
{{- $release := .root.Release.Name -}}
{{- $joined := ternary $release (printf "%s-%s" $release .name) (contains .name $release) -}}
{{- .root.Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/*
A DaemonSet's selector cannot change, so a release keeps the name that it began
under, which may be one of the two that upstream's chart has had. Its ConfigMap
is the witness, since "diskwarden uninstall" deletes the DaemonSet. The answer is
kept in .Release, or every label would cost a request. All subcharts share
.Release, so each has a key of its own there.
*/}}
{{- define "diskwarden.name" -}}
{{- $key := print "name of " .Template.BasePath -}}
{{- if not (hasKey .Release $key) -}}
  {{- $name := .Values.nameOverride -}}
  {{- range $chart := list .Chart.Name "local-static-provisioner" "provisioner" -}}
    {{- if and $.Release.IsUpgrade (not $name) -}}
      {{- $config := printf "%s-config" (include "diskwarden.fullnameFor" (dict "root" $ "name" $chart)) -}}
      {{- $labels := lookup "v1" "ConfigMap" $.Release.Namespace $config | dig "metadata" "labels" dict -}}
      {{- $madeHere := regexMatch (printf "^(%s|%s)-[0-9]" $chart $.Chart.Name) (get $labels "helm.sh/chart") -}}
      {{- if and $madeHere (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) -}}
        {{- $name = get $labels "app.kubernetes.io/name" -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set .Release $key ($name | default .Chart.Name | trunc 63 | trimSuffix "-") -}}
{{- end -}}
{{- get .Release $key -}}
{{- end -}}

{{- define "diskwarden.wasUpstream" -}}
{{- if has (include "diskwarden.name" .) (list "local-static-provisioner" "provisioner") }}true{{ end -}}
{{- end -}}

{{- define "diskwarden.fullname" -}}
{{- include "diskwarden.fullnameFor" (dict "root" . "name" (include "diskwarden.name" .)) -}}
{{- end -}}

{{- define "diskwarden.cleanupName" -}}
{{- include "diskwarden.fullname" . | trunc 50 | trimSuffix "-" }}-node-cleanup
{{- end -}}

{{- define "diskwarden.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "diskwarden.fullname" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "diskwarden.selector" -}}
app.kubernetes.io/name: {{ include "diskwarden.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "diskwarden.labels" -}}
{{ include "diskwarden.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end -}}
