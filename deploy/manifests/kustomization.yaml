# The admission policies name the namespace, the service account and the
# directories. To change those, edit values.yaml and run make manifests.
# Apply ../chart/files/diskrecords.yaml first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - diskwarden.yaml
