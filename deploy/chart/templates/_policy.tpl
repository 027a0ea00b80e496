{{/*
The start of a policy, after its binding. Takes root, name, group, resource,
operations and optionally actions. The caller adds the rest of its spec.
*/}}
{{- define "diskwarden.policy" -}}
{{- $name := printf "%s-%s" (include "diskwarden.fullname" .root) .name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "diskwarden.labels" .root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: {{ toJson (.actions | default .root.Values.admissionPolicies.actions) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "diskwarden.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ .group | default "" | quote }}]
        apiVersions: [v1]
        # A write to the status can change annotations too.
        resources: [{{ .resource }}, {{ .resource }}/status]
        operations: [{{ .operations }}]
{{- end -}}

{{- define "diskwarden.isAgent" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "diskwarden.serviceAccount" . }}'
{{- end -}}

{{/* Matches the agent, and begins the variables with the node that its token names. */}}
{{- define "diskwarden.forAgent" }}
  matchConditions:
    - name: agent
      expression: {{ include "diskwarden.isAgent" . }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    {{- include "diskwarden.annotationVariables" . }}
{{- end -}}

{{/* Annotations before and after the request, and the keys that it adds or changes, and removes. */}}
{{- define "diskwarden.annotationVariables" }}
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: "object == null ? variables.before : object.metadata.?annotations.orValue({})"
    - name: written
      expression: variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k])
    - name: removed
      expression: variables.before.filter(k, !(k in variables.after))
{{- end -}}

{{- define "diskwarden.mayApprove" -}}
authorizer.group('diskwarden.io').resource('volumes').check('approve').allowed()
{{- end -}}

{{/* A class's selector as one string, as the variable "terms" makes it of a PV. */}}
{{- define "diskwarden.terms" -}}
{{- $terms := list -}}
{{- range .selector -}}
  {{- $needs := list -}}
  {{- range concat (.matchExpressions | default list) (.matchFields | default list) -}}
    {{- $needs = append $needs (concat (list .key .operator) (.values | default list) | join " ") -}}
  {{- end -}}
  {{- $terms = append $terms (printf "(%s)" (join "," $needs)) -}}
{{- end -}}
{{- join "" $terms -}}
{{- end -}}
