# Talos Linux. These values have never been run there.
# Label the namespace pod-security.kubernetes.io/enforce=privileged first.
classes:
  - name: nvme
    fsType: xfs
    devices:
      - transport: [nvme]
    storageClass: true

# kubelet runs in a container, and sees few of the node's directories. It must
# see this one, since the PVs of a class with devices name links in it.
stateDir: /var/lib/kubelet/diskwarden

priorityClassName: system-node-critical

# A tainted node gets no agent unless its taint is named here.
# tolerations:
#   - {key: dedicated, value: database, effect: NoSchedule}
