# EC2 instance stores. A stopped instance comes back with new, empty disks.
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

# When a node is scaled away, delete its claims, so that their pods can start elsewhere.
nodeCleanup:
  storageClassNames: [instance-store]
  delay: 5m
