{{- /* What the agent's service account may write. docs/security.md has the reasons. */}}
{{- if include "diskwarden.policiesOn" . }}
{{- $directories := dict }}
{{- $selectors := dict }}
{{- range $name, $class := include "diskwarden.classes" . | fromYaml }}
{{- $_ := set $directories $name (print $class.hostDir "/") }}
{{- $_ := set $selectors $name (include "diskwarden.terms" $class) }}
{{- end }}

{{- include "diskwarden.policy" (dict "root" . "name" "agent-volumes" "resource" "persistentvolumes" "operations" "CREATE, UPDATE, DELETE") }}
  {{- include "diskwarden.forAgent" . }}
    - name: creating
      expression: request.operation == 'CREATE'
    - name: updating
      expression: request.operation == 'UPDATE'
    - name: owner
      expression: "'local-volume-provisioner-' + variables.node"
    - name: directory
      expression: {{ printf "%s[?object.spec.?storageClassName.orValue('')].orValue('')" (toJson $directories) | quote }}
    - name: terms
      expression: >-
        object.spec.?nodeAffinity.?required.?nodeSelectorTerms.orValue([]).map(t, '(' +
          (t.?matchExpressions.orValue([]) + t.?matchFields.orValue([])).map(r,
            r.key + ' ' + r.operator + r.?values.orValue([]).map(v, ' ' + v).join()).join(',') + ')').join()
    - name: hostname
      expression: object.spec.?nodeAffinity.?required.?nodeSelectorTerms[?0].?matchExpressions[?0].?values[?0].orValue('')
    # Each claimRef, before and after: none, our taint, a reservation or a binding.
    - name: claims
      expression: >-
        [oldObject, object].map(pv,
          pv == null || !has(pv.spec.claimRef) ? 'none' :
          pv.spec.claimRef.?uid.orValue('') != '' ? 'bound' :
          pv.spec.claimRef.?namespace.orValue('') == 'diskwarden' && pv.spec.claimRef.?name.orValue('').startsWith('tainted_') ? 'taint' :
          '"namespace":"' + pv.spec.claimRef.?namespace.orValue('') + '","name":"' + pv.spec.claimRef.?name.orValue('') + '"')
    - name: saved
      expression: >-
        [variables.before, variables.after].map(a,
          string(a[?'diskwarden.io/saved-claim'].orValue('')).find('"namespace":"[^"]*","name":"[^"]*"'))
  validations:
    - message: the agent's token names no node; only the token of a pod may be used
      reason: Forbidden
      expression: variables.node != ''
    # A PV that has lost provisioned-by may get it back, if it still has the node's label.
    - message: an agent may write only the local PVs of its own node
      reason: Forbidden
      expression: >-
        [oldObject, object].all(pv, pv == null || has(pv.spec.local) &&
          [string(pv.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue(''))].all(by,
            by == '' && variables.updating && pv != object && 'diskwarden.io/node' in pv.metadata.?labels.orValue({}) ||
            by == variables.owner || by.startsWith(variables.owner) &&
            by.substring(size(variables.owner)).matches('^-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')) &&
          pv.metadata.?annotations[?'diskwarden.io/node-name'].orValue(variables.node) == variables.node &&
          [string(pv.metadata.?labels[?'diskwarden.io/node'].orValue(variables.node))].all(label,
            label == variables.node || size(variables.node) > 63 && label.startsWith(variables.node.substring(0, 46))))
    # Only at creation: the path cannot change, and the PVs of a removed class must still be let go.
    - message: an agent may publish only the entries of the class's hostDir
      reason: Forbidden
      expression: >-
        !variables.creating || variables.directory != '' &&
        [string(object.spec.?local.?path.orValue(''))].all(path, path.startsWith(variables.directory) &&
          [path.substring(size(variables.directory))].all(entry,
            entry.matches('^[^/]+(/diskwarden[.][0-9a-f]{16})?$') && !(entry.split('/')[0] in ['.', '..'])))
    - message: a new PV's affinity must be one hostname, and then the class's selector
      reason: Forbidden
      expression: >-
        !variables.creating || variables.terms == '(kubernetes.io/hostname In ' + variables.hostname + ')' +
        {{ toJson $selectors }}[?object.spec.?storageClassName.orValue('')].orValue('')
    {{- if ne .Values.admissionPolicies.hostname "Any" }}
    - message: a new PV must be pinned to the agent's own node; if hostname labels differ from Node names here, set the chart's admissionPolicies.hostname
      reason: Forbidden
      expression: >-
        !variables.creating || variables.hostname == variables.node
        {{- if eq .Values.admissionPolicies.hostname "ShortName" }} ||
        variables.hostname.split('.')[0] == variables.node.split('.')[0] && !variables.node.matches('^[0-9]+[.]')
        {{- end }}
    {{- end }}
    - message: an agent may not change a PV's class, access modes, mount options or affinity
      reason: Forbidden
      expression: >-
        !variables.updating ||
        {{- range list "storageClassName" "accessModes" "mountOptions" }}
        object.spec.?{{ . }} == oldObject.spec.?{{ . }} &&
        {{- end }}
        object.spec.?nodeAffinity == oldObject.spec.?nodeAffinity
    - message: an agent may change the reclaim policy only of a PV that no claim has or had
      reason: Forbidden
      expression: >-
        !variables.updating || !('bound' in variables.claims) ||
        object.spec.?persistentVolumeReclaimPolicy == oldObject.spec.?persistentVolumeReclaimPolicy
    # This annotation overrides storageClassName.
    - message: an agent may not name a class in an annotation
      reason: Forbidden
      expression: "!('volume.beta.kubernetes.io/storage-class' in variables.written + variables.removed)"
    - message: an agent may change a claimRef only to set or lift its taint
      reason: Forbidden
      expression: >-
        object == null ||
        (variables.updating && object.spec.?claimRef == oldObject.spec.?claimRef ||
          variables.claims[0] != 'bound' && variables.claims[1] == 'taint' ||
          variables.creating && variables.claims[1] == 'none' ||
          variables.claims[0] == 'taint' && variables.claims[1] in ['none', variables.saved[0]]) &&
        variables.saved[1] in ['', variables.saved[0], variables.claims[0]]
    - message: an agent may not delete a Bound PV
      reason: Forbidden
      expression: object != null || oldObject.?status.?phase.orValue('') != 'Bound'
    # A cordon passes from a PV to its successor.
    - message: an agent may not give itself an approval, or change a cordon
      reason: Forbidden
      expression: >-
        !variables.written.exists(k, k.startsWith('diskwarden.io/approve-') || k in [
          'diskwarden.io/locate', 'diskwarden.io/retire-on-release', 'diskwarden.io/approved-by', 'diskwarden.io/moving', 'diskwarden.io/copy']) &&
        (variables.creating || !(variables.written + variables.removed).exists(k, k in ['diskwarden.io/cordon', 'diskwarden.io/cordon-scope']))

