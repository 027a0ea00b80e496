# For a Prometheus that runs in the cluster without the Operator: merge this
# into its configuration. It must be allowed to list and watch pods.
rule_files:
  - ../chart/files/alerts.yaml

scrape_configs:
  - job_name: diskwarden
    # diskwarden_agent_info names its node itself.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: diskwarden.io/component=agent
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node

  - job_name: diskwarden-controller
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: diskwarden.io/component=node-cleanup
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics
