{{/* The agent's storageClassMap, with the directories filled in. */}}
{{- define "diskwarden.classes" -}}
{{- $classes := dict -}}
{{- range .Values.classes -}}
  {{- $class := dict -}}
  {{- range $field, $value := omit . "name" "storageClass" "allowedTopologies" -}}
    {{- if $value }}{{ $_ := set $class $field $value }}{{ end -}}
  {{- end -}}
  {{- range $field, $labels := pick $class "nodeSelector" "labelsForPV" -}}
    {{- $_ := set $class $field (include "diskwarden.strings" $labels | fromYaml) -}}
  {{- end -}}
  {{- if and (eq .name "fast-disks") (eq (toString .storageClass) "auto") (include "diskwarden.wasUpstream" $) -}}
    {{- $_ := set $class "blockCleanerCommand" (.blockCleanerCommand | default (list "/scripts/shred.sh" "2")) -}}
  {{- end -}}
  {{- if not (or .hostDir .devices) -}}
    {{- fail (printf "class %s has no volumes: give it a hostDir, or devices" .name) -}}
  {{- end -}}
  {{- if hasKey $classes .name -}}
    {{- fail (printf "class %s is listed twice: remove one" .name) -}}
  {{- end -}}
  {{- $_ := set $class "hostDir" (.hostDir | default (printf "%s/devices/%s" $.Values.stateDir .name) | clean) -}}
  {{- $_ := set $class "mountDir" (.mountDir | default $class.hostDir | clean) -}}
  {{- $_ := set $classes .name $class -}}
{{- end -}}
{{- toYaml $classes -}}
{{- end -}}

{{/* Helm merges maps, so a default action would end up beside the user's. */}}
{{- define "diskwarden.probe" -}}
{{- $probe := deepCopy .probe -}}
{{- if not (or $probe.exec $probe.tcpSocket $probe.grpc) -}}
  {{- $_ := set $probe "httpGet" (merge ($probe.httpGet | default dict) (dict "path" .path "port" "metrics")) -}}
{{- end -}}
{{- toYaml $probe -}}
{{- end -}}

{{- define "diskwarden.policiesPossible" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end -}}

{{- define "diskwarden.policiesOn" -}}
{{- $enabled := toString .Values.admissionPolicies.enabled -}}
{{- $possible := and (include "diskwarden.policiesPossible" .) (not .Values.kubeConfigEnv) -}}
{{- if and (not .Values.observeOnly) (or (eq $enabled "true") (and (eq $enabled "auto") $possible)) }}true{{ end -}}
{{- end -}}

{{- define "diskwarden.onOpenShift" -}}
{{- $choice := toString .Values.openShift -}}
{{- if or (eq $choice "true") (and (eq $choice "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end -}}
{{- end -}}

{{/* The names in imagePullSecrets, as a JSON list. */}}
{{- define "diskwarden.pullSecrets" -}}
{{- $names := list -}}
{{- range .Values.imagePullSecrets }}{{ $names = append $names .name }}{{ end -}}
{{- compact $names | toJson -}}
{{- end -}}

{{/*
A map whose values are all strings, as labels must be. Helm has read a bare number in a
file as a float by now, so that 1.10 is 1.1, and a long one has lost zeros or digits.
*/}}
{{- define "diskwarden.strings" -}}
{{- $strings := dict -}}
{{- range $key, $value := . -}}
  {{- $text := ternary "" (toString $value) (kindIs "invalid" $value) -}}
  {{- if and (kindIs "float64" $value) (not (regexMatch "^-?[0-9]{1,6}$" $text)) -}}
    {{- fail (printf "the value of %s is a number that Helm does not keep as it was typed: put it in quotes" $key) -}}
  {{- end -}}
  {{- if or (kindIs "map" $value) (kindIs "slice" $value) -}}
    {{- fail (printf "the value of %s is not text: with --set, write each dot in a key as \\." $key) -}}
  {{- end -}}
  {{- $_ := set $strings $key $text -}}
{{- end -}}
{{- toYaml $strings -}}
{{- end -}}
