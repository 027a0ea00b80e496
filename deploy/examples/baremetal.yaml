# Servers with their own disks. A disk that holds data waits for an approval.
# A released volume keeps its data for an hour, in which "kubectl diskwarden rescue" gets it back.
classes:
  # Every free NVMe drive of 500 GiB or more, as a raw device. A new one is written and
  # read in full before it is offered, so that a bad one shows before it has data.
  - name: nvme
    volumeMode: Block
    devices:
      - transport: [nvme]
        minSize: 500Gi
    firstCheck: BurnIn
    wipe: {delay: 1h}
    storageClass: true
  # Whatever is mounted or linked under /mnt/disks.
  - name: local-disks
    hostDir: /mnt/disks
    fsType: ext4
    wipe: {delay: 1h}
    storageClass: true

# Keeps the agent running on a node whose root disk is full.
priorityClassName: system-node-critical

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}
