# Local SSDs, in a pool made with --local-nvme-ssd-block. An upgraded or repaired
# node comes back under its old name, with new, empty disks.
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