{{- include "diskwarden.policy" (dict "root" . "name" "agent-node" "resource" "nodes" "operations" "UPDATE") }}
  {{- include "diskwarden.forAgent" . }}
  validations:
    - message: an agent may write only its own Node
      reason: Forbidden
      expression: object.metadata.name == variables.node
    - message: an agent may change only its own annotations on a Node
      reason: Forbidden
      expression: >-
        [['diskwarden.io/retired', 'diskwarden.io/adoption-searched']].all(own,
          variables.written.all(k, k in own) && variables.removed.all(k, k in own || k in ['diskwarden.io/unretire', 'diskwarden.io/erase']))
    - message: an agent may not change a Node's labels, owners, finalizers or spec
      reason: Forbidden
      expression: >-
        {{- range list "metadata.?labels" "metadata.?ownerReferences" "metadata.?finalizers" "?spec.?unschedulable" "?spec.?podCIDRs" "?spec.?providerID" "?spec.?configSource" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        request.?subResource.orValue('') == ''
    - message: an agent may change a Node's taints only to lift the start-up taint
      reason: Forbidden
      expression: >-
        object.?spec.?taints == oldObject.?spec.?taints
        {{- if .Values.removeNodeNotReadyTaint }} ||
        object.?spec.?taints.orValue([]) == oldObject.?spec.?taints.orValue([]).filter(t, t.key != {{ quote .Values.provisionerNotReadyNodeTaintKey }})
        {{- end }}

{{- include "diskwarden.policy" (dict "root" . "name" "agent-jobs" "group" "batch" "resource" "jobs" "operations" "CREATE, UPDATE, DELETE") }}
  {{- include "diskwarden.forAgent" . }}
    - name: pod
      expression: "(object == null ? oldObject : object).spec.template.spec"
  validations:
    # The Jobs of local-static-provisioner are pinned by a label, and are only ever deleted.
    - message: an agent may write only the cleanup Jobs of its own node
      reason: Forbidden
      expression: >-
        variables.node != '' && (object == null ? oldObject : object).metadata.name.startsWith('cleanup-') &&
        (variables.pod.?nodeName.orValue('') == variables.node ||
          object == null && variables.pod.?nodeSelector[?'kubernetes.io/hostname'].orValue('') == variables.node)
    # kubelet may read whatever a pod on its node refers to.
    - message: a cleanup Job may use no service account, Secret, ConfigMap or claim, apart from the chart's imagePullSecrets
      reason: Forbidden
      expression: >-
        object == null ||
        !has(variables.pod.serviceAccountName) && variables.pod.?automountServiceAccountToken.orValue(true) == false &&
        variables.pod.?imagePullSecrets.orValue([]).all(s, s.name in {{ include "diskwarden.pullSecrets" . }}) &&
        !has(variables.pod.initContainers) && !has(variables.pod.resourceClaims) &&
        variables.pod.?volumes.orValue([]).all(v, has(v.hostPath)) &&
        variables.pod.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !has(e.valueFrom)))
{{- end }}
