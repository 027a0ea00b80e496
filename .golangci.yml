version: "2"

run:
  build-tags: [vm]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it is not a library
            - pkg: sigs.k8s.io/controller-runtime
              desc: its client reads from a cache by default, and a wipe must follow a live read
        node-side:
          files:
            - "${base-path}/discovery/**"
            - "${base-path}/health/**"
            - "${base-path}/cleaner/**"
          deny:
            - pkg: k8s.io/client-go
              desc: only provisioner speaks to Kubernetes
            - pkg: github.com/diskwarden/diskwarden/provisioner
              desc: imports point from provisioner to here
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
