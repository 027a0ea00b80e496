# promtool test rules deploy/monitoring/alerts_test.yaml
#
# Samples are a minute apart. Each case asks for ALERTS, and so holds no copy of
# the alert's text. Every alert needs a case that fires and one that stays quiet.
rule_files:
  - ../chart/files/alerts.yaml

tests:
  - name: a failed disk pages at once, and only under a claim
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Healthy", claim="db/data"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Failed", claim="db/data"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Tainted", health="Failed"}'
        values: 1x15
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing", severity="critical", node="n1", pv="pv1", storage_class="fast", claim="db/data"}'
            value: 1

  - name: a forecast opens a ticket, and pages once the disk is dead, whatever the disk's own metric says
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Healthy", claim="db/data"}'
        values: 1x1 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Failed", claim="db/data", failure="Predicted"}'
        values: _x2 1x2 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Failed", claim="db/data", failure="Observed"}'
        values: _x5 1x5
      - series: 'diskwarden_volume_disk{job="diskwarden", node="n1", pv="pv1", disk="a"}'
        values: 1x10
      - series: 'diskwarden_disk_health{job="diskwarden", node="n1", disk="a", state="Missing"}'
        values: 0x4 1x5
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenFailurePredicted", alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenFailurePredicted", alertstate="firing"}
        eval_time: 2m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenFailurePredicted", alertstate="firing", severity="warning", node="n1", pv="pv1", storage_class="fast", claim="db/data"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing", severity="critical", node="n1", pv="pv1", storage_class="fast", claim="db/data"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenFailurePredicted", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: of the warnings of an NVMe drive, only that it is read-only pages
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Failed", claim="db/data", failure="Predicted"}'
        values: 1x10
      - series: 'diskwarden_volume_disk{job="diskwarden", node="n1", pv="pv1", disk="a"}'
        values: 1x10
      - series: 'diskwarden_disk_critical_warning{job="diskwarden", node="n1", disk="a"}'
        values: 21x4 29x5
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenBoundDiskFailed", alertstate="firing", severity="critical", node="n1", pv="pv1", storage_class="fast", claim="db/data"}'
            value: 1

  - name: a missing disk under a claim pages, unless it is back at once
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Missing", claim="db/data"}'
        values: 1 stale _x3 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Tainted", health="Missing"}'
        values: 1x15
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenBoundDiskMissing", alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenBoundDiskMissing", alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenBoundDiskMissing", alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenBoundDiskMissing", alertstate="firing", severity="critical", node="n1", pv="pv1", storage_class="fast", claim="db/data"}'
            value: 1

  - name: an unbound failure outlasts the quiet period and a restart of the agent
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Tainted", health="Failed", pod="old"}'
        values: 1x7 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Tainted", health="Failed", pod="new"}'
        values: _x8 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Tainted", health="Failed"}'
        values: 1x10 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv3", storage_class="fast", state="Bound", health="Failed"}'
        values: 1x20
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenUnboundDiskFailed", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenUnboundDiskFailed", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenUnboundDiskFailed", alertstate="firing", severity="warning", node="n1", pv="pv1", storage_class="fast"}'
            value: 1

  - name: a missing disk warns only if its PV outlasts the absence grace
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Waiting", health="Missing"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Tainted", health="Missing"}'
        values: 1x10 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv3", storage_class="fast", state="Bound", health="Missing"}'
        values: 1x20
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenUnboundDiskMissing", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenUnboundDiskMissing", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenUnboundDiskMissing", alertstate="firing", severity="warning", node="n1", pv="pv1", storage_class="fast"}'
            value: 1

  - name: a disk that stays degraded warns, whether or not it is claimed meanwhile
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Offered", health="Degraded"}'
        values: 1x9 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Degraded", claim="db/data"}'
        values: _x10 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Offered", health="Healthy"}'
        values: 1x40
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenDiskDegraded", alertstate="firing"}
        eval_time: 29m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenDiskDegraded", alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenDiskDegraded", alertstate="firing", severity="warning", node="n1", pv="pv1", storage_class="fast"}'
            value: 1

  - name: a slow disk warns, and one that is degraded otherwise does not
    interval: 1m
    input_series:
      - series: 'diskwarden_disk_info{job="diskwarden", node="n1", disk="a", model="M", serial="Sa"}'
        values: 1x10
      - series: 'diskwarden_disk_info{job="diskwarden", node="n1", disk="b", model="M", serial="Sb"}'
        values: 1x10
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="a", reason="Slow"}'
        values: _x2 1x8
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="b", reason="Wear"}'
        values: 1x10
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenDiskSlow", alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenDiskSlow", alertstate="firing"}
        eval_time: 3m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenDiskSlow", alertstate="firing", severity="warning", node="n1", disk="a", model="M", serial="Sa"}'
            value: 1

  - name: the third failing disk of a firmware warns, though the first was pulled
    interval: 1m
    input_series:
      - series: 'diskwarden_disk_firmware_info{job="diskwarden", node="n1", disk="a", model="M", firmware="1"}'
        values: 1x5 stale
      - series: 'diskwarden_disk_firmware_info{job="diskwarden", node="n1", disk="b", model="M", firmware="1"}'
        values: 1x40
      - series: 'diskwarden_disk_firmware_info{job="diskwarden", node="n1", disk="c", model="M", firmware="1"}'
        values: 1x40
      - series: 'diskwarden_disk_firmware_info{job="diskwarden", node="n1", disk="d", model="M", firmware="1"}'
        values: 1x40
      - series: 'diskwarden_disk_firmware_info{job="diskwarden", node="n1", disk="e", model="M", firmware="2"}'
        values: 1x40
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="a", reason="DriveVerdict"}'
        values: 1x5 stale
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="b", reason="MediaGrowth"}'
        values: 1x40
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="c", reason="MediumError"}'
        values: _x20 1x20
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="d", reason="Hung"}'
        values: 1x40
      - series: 'diskwarden_disk_health_reason{job="diskwarden", node="n1", disk="e", reason="DriveVerdict"}'
        values: 1x40
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenModelFailing", alertstate="firing"}
        eval_time: 34m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenModelFailing", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenModelFailing", alertstate="firing", severity="warning", model="M", firmware="1"}'
            value: 1

  - name: wear warns by its level or by its pace
    interval: 1m
    input_series:
      - series: 'diskwarden_disk_info{job="diskwarden", node="n1", disk="a", model="M", serial="Sa"}'
        values: 1x70
      - series: 'diskwarden_disk_info{job="diskwarden", node="n1", disk="b", model="M", serial="Sb"}'
        values: 1x70
      - series: 'diskwarden_disk_info{job="diskwarden", node="n1", disk="c", model="M", serial="Sc"}'
        values: 1x70
      - series: 'diskwarden_disk_wear_ratio{job="diskwarden", node="n1", disk="a"}'
        values: 0.9x70
      - series: 'diskwarden_disk_wear_ratio{job="diskwarden", node="n1", disk="b"}'
        values: 0.5x70
      - series: 'diskwarden_disk_wear_out_days{job="diskwarden", node="n1", disk="b"}'
        values: 29x70
      - series: 'diskwarden_disk_wear_ratio{job="diskwarden", node="n1", disk="c"}'
        values: 0.89x70
      - series: 'diskwarden_disk_wear_out_days{job="diskwarden", node="n1", disk="c"}'
        values: 30x70
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenDiskWearingOut", alertstate="firing"}
        eval_time: 59m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenDiskWearingOut", alertstate="firing"}
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenDiskWearingOut", alertstate="firing", severity="warning", node="n1", disk="a", model="M", serial="Sa"}'
            value: 1
          - labels: 'ALERTS{alertname="DiskwardenDiskWearingOut", alertstate="firing", severity="warning", node="n1", disk="b", model="M", serial="Sb"}'
            value: 1

  - name: each kind of probe goes stale at its own age
    interval: 1m
    input_series:
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="a", probe="read"}'
        values: 0+60x70
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="b", probe="read"}'
        values: 5x70
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="b", probe="smart"}'
        values: 0+60x70
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenProbesStale", alertstate="firing"}
        eval_time: 15m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenProbesStale", alertstate="firing"}
        eval_time: 16m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenProbesStale", alertstate="firing", severity="warning", node="n1", disk="a", probe="read"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenProbesStale", alertstate="firing"}
        eval_time: 66m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenProbesStale", alertstate="firing", severity="warning", node="n1", disk="a", probe="read"}'
            value: 1
          - labels: 'ALERTS{alertname="DiskwardenProbesStale", alertstate="firing", severity="warning", node="n1", disk="b", probe="smart"}'
            value: 1

  - name: a disk that sleeps, has failed or is being wiped is not stale
    interval: 1m
    input_series:
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="asleep", probe="read"}'
        values: 0+60x30
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="failed", probe="read"}'
        values: 0+60x30
      - series: 'diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", node="n1", disk="wiping", probe="read"}'
        values: 0+60x30
      - series: 'diskwarden_disk_standby{job="diskwarden", node="n1", disk="asleep"}'
        values: 1x30
      - series: 'diskwarden_disk_health{job="diskwarden", node="n1", disk="failed", state="Failed"}'
        values: 1x30
      - series: 'diskwarden_volume_disk{job="diskwarden", node="n1", pv="pv1", disk="wiping"}'
        values: 1x30
      - series: 'diskwarden_wipe_running{job="diskwarden", node="n1", pv="pv1"}'
        values: 1x30
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenProbesStale", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: a wipe warns if no repeat succeeds
    interval: 1m
    input_series:
      - series: 'diskwarden_wipe_failures{job="diskwarden", node="n1", pv="pv1"}'
        values: 1+1x20
      - series: 'diskwarden_wipe_failures{job="diskwarden", node="n1", pv="pv2"}'
        values: 1x5 stale
      - series: 'diskwarden_wipe_failures{job="diskwarden", node="n1", pv="pv3"}'
        values: 0x20
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenWipeFailing", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenWipeFailing", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenWipeFailing", alertstate="firing", severity="warning", node="n1", pv="pv1"}'
            value: 1

  - name: a wipe stalls only if it runs and stands still
    interval: 1m
    input_series:
      - series: 'diskwarden_wipe_last_progress_timestamp_seconds{job="diskwarden", node="n1", pv="pv1"}'
        values: 0x40
      - series: 'diskwarden_wipe_running{job="diskwarden", node="n1", pv="pv1"}'
        values: 1x40
      - series: 'diskwarden_wipe_last_progress_timestamp_seconds{job="diskwarden", node="n1", pv="moving"}'
        values: 0+60x40
      - series: 'diskwarden_wipe_running{job="diskwarden", node="n1", pv="moving"}'
        values: 1x40
      - series: 'diskwarden_wipe_last_progress_timestamp_seconds{job="diskwarden", node="n1", pv="resting"}'
        values: 0x40
      - series: 'diskwarden_wipe_running{job="diskwarden", node="n1", pv="resting"}'
        values: 0x40
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenWipeStalled", alertstate="firing"}
        eval_time: 35m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenWipeStalled", alertstate="firing"}
        eval_time: 36m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenWipeStalled", alertstate="firing", severity="warning", node="n1", pv="pv1"}'
            value: 1

  - name: both approvals are called for after an hour
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Retained", health="Healthy", attention="ApproveWipe"}'
        values: 1x70
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Waiting", health="Healthy", attention="ApproveRemoval"}'
        values: 1x70
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv3", storage_class="fast", state="Tainted", health="Healthy", attention="ReplaceDisk"}'
        values: 1x70
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenApprovalWaiting", alertstate="firing"}
        eval_time: 59m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenApprovalWaiting", alertstate="firing"}
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenApprovalWaiting", alertstate="firing", severity="info", node="n1", pv="pv1", storage_class="fast", attention="ApproveWipe"}'
            value: 1
          - labels: 'ALERTS{alertname="DiskwardenApprovalWaiting", alertstate="firing", severity="info", node="n1", pv="pv2", storage_class="fast", attention="ApproveRemoval"}'
            value: 1

  - name: work on the node is called for, and an approval is not such work
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Tainted", health="Healthy", attention="FreeVolume"}'
        values: 1x40
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv2", storage_class="fast", state="Tainted", health="Healthy", attention="ApproveWipe"}'
        values: 1x40
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenVolumeBlocked", alertstate="firing"}
        eval_time: 29m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenVolumeBlocked", alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenVolumeBlocked", alertstate="firing", severity="warning", node="n1", pv="pv1", storage_class="fast", attention="FreeVolume"}'
            value: 1

  - name: a class is exhausted only if every node is, and not if it has always been full
    interval: 1m
    input_series:
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n1", storage_class="fast"}'
        values: 1x9 0x1500
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n2", storage_class="fast"}'
        values: 0x1510
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n1", storage_class="slow"}'
        values: 1x9 0x1500
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n2", storage_class="slow"}'
        values: 1x1510
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n1", storage_class="full"}'
        values: 0x1510
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenClassExhausted", alertstate="firing"}
        eval_time: 39m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenClassExhausted", alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenClassExhausted", alertstate="firing", severity="warning", storage_class="fast"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenClassExhausted", alertstate="firing"}
        eval_time: 1460m
        exp_samples: []

  - name: a replica on a bad disk needs a spare on its own node, or on one without its siblings
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="a", storage_class="none", state="Bound", health="Failed", claim="db/none-0"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="b", storage_class="none", state="Bound", health="Healthy", claim="db/none-1"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n1", storage_class="none"}'
        values: 0x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="c", storage_class="beside", state="Bound", health="Missing", claim="db/beside-0"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="d", storage_class="beside", state="Bound", health="Healthy", claim="db/beside-1"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n2", storage_class="beside"}'
        values: 2x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="e", storage_class="apart", state="Bound", health="Failed", claim="db/apart-0"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="f", storage_class="apart", state="Bound", health="Healthy", claim="db/apart-1"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n2", storage_class="apart"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n3", storage_class="apart"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="g", storage_class="home", state="Bound", health="Failed", claim="db/home-0"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n1", storage_class="home"}'
        values: 1x20
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="h", storage_class="lone", state="Bound", health="Failed", claim="db/lone"}'
        values: 1x20
      - series: 'diskwarden_class_free_volumes{job="diskwarden", node="n2", storage_class="lone"}'
        values: 1x20
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenNoSpare", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenNoSpare", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenNoSpare", alertstate="firing", severity="warning", node="n1", pv="a", storage_class="none", claim="db/none-0"}'
            value: 1
          - labels: 'ALERTS{alertname="DiskwardenNoSpare", alertstate="firing", severity="warning", node="n1", pv="c", storage_class="beside", claim="db/beside-0"}'
            value: 1

  - name: an agent is down unless its successor answers
    interval: 1m
    input_series:
      - series: 'up{job="diskwarden", node="n1"}'
        values: 0x15
      - series: 'up{job="diskwarden", node="n2", pod="old"}'
        values: 0x15
      - series: 'up{job="diskwarden", node="n2", pod="new"}'
        values: 1x15
      - series: 'up{job="other", node="n3"}'
        values: 0x15
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenAgentDown", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenAgentDown", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenAgentDown", alertstate="firing", severity="warning", node="n1"}'
            value: 1

  - name: a node with volumes needs an agent, unless it is scaled away or all agents are absent
    interval: 1m
    input_series:
      - series: 'diskwarden_node_has_volumes{job="diskwarden-controller", node="tainted"}'
        values: 1x30
      - series: 'diskwarden_node_has_volumes{job="diskwarden-controller", node="served"}'
        values: 1x30
      - series: 'diskwarden_node_has_volumes{job="diskwarden-controller", node="leaving"}'
        values: 1x9 stale
      - series: 'up{job="diskwarden", node="served"}'
        values: 1x19 stale
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenNodeWithoutAgent", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenNodeWithoutAgent", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenNodeWithoutAgent", alertstate="firing", severity="warning", node="tainted"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenNodeWithoutAgent", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: losing every target is noticed
    interval: 1m
    input_series:
      - series: 'up{job="diskwarden", node="n1"}'
        values: 0x14 stale
      - series: 'up{job="other"}'
        values: 1x30
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenAgentsAbsent", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenAgentsAbsent", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenAgentsAbsent", alertstate="firing", severity="warning", job="diskwarden"}'
            value: 1

  - name: an agent that waits for long warns, and one that starts up does not
    interval: 1m
    input_series:
      - series: 'diskwarden_agent_working{job="diskwarden", node="n1"}'
        values: 0x15
      - series: 'diskwarden_agent_working{job="diskwarden", node="n2"}'
        values: 0 0 1x13
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenAgentNotWorking", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenAgentNotWorking", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenAgentNotWorking", alertstate="firing", severity="warning", node="n1"}'
            value: 1

  - name: a broken config is one alert for the cluster
    interval: 1m
    input_series:
      - series: 'diskwarden_config_valid{job="diskwarden", node="n1"}'
        values: 1x9 0x10
      - series: 'diskwarden_config_valid{job="diskwarden", node="n2"}'
        values: 1x9 0x10
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenConfigInvalid", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenConfigInvalid", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenConfigInvalid", alertstate="firing", severity="warning"}'
            value: 1

  - name: the controller stands back, or a move does not end
    interval: 1m
    input_series:
      - series: 'diskwarden_auto_replace_volume{job="diskwarden-controller", node="n1", pv="pv1", storage_class="fast", claim="db/a", state="Waiting"}'
        values: 1x4 stale
      - series: 'diskwarden_auto_replace_volume{job="diskwarden-controller", node="n1", pv="pv1", storage_class="fast", claim="db/a", state="StoodBack"}'
        values: _x5 1x80
      - series: 'diskwarden_auto_replace_volume{job="diskwarden-controller", node="n2", pv="pv2", storage_class="slow", claim="db/b", state="Refused"}'
        values: 1x29 stale
      - series: 'diskwarden_auto_replace_volume{job="diskwarden-controller", node="n2", pv="pv2", storage_class="slow", claim="db/b", state="Moving"}'
        values: _x30 1x50
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenAutoReplaceStoodBack", alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenAutoReplaceStoodBack", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenAutoReplaceStoodBack", alertstate="firing", severity="critical", storage_class="fast"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenAutoReplaceStuck", alertstate="firing"}
        eval_time: 59m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenAutoReplaceStuck", alertstate="firing"}
        eval_time: 70m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenAutoReplaceStuck", alertstate="firing", severity="warning", node="n2", pv="pv2", storage_class="slow", claim="db/b"}'
            value: 1

  - name: three releases at once page at once, but not two, nor retained or earlier ones
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="fast1", storage_class="fast", state="Bound", claim="db/data-1"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="fast1", storage_class="fast", state="Waiting", claim="db/data-1"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="fast2", storage_class="fast", state="Bound", claim="db/data-2"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="fast2", storage_class="fast", state="Waiting", claim="db/data-2"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="fast3", storage_class="fast", state="Bound", claim="db/data-3"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="fast3", storage_class="fast", state="Wiping", claim="db/data-3"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="slow1", storage_class="slow", state="Bound", claim="db/log-1"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="slow1", storage_class="slow", state="Waiting", claim="db/log-1"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="slow2", storage_class="slow", state="Bound", claim="db/log-2"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="slow2", storage_class="slow", state="Waiting", claim="db/log-2"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="slow3", storage_class="slow", state="Bound", claim="db/log-3"}'
        values: 1x24 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="slow3", storage_class="slow", state="Retained", claim="db/log-3"}'
        values: _x25 1x30
      - series: 'diskwarden_volume_status{job="diskwarden", node="n4", pv="slow4", storage_class="slow", state="Bound", claim="db/log-4"}'
        values: 1 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n4", pv="slow4", storage_class="slow", state="Waiting", claim="db/log-4"}'
        values: _ 1x50
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenMassRelease", alertstate="firing", severity="critical", storage_class="fast"}'
            value: 1
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 45m
        exp_samples: []

  - name: a StatefulSet or a Deployment that is scaled down pages nobody
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n0", pv="pv0", storage_class="fast", state="Bound", health="Healthy", claim="db/data-0"}'
        values: 1x15
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Healthy", claim="db/data-1"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-1"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="pv2", storage_class="fast", state="Bound", health="Healthy", claim="db/data-2"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="pv2", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-2"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="pv3", storage_class="fast", state="Bound", health="Healthy", claim="db/data-3"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="pv3", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-3"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-x2x7k", storage_class="fast", state="Bound", health="Healthy", claim="web/web-5d8f7b9c64-x2x7k-scratch"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-x2x7k", storage_class="fast", state="Waiting", health="Healthy", claim="web/web-5d8f7b9c64-x2x7k-scratch"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-q9vzt", storage_class="fast", state="Bound", health="Healthy", claim="web/web-5d8f7b9c64-q9vzt-scratch"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-q9vzt", storage_class="fast", state="Waiting", health="Healthy", claim="web/web-5d8f7b9c64-q9vzt-scratch"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-bn4lw", storage_class="fast", state="Bound", health="Healthy", claim="web/web-5d8f7b9c64-bn4lw-scratch"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-bn4lw", storage_class="fast", state="Waiting", health="Healthy", claim="web/web-5d8f7b9c64-bn4lw-scratch"}'
        values: _x5 1x10
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 5m
        exp_samples: []

  - name: replicas that start again empty page, though one of their set is left
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n0", pv="pv0", storage_class="fast", state="Bound", health="Healthy", claim="db/data-0"}'
        values: 1x15
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Bound", health="Healthy", claim="db/data-1"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv1", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-1"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="new1", storage_class="fast", state="Bound", health="Healthy", claim="db/data-1"}'
        values: _x6 1x9
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="pv2", storage_class="fast", state="Bound", health="Healthy", claim="db/data-2"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="pv2", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-2"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n2", pv="new2", storage_class="fast", state="Bound", health="Healthy", claim="db/data-2"}'
        values: _x6 1x9
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="pv3", storage_class="fast", state="Bound", health="Healthy", claim="db/data-3"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="pv3", storage_class="fast", state="Waiting", health="Healthy", claim="db/data-3"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n3", pv="new3", storage_class="fast", state="Bound", health="Healthy", claim="db/data-3"}'
        values: _x6 1x9
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenMassRelease", alertstate="firing", severity="critical", storage_class="fast"}'
            value: 1

  - name: claims of no set page, whatever else is Bound
    interval: 1m
    input_series:
      - series: 'diskwarden_volume_status{job="diskwarden", node="n0", pv="pv0", storage_class="fast", state="Bound", health="Healthy", claim="db/other"}'
        values: 1x15
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-mail", storage_class="fast", state="Bound", health="Healthy", claim="db/mail"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-mail", storage_class="fast", state="Waiting", health="Healthy", claim="db/mail"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-wiki", storage_class="fast", state="Bound", health="Healthy", claim="db/wiki"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-wiki", storage_class="fast", state="Waiting", health="Healthy", claim="db/wiki"}'
        values: _x5 1x10
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-git", storage_class="fast", state="Bound", health="Healthy", claim="db/git"}'
        values: 1x4 stale
      - series: 'diskwarden_volume_status{job="diskwarden", node="n1", pv="pv-git", storage_class="fast", state="Waiting", health="Healthy", claim="db/git"}'
        values: _x5 1x10
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenMassRelease", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenMassRelease", alertstate="firing", severity="critical", storage_class="fast"}'
            value: 1

  - name: a pause warns once after four hours, however many agents see it
    interval: 1m
    input_series:
      - series: 'diskwarden_paused{job="diskwarden", node="n1", kind="StorageClass", name="fast"}'
        values: 1x250
      - series: 'diskwarden_paused{job="diskwarden", node="n2", kind="StorageClass", name="fast"}'
        values: 1x250
      - series: 'diskwarden_paused{job="diskwarden", node="n1", kind="Node", name="n1"}'
        values: 1x200 0x50
    promql_expr_test:
      - expr: ALERTS{alertname="DiskwardenPauseForgotten", alertstate="firing"}
        eval_time: 239m
        exp_samples: []
      - expr: ALERTS{alertname="DiskwardenPauseForgotten", alertstate="firing"}
        eval_time: 240m
        exp_samples:
          - labels: 'ALERTS{alertname="DiskwardenPauseForgotten", alertstate="firing", severity="warning", kind="StorageClass", name="fast"}'
            value: 1
