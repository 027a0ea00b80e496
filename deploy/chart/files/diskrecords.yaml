apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diskrecords.diskwarden.io
  annotations:
    # To delete the CRD is to delete every record.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: diskwarden.io
  scope: Cluster
  names: {kind: DiskRecord, listKind: DiskRecordList, plural: diskrecords, singular: diskrecord}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Outcome, type: string, jsonPath: .spec.outcome}
        - {name: Reason, type: string, jsonPath: .spec.reason}
        - {name: PV, type: string, jsonPath: .spec.volume.name}
        - {name: Serial, type: string, jsonPath: ".spec.disks[0].serial"}
        - {name: Left, type: date, jsonPath: .spec.leftAt}
      schema:
        openAPIV3Schema:
          description: The lasting account of a volume that has left service.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: a DiskRecord cannot be edited}
              required: [outcome, reason, node, volume, leftAt, writer]
              properties:
                outcome:
                  description: What became of the data. Wiped is about the whole disk, and VolumeWiped about less. Unwiped means that the data left with the disk, or may have.
                  type: string
                  enum: [Wiped, VolumeWiped, Unwiped, Unused]
                reason: {type: string, description: "How the volume left service: Retired, DiskGone or NodeDeleted."}
                node: {type: string}
                disks:
                  description: The physical disks below the volume.
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      model: {type: string}
                      serial: {type: string}
                      firmware: {type: string}
                      sizeBytes: {type: integer, format: int64}
                      slot: {type: string}
                volume:
                  description: The volume's last PersistentVolume.
                  type: object
                  required: [name, uid]
                  properties:
                    name: {type: string}
                    uid: {type: string}
                    class: {type: string}
                    path: {type: string}
                    capacityBytes: {type: integer, format: int64}
                claim:
                  description: The last claim that is known to have had the volume.
                  type: object
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                wipe:
                  description: The volume's last wipe, if no claim had it afterwards.
                  type: object
                  properties:
                    id: {type: string}
                    method: {type: string}
                    level: {type: string}
                    verify: {type: string}
                    bytesWiped: {type: integer, format: int64}
                    bytesVerified: {type: integer, format: int64}
                    files: {type: integer, format: int64}
                    remains: {type: string}
                    unchecked: {type: string}
                    began: {type: string, format: date-time}
                    finished: {type: string, format: date-time}
                    wholeDisk: {type: boolean}
                health:
                  description: The last verdict, and the sentences behind it.
                  type: object
                  properties:
                    state: {type: string}
                    evidence: {type: array, items: {type: string}}
                approval:
                  description: The authority by which the volume left, and the person who gave it, if one did.
                  type: object
                  properties:
                    cause: {type: string}
                    by: {type: string}
                leftAt: {type: string, format: date-time}
                writer:
                  description: The part of diskwarden that made the record, and its version.
                  type: object
                  properties:
                    component: {type: string}
                    version: {type: string}
