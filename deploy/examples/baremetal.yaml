# Servers with their own disks. A disk that holds data waits for an approval.
classes:
  # Every free NVMe drive of 500 GiB or more, as a raw device.
  - name: nvme
    volumeMode: Block
    devices:
      - transport: [nvme]
        minSize: 500Gi
    storageClass: true
  # Whatever is mounted or linked under /mnt/disks.
  - name: local-disks
    hostDir: /mnt/disks
    fsType: ext4
    storageClass: true

# Keeps the agent running on a node whose root disk is full.
priorityClassName: system-node-critical

wiping:
  parallel: 4
