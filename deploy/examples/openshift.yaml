# OpenShift and OKD. These values have never been run there.
# Give the release a project of its own, and keep the Local Storage Operator off these disks.
openShift: true

classes:
  - name: nvme
    fsType: xfs
    devices:
      - transport: [nvme]
    storageClass: true

nodeSelector:
  node-role.kubernetes.io/worker: ""

priorityClassName: system-node-critical

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}
