{{- /*
The CRD is a template and not in crds/, which helm upgrade leaves alone. One
release owns it; another in the same cluster uses it as it is.
*/}}
{{- $install := dig "installCRD" true (.Values.diskRecords | default dict) }}
{{- if $install }}
{{- if include "diskwarden.mayOwn" (dict "root" . "found" (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "diskrecords.diskwarden.io")) }}
{{ .Files.Get "files/diskrecords.yaml" }}
{{- end }}
{{- end }}

{{- /*
kubectl deletes and prunes whatever the CRD's annotations say. So a render that may
go to kubectl has the CRD or this policy, whatever the other values are.
*/}}
{{- if or (include "diskwarden.policiesOn" .) (and (not $install) (include "diskwarden.policiesPossible" .) (include "diskwarden.blind" .)) }}
{{- include "diskwarden.policy" (dict "root" . "name" "keep-records" "group" "apiextensions.k8s.io" "resource" "customresourcedefinitions" "operations" "DELETE" "actions" (list "Deny")) }}
  matchConditions:
    - name: records
      expression: oldObject.metadata.name == 'diskrecords.diskwarden.io'
  validations:
    - message: this would delete every DiskRecord; if that is meant, delete the CRD again once diskwarden is uninstalled
      reason: Forbidden
      expression: "false"
{{- end }}

{{- if include "diskwarden.policiesOn" . }}
{{- include "diskwarden.policy" (dict "root" . "name" "agent-records" "group" "diskwarden.io" "resource" "diskrecords" "operations" "CREATE") }}
  {{- include "diskwarden.forAgent" . }}
  validations:
    # The name of a node that is too long to fit is left out of the record's.
    - message: an agent may create only the DiskRecords of its own node
      reason: Forbidden
      expression: >-
        variables.node != '' && object.spec.node == variables.node && object.spec.writer.?component.orValue('') == 'agent' &&
        [object.spec.volume.uid + '-' + object.spec.outcome.lowerAscii()].all(name,
          !name.contains('.') && object.metadata.name in [name + '.' + variables.node, size(variables.node) > 200 ? name : ''])
{{- end }}
