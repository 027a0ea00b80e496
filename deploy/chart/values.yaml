# Every value of the chart local-static-provisioner has the same meaning here.
# An unknown key is refused.

# Only probe and report, beside another provisioner. The release gets a read-only role,
# and no controller or directory: see docs/runbook.md#observe-only.
observeOnly: false

# One entry for each StorageClass. Apart from name, storageClass and
# allowedTopologies, the fields go to the agent: see docs/configuration.md.
classes:
  - name: fast-disks
    # The discovery directory: each mount point or link to a device in it is a volume.
    hostDir: /mnt/fast-disks
    # mountDir: /mnt/fast-disks    # where the pod sees hostDir
    volumeMode: Filesystem
    accessMode: ReadWriteOnce
    fsType: ext4
    namePattern: "*"
    # Make the StorageClass: true, or {reclaimPolicy, isDefaultClass, mountOptions, provisioner}.
    # auto: unless the cluster has one of this name. A release that keeps the names of
    # local-static-provisioner also keeps its default class: no StorageClass, and shred.sh.
    storageClass: auto
    # blockCleanerCommand: []      # in place of the fastest verified wipe
    # wipe: {method: Auto, verify: Full, delay: 0}
    # firstCheck: Full             # or BurnIn, or Sample, the default for instance stores
    # capacity: Share              # or Whole
    # unzeroedPools: Withhold      # or Offer
    # existingData: Hold           # or Wipe, Publish
    # removeAbsent: Approval       # or Automatic
    # degradedDisks: Offer         # or Withhold
    # devices:                     # whole disks; hostDir is then optional
    #   - {transport: [nvme], minSize: 500Gi}
    # prepare: {stripe: false, minDisks: 0, partitions: 0, encrypt: false}
    # nodeSelector: {}             # take volumes only on these of the agent's nodes
    # labelsForPV: {}
    # allowedTopologies: []        # a list, or a template that gives one
    # selector: []                 # other nodes that reach the same disks

# Probe periods and thresholds: see docs/health.md.
health: {}
# Limits on all wipes and full reads of a node together: parallel, and bandwidth in bytes per second.
wiping: {}

# Labels for new PVs: copied from the Node, and fixed. Quote a label that is a number.
nodeLabels: []
labelsForPV: {}
# Make the Node the owner of its PVs, so that they are deleted with it.
setPVOwnerRef: false
# Leave the Node's UID out of the annotation provisioned-by.
useNodeNameOnly: false
# Run blockCleanerCommand in a Job. The agent still verifies the result.
useJobForCleaning: false
minResyncPeriod: ""
# Tolerate this taint, and lift it once the node's volumes are published.
removeNodeNotReadyTaint: false
provisionerNotReadyNodeTaintKey: sig-storage-local-static-provisioner/agent-not-ready

# A template.
image: ghcr.io/diskwarden/diskwarden:{{ .Chart.AppVersion }}
imagePullPolicy: ""
imagePullSecrets: []

# With no nameOverride, a release that local-static-provisioner made keeps its names.
nameOverride: ""
fullnameOverride: ""

# The node's directory for the ledger. It must survive reboots.
stateDir: /var/lib/diskwarden
# kubelet's --root-dir. The agent looks there for volumes that pods still have mounted.
kubeletDir: /var/lib/kubelet
# The node's /dev and /sys. Without them, links into /dev/disk and hot-added disks are not seen.
mountDevVolume: true
additionalVolumes: []
additionalVolumeMounts: []
initContainers: []
# Flags for the agent, such as --log-format=text.
extraArgs: []
# A kubeconfig file in the pod, to use in place of the service account.
kubeConfigEnv: ""

# docs/security.md says why.
privileged: true
securityContext: {}
hostPID: false
# Grants the agent the privileged SCC, and leaves the controller's UID to the cluster.
# auto: on where the cluster has OpenShift's security API.
openShift: auto

# The chart makes no NetworkPolicy. Yours must let the agents reach the API server, and
# each other on TCP 8479 to 8486 for "replace --copy", and let Prometheus reach TCP 8080.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
# For the agent and its Jobs. A node with a taint that is not listed gets no agent.
# Such as: [{key: dedicated, value: database, effect: NoSchedule}]
tolerations: []
affinity: {}
# Empty: a class of the release's own, with the priority below; 0 makes none.
# Only with system-node-critical does the agent run on a node under DiskPressure.
priorityClassName: ""
priority: 1000000000
# Empty: requests of 10m CPU and 64Mi, and no limits.
resources: {}
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    # Agents that restart at once. Each dead node takes up one of these places.
    maxUnavailable: 10

# A probe that names no action asks /healthz, or for readiness /ready/agent.
# null turns it off.
livenessProbe:
  initialDelaySeconds: 10
  periodSeconds: 60
  timeoutSeconds: 5
  failureThreshold: 3
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
startupProbe: {}

serviceAccount:
  create: true
  name: ""
rbac:
  create: true
  # More rules for the agent's ClusterRole.
  extraRules: []
  # Subjects to bind to the approver's ClusterRole, such as {kind: Group, name: storage}.
  approvers: []

admissionPolicies:
  # auto: on from Kubernetes 1.30, unless kubeConfigEnv is set.
  enabled: auto
  # Deny, or Warn and Audit to try them out.
  actions: [Deny]
  # How the hostname in a new PV's affinity must agree with the name of the agent's
  # Node: Exact, ShortName (up to the first dot) or Any.
  hostname: ShortName

# The controller. It looks after the PVs of deleted Nodes, and carries out autoReplace.
nodeCleanup:
  enabled: true
  # With no class it only releases diskwarden's finalizer from deleted PVs. In the
  # classes named here it also DELETES the claims and PVs of a deleted Node.
  storageClassNames: []
  # How long a Node must stay gone.
  delay: 60s
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 5m, memory: 96Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Self-healing. In the classes named here, the controller EVICTS the pod and DELETES
# the claim of a replica whose disk has failed, if that claim is annotated
# diskwarden.io/auto-replace: "true". The old volume keeps its data.
autoReplace:
  storageClassNames: []
  # How long the disk must be Failed or Missing without a break.
  after: 10m
  # The controller stands back when more disks than this fail within an hour.
  maxFailures: 2

diskRecords:
  # false if something else installs files/diskrecords.yaml. Helm, Argo CD and Flux never delete the CRD.
  installCRD: true

# For the Prometheus Operator: enable one of the two. Series get the labels node
# and job="diskwarden", which the alerts and the dashboard need.
serviceMonitor:
  enabled: false
  interval: 10s
  namespace: ""
  additionalLabels: {}
  relabelings: []
podMonitor:
  enabled: false
  interval: 30s
  namespace: ""
  additionalLabels: {}
  relabelings: []
prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}
  # By the name of an alert in docs/monitoring.md: enabled, for, threshold, except,
  # labels, annotations or expr.
  rules: {}
  #   DiskwardenDiskSlow: {enabled: false}
  #   DiskwardenAgentDown: {for: 30m, labels: {severity: critical}}
  #   DiskwardenMassRelease: {threshold: 10, except: {storage_class: [scratch]}}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
