apiVersion: plugin.diskwarden.io/v1
items:
- approvals:
  - diskwarden.io/approve-retire
  attention: ApproveWipe
  capacityBytes: 1024
  claim:
    name: data
    namespace: db
    released: true
  class: fast
  cordonReason: why
  cordoned: true
  disks:
  - id: eui:1
    model: M
    serial: S
    sizeBytes: 2048
    slot: PCI slot 3
    transport: nvme
  entry: /mnt/a
  evidence:
  - E
  health: Healthy
  mode: Filesystem
  name: pv1
  node: n1
  path: /mnt/a
  phase: Released
  reclaimPolicy: Retain
  state: Retained
  status: A sentence.
  uid: uid1
  wipe:
    bytesPerSecond: 1
    cause: ApproveWipe
    doneBytes: 1
    id: w1
    movedAt: "2026-01-02T03:04:05Z"
    retire: false
    secondsLeft: 3
    step: erasing
    totalBytes: 4
- capacityBytes: 0
  class: fast
  cordoned: false
  disks: []
  entry: /mnt/b
  health: Failed
  mode: Block
  name: pv2
  node: n1
  path: /mnt/b
  retired:
    at: "1970-01-01T00:00:00Z"
    id: r1
    safeToPull: false
  state: Retired
  status: Wiped, verified and retired; there is no disk below it to pull.
  uid: uid2
kind: VolumeList
