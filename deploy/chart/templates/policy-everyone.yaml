{{- /* What everyone but the agent may write. docs/security.md has the reasons. */}}
{{- if include "diskwarden.policiesOn" . }}
{{- $needsRole := printf "takes the permission approve on volumes.diskwarden.io; ask for the ClusterRole %s-approver" (include "diskwarden.fullname" .) }}

{{- include "diskwarden.policy" (dict "root" . "name" "volumes" "resource" "persistentvolumes" "operations" "CREATE, UPDATE") }}
  matchConditions:
    - name: not-the-agent
      expression: "!({{ include "diskwarden.isAgent" . }})"
    - name: annotated
      expression: "[oldObject, object].exists(pv, pv != null && pv.metadata.?annotations.orValue({}).exists(k, k.startsWith('diskwarden.io/')))"
  variables:
    {{- include "diskwarden.annotationVariables" . }}
    - name: approves
      expression: variables.written.exists(k, k.startsWith('diskwarden.io/approve-') || k == 'diskwarden.io/retire-on-release')
    - name: state
      expression: "oldObject == null ? '' : oldObject.metadata.?labels[?'diskwarden.io/state'].orValue('')"
    - name: approver
      expression: {{ include "diskwarden.mayApprove" . }}
    # The agent of another release. An admin has every verb, and so this one too.
    - name: agent
      expression: >-
        !variables.approver && authorizer.group('diskwarden.io').resource('volumes').check('record').allowed()
    # The claimRef that the request clears, if anyone but an agent or uninstall does: our taint, a binding or a reservation.
    - name: cleared
      expression: >-
        oldObject == null || has(object.spec.claimRef) || !has(oldObject.spec.claimRef) || variables.agent ||
        string(variables.after[?'diskwarden.io/status'].orValue('')).startsWith('By diskwarden uninstall') &&
          !('diskwarden.io/wipe' in object.metadata.?finalizers.orValue([])) && variables.approver ? 'none' :
        oldObject.spec.claimRef.?uid.orValue('') != '' ? 'binding' :
        oldObject.spec.claimRef.?name.orValue('').startsWith('tainted_') || variables.state == 'Tainted' ? 'taint' : 'reservation'
  validations:
    # Taking an approval back needs no permission.
    - message: to approve, cordon or locate {{ $needsRole }}
      reason: Forbidden
      expression: >-
        !variables.approves && !('diskwarden.io/approved-by' in variables.written) &&
        (!(variables.written + variables.removed).exists(k, k in ['diskwarden.io/cordon', 'diskwarden.io/cordon-scope', 'diskwarden.io/locate']) || variables.agent) ||
        variables.approver
    # Nor may a new approval borrow the name that an earlier one left. A PV that is
    # created, as from a backup, has a new UID, so no approval on it can apply.
    - message: the annotation diskwarden.io/approved-by must be your own user name; set it to that, or remove it
      reason: Forbidden
      expression: >-
        oldObject == null || !variables.approves && !('diskwarden.io/approved-by' in variables.written) ||
        variables.after[?'diskwarden.io/approved-by'].orValue(request.userInfo.username) == request.userInfo.username
    - message: to move a replica {{ $needsRole }}
      reason: Forbidden
      expression: >-
        !('diskwarden.io/moving' in variables.written) || variables.approver ||
        authorizer.group('diskwarden.io').resource('volumes').check('move').allowed()
    - message: to copy a volume {{ $needsRole }}
      reason: Forbidden
      expression: "!('diskwarden.io/copy' in variables.written) || variables.approver"
    # It has the fingerprint of the key that the other agent trusts with the data. A PV that is
    # created, as from a backup, has a new UID, so no order on it can apply.
    - message: only the agent writes the annotation diskwarden.io/copy-report
      reason: Forbidden
      expression: "!('diskwarden.io/copy-report' in variables.written) || oldObject == null || variables.agent"
    # An approver creates such PVs to uninstall, or to restore a backup.
    - message: only the agent writes the annotations diskwarden.io/identity, node-name and adopted
      reason: Forbidden
      expression: >-
        !(variables.written + variables.removed).exists(k, k in ['diskwarden.io/identity', 'diskwarden.io/node-name', 'diskwarden.io/adopted']) ||
        oldObject == null && variables.approver || variables.agent
    - message: only the agent writes the annotation diskwarden.io/wiping; removing it stops the wipe
      reason: Forbidden
      expression: "!('diskwarden.io/wiping' in variables.written) || variables.agent"
    - message: >-
        the PV is being wiped, so its claimRef cannot change; to stop the wipe, set a Released PV's reclaim policy to Retain,
        or remove the annotation diskwarden.io/wiping from an unbound one
      reason: Forbidden
      expression: "!('diskwarden.io/wiping' in variables.before) || object.spec.?claimRef == oldObject.spec.?claimRef || variables.agent"
    # The agent would taint such a PV, but it may be down, and a waiting claim is faster.
    - message: >-
        the PV is tainted, and any claim could bind it without that claimRef; the agent lifts the taint once its cause is gone,
        so see the next step with: kubectl diskwarden describe
      reason: Forbidden
      expression: variables.cleared != 'taint'
    - message: >-
        the PV holds its last claim's data, and any claim could bind it without that claimRef; the agent wipes it and offers it anew,
        or to keep the data for a claim, run: kubectl diskwarden rescue
      reason: Forbidden
      expression: "variables.cleared != 'binding' || [oldObject, object].all(pv, pv.spec.?persistentVolumeReclaimPolicy.orValue('') != 'Delete')"
    # The state is the last claim's until the agent has seen a rescue.
    - message: >-
        the PV keeps its data for one claim, and any claim could bind it without that claimRef; to erase it, approve its wipe,
        or to give it to another claim, rescue it for that one
      reason: Forbidden
      expression: variables.cleared != 'reservation' || variables.state in ['Offered', 'Unverified']

{{- include "diskwarden.policy" (dict "root" . "name" "nodes" "resource" "nodes" "operations" "CREATE, UPDATE") }}
  matchConditions:
    - name: not-the-agent
      expression: "!({{ include "diskwarden.isAgent" . }})"
    - name: annotated
      expression: "[oldObject, object].exists(node, node != null && node.metadata.?annotations.orValue({}).exists(k, k in ['diskwarden.io/unretire', 'diskwarden.io/erase', 'diskwarden.io/locate']))"
  variables:
    {{- include "diskwarden.annotationVariables" . }}
  validations:
    - message: to unretire, erase or locate {{ $needsRole }}
      reason: Forbidden
      expression: >-
        !variables.written.exists(k, k in ['diskwarden.io/unretire', 'diskwarden.io/erase']) &&
        !('diskwarden.io/locate' in variables.written + variables.removed) ||
        {{ include "diskwarden.mayApprove" . }}

{{- /* Deleting a class would end its pause too. Deleting a Node is left alone: autoscalers must be able to. */}}
{{- range list (dict "name" "paused-nodes" "resource" "nodes" "operations" "UPDATE")
      (dict "name" "paused-classes" "group" "storage.k8s.io" "resource" "storageclasses" "operations" "UPDATE, DELETE") }}
{{- include "diskwarden.policy" (set . "root" $) }}
  matchConditions:
    - name: resumes
      expression: >-
        oldObject.metadata.?annotations[?'diskwarden.io/pause'].hasValue() &&
        (object == null || !object.metadata.?annotations[?'diskwarden.io/pause'].hasValue())
  validations:
    - message: to end a pause {{ $needsRole }}
      reason: Forbidden
      expression: {{ include "diskwarden.mayApprove" $ }}
{{- end }}
{{- end }}
