# EC2 instance stores. A stopped instance comes back with new, empty disks.
# With Karpenter or the cluster autoscaler, read "Autoscalers" in docs/install.md first.
classes:
  - name: instance-store
    fsType: xfs
    # EBS volumes are NVMe too, but have another model.
    devices:
      - model: ["Amazon EC2 NVMe Instance Storage"]
    # All of a node's instance stores become one volume.
    prepare: {stripe: true}
    removeAbsent: Automatic
    storageClass: true

useNodeNameOnly: true

# The agent lifts this taint once a new node's volumes are published. List it in a
# NodePool's startupTaints. The cluster autoscaler knows it by its prefix.
removeNodeNotReadyTaint: true
provisionerNotReadyNodeTaintKey: startup-taint.cluster-autoscaler.kubernetes.io/diskwarden

# When a node is scaled away, delete its claims, so that their pods can start elsewhere.
nodeCleanup:
  storageClassNames: [instance-store]
  delay: 5m

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}

# A pool that scales is meant to be full.
prometheusRule:
  rules:
    DiskwardenClassExhausted: {enabled: false}
