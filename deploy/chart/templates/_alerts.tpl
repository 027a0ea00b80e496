{{/* files/alerts.yaml, as prometheusRule.rules tunes it. */}}
{{- define "diskwarden.alerts" -}}
{{- $tunings := .Values.prometheusRule.rules | default dict -}}
{{- $names := list -}}
{{- $groups := list -}}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups -}}
  {{- $rules := list -}}
  {{- range .rules -}}
    {{- $names = append $names .alert -}}
    {{- $tuning := get $tunings .alert | default dict -}}
    {{- if dig "enabled" true $tuning -}}
      {{- $rules = append $rules (include "diskwarden.tunedAlert" (dict "rule" . "tuning" $tuning) | fromYaml) -}}
    {{- end -}}
  {{- end -}}
  {{- if $rules }}{{ $groups = append $groups (set . "rules" $rules) }}{{ end -}}
{{- end -}}
{{- range $name, $_ := $tunings -}}
  {{- if not (has $name $names) -}}
    {{- fail (printf "prometheusRule.rules.%s is no alert: use one of %s" $name (join ", " $names)) -}}
  {{- end -}}
{{- end -}}
{{- toYaml (dict "groups" $groups) -}}
{{- end -}}

{{/* One rule. Takes rule and tuning. */}}
{{- define "diskwarden.tunedAlert" -}}
{{- $rule := merge (pick .tuning "for" "expr") .rule -}}
{{- range $field, $values := pick .tuning "labels" "annotations" -}}
  {{- $_ := mergeOverwrite (get $rule $field) (include "diskwarden.strings" $values | fromYaml) -}}
{{- end -}}
{{- if hasKey .tuning "threshold" -}}
  {{- if not (contains "# threshold" $rule.expr) -}}
    {{- fail (printf "prometheusRule.rules.%s has no threshold: set its for or its expr" $rule.alert) -}}
  {{- end -}}
  {{- $_ := set $rule "expr" (regexReplaceAllLiteral "[0-9.]+ # threshold" $rule.expr (toString .tuning.threshold)) -}}
{{- end -}}
{{- /* An alert has the labels of its outermost aggregation. */ -}}
{{- $labels := regexFind "^[^(]*(?:[(][)][^(]*)? by [(][^)]*" $rule.expr | splitList "(" | last | nospace | splitList "," | compact -}}
{{- range $label, $values := .tuning.except -}}
  {{- if not (has $label $labels) -}}
    {{- fail (printf "prometheusRule.rules.%s.except: the alert has no label %s, but only %v" $rule.alert $label $labels) -}}
  {{- end -}}
  {{- range $values -}}
    {{- $_ := set $rule "expr" (printf "(%s\n) unless on (%s) label_replace(vector(1), %q, %q, \"\", \"\")" (trim $rule.expr) $label $label .) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $rule -}}
{{- end -}}
