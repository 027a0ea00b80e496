# Servers whose disks must never leave with readable data. Each tenancy has its
# own key, and a wipe destroys that key, in seconds and even if the disk is dead.
# The keys are in stateDir/keys on each node: if they are lost, so is the data.
classes:
  # Each hard disk of 4 TB or more is one encrypted filesystem.
  - name: encrypted-hdd
    fsType: xfs
    devices:
      - rotational: true
        minSize: 4T
    prepare: {encrypt: true}
    wipe: {delay: 1h}
    storageClass: true
  # Each NVMe drive is four encrypted raw devices.
  - name: encrypted-nvme
    volumeMode: Block
    devices:
      - transport: [nvme]
        minSize: 500Gi
    prepare: {partitions: 4, encrypt: true}
    wipe: {delay: 1h}
    storageClass: true

priorityClassName: system-node-critical

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}
