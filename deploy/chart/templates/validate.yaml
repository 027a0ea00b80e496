{{- /* What the schema cannot say. Helm renders the last file name first, so these messages come before any other. */ -}}
{{- if not (hasKey .Values "admissionPolicies") -}}
  {{- fail "this chart's defaults are missing: use --reset-then-reuse-values, or -f with your values, in place of --reuse-values" -}}
{{- end -}}
{{- $moved := dict "additionalHostPathVolumes" "additionalVolumes and additionalVolumeMounts" "configMapName" "fullnameOverride" "name" "fullnameOverride" "namespace" "helm's --namespace" -}}
{{- $dropped := list "useAlphaAPI" "podSecurityPolicy" "createNamespace" -}}
{{- $renames := list -}}
{{- range $group, $keys := pick .Values "common" "daemonset" -}}
  {{- range $key, $_ := $keys -}}
    {{- $fate := ternary "is gone" (print "is now " (get $moved $key | default $key)) (has $key $dropped) -}}
    {{- $renames = append $renames (printf "%s.%s %s" $group $key $fate) -}}
  {{- end -}}
{{- end -}}
{{- if $renames -}}
  {{- fail (print "these values have the layout of upstream's chart 1.0, and would have no effect: " (join "; " $renames)) -}}
{{- end -}}
{{- range .Values.classes -}}
  {{- if has (toString .storageClass | lower) (list "retain" "delete") -}}
    {{- fail (printf "class %s: write storageClass: {reclaimPolicy: %s}" .name (lower .storageClass | title)) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.enableWindows -}}
  {{- fail "diskwarden does not run on Windows nodes: set enableWindows=false, and keep a release of local-static-provisioner for them" -}}
{{- end -}}
{{- if regexMatch "(^|/)local-volume-provisioner(:|@|$)" (tpl .Values.image .) -}}
  {{- fail "image still names local-volume-provisioner: set it to a diskwarden image" -}}
{{- end -}}
{{- range .Values.extraArgs -}}
  {{- if regexMatch "^--?state-dir(=|$)" . -}}
    {{- fail "extraArgs has --state-dir, so the ledger and the keys could be lost with the pod: set stateDir instead" -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.serviceMonitor.enabled .Values.podMonitor.enabled -}}
  {{- fail "serviceMonitor and podMonitor would scrape every agent twice: enable one" -}}
{{- end -}}
{{- if and .Values.kubeConfigEnv (include "diskwarden.policiesOn" .) -}}
  {{- fail "the admission policies know an agent by its pod's token: unset kubeConfigEnv, or set admissionPolicies.enabled=false" -}}
{{- end -}}

{{- /* A running agent reloads its configuration before its pod gets the new mounts. */ -}}
{{- $running := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-config" (include "diskwarden.fullname" .)) | dig "data" "storageClassMap" "" | fromYaml -}}
{{- $hostDirs := dict -}}
{{- range $running -}}
  {{- if and (kindIs "map" .) .mountDir .hostDir }}{{ $_ := set $hostDirs (clean .mountDir) (clean .hostDir) }}{{ end -}}
{{- end -}}
{{- range $name, $class := include "diskwarden.classes" . | fromYaml -}}
  {{- $other := get $hostDirs $class.mountDir | default $class.hostDir -}}
  {{- if ne $other $class.hostDir -}}
    {{- fail (printf "class %s: mountDir %s shows %s, so the agent would check one disk and publish another: give %s a mountDir of its own" $name $class.mountDir $other $class.hostDir) -}}
  {{- end -}}
  {{- $_ := set $hostDirs $class.mountDir $class.hostDir -}}
{{- end -}}
