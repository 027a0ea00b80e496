# Local SSDs, in a pool made with --local-nvme-ssd-block. An upgraded or repaired
# node comes back under its old name, with new, empty disks.
# In a pool that scales, read "Autoscalers" in docs/install.md first.
classes:
  - name: local-ssd
    fsType: ext4
    devices:
      - byID: ["google-local-nvme-ssd-*"]
    # All of a node's local SSDs become one volume.
    prepare: {stripe: true}
    removeAbsent: Automatic
    storageClass: true

nodeSelector:
  cloud.google.com/gke-local-nvme-ssd: "true"

useNodeNameOnly: true

# When a node is scaled away, delete its claims, so that their pods can start elsewhere.
nodeCleanup:
  storageClassNames: [local-ssd]
  delay: 15m

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}

# A pool that scales is meant to be full.
prometheusRule:
  rules:
    DiskwardenClassExhausted: {enabled: false}
