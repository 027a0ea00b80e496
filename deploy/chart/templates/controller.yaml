{{- if and .Values.nodeCleanup.enabled (not .Values.observeOnly) }}
{{- $name := include "diskwarden.cleanupName" . }}
{{- $values := .Values.nodeCleanup }}
{{- /* Not the agent's labels, or the DaemonSet and the Service would select these pods. */}}
{{- $selector := dict "diskwarden.io/component" "node-cleanup" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
{{- if .Values.rbac.create }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- include "diskwarden.role" (dict "root" . "name" $name "subjects" $subjects "rules" (include "diskwarden.cleanupRules" .)) }}
{{- include "diskwarden.role" (dict "root" . "name" $name "subjects" $subjects "namespaced" true "rules" (include "diskwarden.leaseRules" .)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "diskwarden.labels" . | nindent 4 }}
    diskwarden.io/component: node-cleanup
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | include "diskwarden.strings" | nindent 8 }}
      {{- range $field, $value := set (pick $values "affinity" "tolerations" "priorityClassName") "imagePullSecrets" .Values.imagePullSecrets }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: node-cleanup
          image: {{ tpl .Values.image . | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - controller
            - --leader-election-namespace={{ .Release.Namespace }}
            - --leader-election-name={{ $name }}
            - --pvc-deletion-delay={{ $values.delay }}
            {{- with $values.storageClassNames }}
            - --storageclass-names={{ join "," . }}
            {{- end }}
            {{- with .Values.autoReplace }}
            {{- if .storageClassNames }}
            - --auto-replace-classes={{ join "," .storageClassNames }}
            - --auto-replace-after={{ .after | default "10m" }}
            - --auto-replace-max-failures={{ .maxFailures | default 2 | int64 }}
            {{- end }}
            {{- end }}
            {{- with $values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            {{- /* OpenShift assigns the IDs itself, and refuses any others. */}}
            {{- if not (include "diskwarden.onOpenShift" .) }}
            runAsUser: 65532
            runAsGroup: 65532
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          terminationMessagePolicy: FallbackToLogsOnError
{{- if or .Values.serviceMonitor.enabled .Values.podMonitor.enabled }}
{{- $monitor := ternary .Values.podMonitor .Values.serviceMonitor (eq .Values.podMonitor.enabled true) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $monitor.namespace | default .Release.Namespace }}
  labels:
    {{- merge (include "diskwarden.labels" . | fromYaml) ($monitor.additionalLabels | default dict) | include "diskwarden.strings" | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: diskwarden-controller}
{{- end }}
{{- else if (.Values.autoReplace | default dict).storageClassNames }}
{{- fail "autoReplace is the controller's work, so it needs nodeCleanup.enabled" }}
{{- end }}
