# The chart's values for diskwarden.yaml.
classes:
  - name: local-disks
    hostDir: /mnt/disks
    fsType: ext4
    storageClass: true
# The CRD is applied by itself, so that kubectl delete -k cannot take the records.
diskRecords:
  installCRD: false
