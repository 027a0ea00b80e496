{{- $name := include "diskwarden.fullname" . }}
{{- $classes := include "diskwarden.classes" . | fromYaml }}
{{- $observes := .Values.observeOnly }}
{{- if $observes }}
{{- /* An observer makes no links, so it needs no directory for them. */}}
{{- range .Values.classes }}{{ if not .hostDir }}{{ $_ := unset $classes .name }}{{ end }}{{ end }}
{{- end }}
{{- $mountSys := .Values.mountDevVolume }}
{{- range .Values.additionalVolumeMounts }}
{{- $mountSys = and $mountSys (ne (clean .mountPath) "/sys") }}
{{- end }}
{{- $ownPriority := and (not .Values.priorityClassName) .Values.priority }}
{{- /* A PriorityClass's value cannot change, so it is part of the name. */}}
{{- $priorityClass := .Values.priorityClassName }}
{{- if $ownPriority }}
{{- $priorityClass = printf "%s-%d" $name (int64 .Values.priority) }}
# Not system-node-critical, which some clusters allow only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $priorityClass }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
value: {{ int64 .Values.priority }}
description: Keeps the diskwarden agent on a full node.
---
{{- else if and (hasPrefix "system-" ($priorityClass | default "")) (ne .Release.Namespace "kube-system") }}
# Some clusters, such as GKE, admit a critical pod outside kube-system only under a quota.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}-critical
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
spec:
  hard:
    pods: "100000"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ $priorityClass }}]}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
    diskwarden.io/component: agent
spec:
  selector:
    matchLabels:
      {{- include "diskwarden.selector" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy:
    {{- toYaml (ternary (omit . "rollingUpdate") . (eq (toString .type) "OnDelete")) | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "diskwarden.selector" . | fromYaml) (dict "diskwarden.io/component" "agent") (.Values.podLabels | default dict) | include "diskwarden.strings" | nindent 8 }}
        {{- if $observes }}
        diskwarden.io/observe-only: "true"
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- include "diskwarden.strings" . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "diskwarden.serviceAccount" . }}
      {{- with $priorityClass }}
      priorityClassName: {{ . }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | include "diskwarden.strings" | nindent 8 }}
      {{- $tolerations := .Values.tolerations | default list }}
      {{- if .Values.removeNodeNotReadyTaint }}
      {{- $tolerations = append $tolerations (dict "key" .Values.provisionerNotReadyNodeTaintKey "operator" "Exists") }}
      {{- end }}
      {{- range $field, $value := set (pick .Values "affinity" "hostPID" "imagePullSecrets" "initContainers") "tolerations" $tolerations }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: provisioner
          image: {{ tpl .Values.image . | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            {{- prepend (.Values.extraArgs | default list) (printf "--state-dir=%s" (clean .Values.stateDir)) | toYaml | nindent 12 }}
          env:
            - name: MY_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: MY_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: MY_POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: JOB_CONTAINER_IMAGE
              value: {{ tpl .Values.image . | quote }}
            {{- with include "diskwarden.pullSecrets" . | fromJsonArray }}
            - name: JOB_IMAGE_PULL_SECRETS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.kubeConfigEnv }}
            - name: KUBECONFIG
              value: {{ . | quote }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: copy
              containerPort: 8479
          {{- range $kind, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/ready/agent" "startupProbe" "/healthz" }}
          {{- with get $.Values $kind }}
          {{ $kind }}:
            {{- include "diskwarden.probe" (dict "probe" . "path" $path) | nindent 12 }}
          {{- end }}
          {{- end }}
          resources:
            {{- .Values.resources | default (dict "requests" (dict "cpu" "10m" "memory" "64Mi")) | toYaml | nindent 12 }}
          {{- $security := deepCopy (.Values.securityContext | default dict) }}
          {{- if not (hasKey $security "privileged") }}
          {{- $_ := set $security "privileged" .Values.privileged }}
          {{- end }}
          securityContext:
            {{- toYaml $security | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: provisioner-config
              mountPath: /etc/provisioner/config
              readOnly: true
            {{- if not $observes }}
            # At the node's own path, since PVs name the device links in it.
            - name: provisioner-state
              mountPath: {{ clean .Values.stateDir | quote }}
            {{- end }}
            - name: provisioner-pods
              mountPath: /host/kubelet/pods
              readOnly: true
              mountPropagation: HostToContainer
            {{- if $mountSys }}
            - name: provisioner-sys
              mountPath: /sys
            {{- end }}
            {{- if .Values.mountDevVolume }}
            - name: provisioner-dev
              mountPath: /dev
            {{- end }}
            {{- $mounted := dict }}
            {{- range $class, $dirs := $classes }}
            {{- if not (hasKey $mounted $dirs.mountDir) }}
            {{- $_ := set $mounted $dirs.mountDir true }}
            - name: {{ replace "." "-" $class | quote }}
              mountPath: {{ $dirs.mountDir | quote }}
              mountPropagation: HostToContainer
            {{- end }}
            {{- end }}
            {{- with .Values.additionalVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: provisioner-config
          configMap:
            name: {{ $name }}-config
        {{- if not $observes }}
        - name: provisioner-state
          hostPath:
            path: {{ clean .Values.stateDir | quote }}
            type: DirectoryOrCreate
        {{- end }}
        # Never created: in an empty one the agent would see no pod, and wipe under it.
        - name: provisioner-pods
          hostPath:
            path: {{ printf "%s/pods" .Values.kubeletDir | clean | quote }}
            type: Directory
        {{- if $mountSys }}
        # For the bays' LEDs: even a privileged container's own /sys may be read-only.
        - name: provisioner-sys
          hostPath:
            path: /sys
        {{- end }}
        {{- if .Values.mountDevVolume }}
        - name: provisioner-dev
          hostPath:
            path: /dev
        {{- end }}
        {{- range $class, $dirs := $classes }}
        - name: {{ replace "." "-" $class | quote }}
          hostPath:
            path: {{ $dirs.hostDir | quote }}
            {{- if $dirs.devices }}
            type: DirectoryOrCreate
            {{- end }}
        {{- end }}
        {{- with .Values.additionalVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
