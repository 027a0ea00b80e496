# Prometheus rules for diskwarden. They expect the labels job="diskwarden" and
# node on every scraped series. Each aggregates the pod's own labels away, so
# that a restarted agent does not start its alerts afresh. The chart can set
# the number before each "# threshold".
groups:
  - name: diskwarden-disks
    rules:
      # No "for": the agent has already seen the fault several times. A drive that
      # says it has become read-only (bit 3) is past forecasts, though it still reads.
      - alert: DiskwardenBoundDiskFailed
        expr: |
          max by (node, pv, storage_class, claim) (
            diskwarden_volume_status{job="diskwarden", state="Bound", health="Failed", failure!="Predicted"}
            or diskwarden_volume_status{job="diskwarden", state="Bound", health="Failed"} and on (node, pv) (
              diskwarden_volume_disk{job="diskwarden"} and on (node, disk) diskwarden_disk_critical_warning{job="diskwarden"} % 16 >= 8
            )
          )
        labels:
          severity: critical
        annotations:
          summary: A disk has failed under a volume in use.
          description: 'The claim {{ $labels.claim }} is on a failed disk of {{ $labels.node }}. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenbounddiskfailed

      - alert: DiskwardenFailurePredicted
        expr: max by (node, pv, storage_class, claim) (diskwarden_volume_status{job="diskwarden", state="Bound", health="Failed", failure="Predicted"})
        labels:
          severity: warning
        annotations:
          summary: A disk under a volume in use still works, and is expected to fail.
          description: 'The claim {{ $labels.claim }} is on a failing disk of {{ $labels.node }}. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenfailurepredicted

      - alert: DiskwardenBoundDiskMissing
        expr: max by (node, pv, storage_class, claim) (diskwarden_volume_status{job="diskwarden", state="Bound", health="Missing"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The disk under a volume in use is gone.
          description: 'The disk of the claim {{ $labels.claim }} is gone from {{ $labels.node }}. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenbounddiskmissing

      # Longer than health.quietPeriod, in which a passing fault clears itself.
      - alert: DiskwardenUnboundDiskFailed
        expr: max by (node, pv, storage_class) (diskwarden_volume_status{job="diskwarden", state!="Bound", health="Failed"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A disk that no claim uses has failed.
          description: 'A disk of {{ $labels.node }} has failed, and no claim can bind it. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenunbounddiskfailed

      # Longer than health.absenceGrace, after which an unused PV is removed.
      - alert: DiskwardenUnboundDiskMissing
        expr: max by (node, pv, storage_class) (diskwarden_volume_status{job="diskwarden", state!="Bound", health="Missing"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A disk that no claim uses is gone.
          description: 'A disk is gone from {{ $labels.node }}, and its PV is held. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenunbounddiskmissing

      - alert: DiskwardenDiskDegraded
        expr: max by (node, pv, storage_class) (diskwarden_volume_status{job="diskwarden", health="Degraded"})
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A disk is degraded, and still fit for use.
          description: 'A disk of {{ $labels.node }} shows warning signs. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardendiskdegraded

      # The agent has already waited for health.thresholds.slowFor.
      - alert: DiskwardenDiskSlow
        expr: |
          max by (node, disk, model, serial) (diskwarden_disk_info{job="diskwarden"})
          and on (node, disk) diskwarden_disk_health_reason{job="diskwarden", reason="Slow"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A disk answers far more slowly than its like.
          description: 'The disk {{ $labels.serial }} has over twice the latency of like disks at a comparable load. Run: kubectl diskwarden summary --node {{ $labels.node }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardendiskslow

      # Only the drives' own evidence counts, so a failed controller does not. The
      # week keeps disks in the count after they were retired and pulled.
      - alert: DiskwardenModelFailing
        expr: |
          count by (model, firmware) (
            max by (node, disk, model, firmware) (last_over_time(diskwarden_disk_firmware_info{job="diskwarden", member=""}[7d]))
            and on (node, disk) last_over_time(diskwarden_disk_health_reason{job="diskwarden", reason=~"DriveVerdict|CriticalWarning|MediumError|MediaGrowth|MediaDamage"}[7d])
          ) >= 3 # threshold
          >= 0.05 * count by (model, firmware) (
            max by (node, disk, model, firmware) (last_over_time(diskwarden_disk_firmware_info{job="diskwarden", member=""}[7d]))
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many disks of one model and firmware are failing.
          description: '{{ $value }} disks of the model {{ $labels.model }} with the firmware {{ $labels.firmware }} have been failing within a week. Run: kubectl diskwarden summary'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenmodelfailing

      - alert: DiskwardenDiskWearingOut
        expr: |
          max by (node, disk, model, serial) (diskwarden_disk_info{job="diskwarden"})
          and on (node, disk)
          (
            diskwarden_disk_wear_ratio{job="diskwarden"} >= 0.9 # threshold
            or diskwarden_disk_wear_out_days{job="diskwarden"} < 30
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A disk is near the end of its rated endurance.
          description: 'The disk {{ $labels.serial }} has used most of its endurance, or will have used all in 30 days. Run: kubectl diskwarden list --node {{ $labels.node }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardendiskwearingout

      # Left out: disks that sleep or are being wiped, which are spared probes,
      # and those that another alert covers.
      - alert: DiskwardenProbesStale
        expr: |
          max by (node, disk, probe) (
            diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", probe="read"} > 600 # threshold
            or diskwarden_disk_last_good_probe_age_seconds{job="diskwarden", probe="smart"} > 3600
          )
          unless on (node, disk) diskwarden_disk_standby{job="diskwarden"} == 1
          unless on (node, disk) diskwarden_disk_health{job="diskwarden", state=~"Failed|Missing"} == 1
          unless on (node, disk) (diskwarden_volume_disk{job="diskwarden"} and on (node, pv) diskwarden_wipe_running{job="diskwarden"} == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A disk's health is no longer known.
          description: 'No {{ $labels.probe }} probe of {{ $labels.disk }} has succeeded lately. Run: kubectl diskwarden list --node {{ $labels.node }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenprobesstale

  - name: diskwarden-volumes
    rules:
      # No "for": every minute costs data. It counts what a pause could still
      # save, so a class whose wipes end between two scrapes stays quiet.
      # Claims that differ only in their last number are a set. A scale-down leaves
      # some of its set Bound, and makes no claim again. The ephemeral claims of a
      # Deployment's pods are known by the two hashes in their names.
      - alert: DiskwardenMassRelease
        expr: |
          count by (storage_class) (
            max by (node, pv, storage_class) (
              label_replace(
                diskwarden_volume_status{job="diskwarden", state=~"Waiting|Wiping", claim!="", claim!~".+-[b-df-hj-np-tv-z2-9]{8,10}-[b-df-hj-np-tv-z2-9]{5}-.+"},
                "set", "$1", "claim", "(.+)-[0-9]+"
              )
              unless on (set) label_replace(
                diskwarden_volume_status{job="diskwarden", state="Bound", claim=~".+-[0-9]+"}
                unless on (claim) diskwarden_volume_status{job="diskwarden", state=~"Waiting|Wiping"},
                "set", "$1", "claim", "(.+)-[0-9]+"
              )
              or diskwarden_volume_status{job="diskwarden", state=~"Waiting|Wiping", claim!=""}
              and on (claim) diskwarden_volume_status{job="diskwarden", state="Bound"}
            )
            and on (node, pv) max_over_time(diskwarden_volume_status{job="diskwarden", state="Bound"}[15m])
          ) >= 3 # threshold
        labels:
          severity: critical
        annotations:
          summary: Many claims were deleted at once, and their volumes will be wiped.
          description: '{{ $value }} volumes were released within 15 minutes, and their data is about to go. Was that a mistake? Run: kubectl diskwarden pause --class {{ $labels.storage_class }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenmassrelease

      - alert: DiskwardenPauseForgotten
        expr: max by (kind, name) (diskwarden_paused{job="diskwarden"}) == 1
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: A pause has lasted for four hours.
          description: 'The {{ $labels.kind }} {{ $labels.name }} is paused, so released volumes are not offered again. Run: kubectl diskwarden resume --all --dry-run'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenpauseforgotten

      - alert: DiskwardenWipeFailing
        expr: max by (node, pv) (diskwarden_wipe_failures{job="diskwarden"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A wipe fails, and its volume is held.
          description: 'A wipe on {{ $labels.node }} has failed, and no repeat has finished. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenwipefailing

      - alert: DiskwardenWipeStalled
        expr: |
          time() - max by (node, pv) (diskwarden_wipe_last_progress_timestamp_seconds{job="diskwarden"}) > 1800 # threshold
          and on (node, pv) diskwarden_wipe_running{job="diskwarden"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A wipe runs, and does not move.
          description: 'A wipe on {{ $labels.node }} has stood still for long. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenwipestalled

      - alert: DiskwardenApprovalWaiting
        expr: max by (node, pv, storage_class, attention) (diskwarden_volume_status{job="diskwarden", attention=~"ApproveWipe|ApproveRemoval|ApproveRelink"})
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A volume waits for an admin's approval.
          description: 'A volume of {{ $labels.node }} waits for {{ $labels.attention }}. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenapprovalwaiting

      - alert: DiskwardenVolumeBlocked
        expr: max by (node, pv, storage_class, attention) (diskwarden_volume_status{job="diskwarden", attention=~"RestorePath|RestoreKey|FreeVolume|FixConfig"})
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Something on the node holds a volume up.
          description: 'A volume of {{ $labels.node }} waits for {{ $labels.attention }}. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenvolumeblocked

      # A class that has been full for a day is taken to be meant so.
      - alert: DiskwardenClassExhausted
        expr: |
          sum by (storage_class) (diskwarden_class_free_volumes{job="diskwarden"})
          <= 0 # threshold
          and on (storage_class) max_over_time(sum by (storage_class) (diskwarden_class_free_volumes{job="diskwarden"})[1d:5m])
          > 0 # threshold
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A class has run out of free healthy volumes.
          description: 'Free healthy volumes that are left for new claims: {{ $value }}. Run: kubectl diskwarden list --class {{ $labels.storage_class }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenclassexhausted

      # A spare counts if it is on the replica's own node, or on one that has none of its set.
      - alert: DiskwardenNoSpare
        expr: |
          max by (node, pv, storage_class, claim) (
            diskwarden_volume_status{job="diskwarden", state="Bound", health=~"Failed|Missing"}
            unless on (storage_class) diskwarden_class_free_volumes{job="diskwarden"} > 0
            or label_replace(diskwarden_volume_status{job="diskwarden", state="Bound", health=~"Failed|Missing"}, "set", "$1", "claim", "(.+)-[0-9]+")
            and on (storage_class, set) (
              count by (storage_class, set) (max by (node, storage_class, set) (
                label_replace(diskwarden_volume_status{job="diskwarden", state="Bound", claim=~".+-[0-9]+"}, "set", "$1", "claim", "(.+)-[0-9]+")
                and on (node, storage_class) diskwarden_class_free_volumes{job="diskwarden"} > 0
              ))
              >= on (storage_class) group_left ()
              count by (storage_class) (max by (node, storage_class) (diskwarden_class_free_volumes{job="diskwarden"}) > 0)
            )
          )
          unless on (node, storage_class) diskwarden_class_free_volumes{job="diskwarden"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A replica on a bad disk has nowhere to go.
          description: 'There is no spare for {{ $labels.claim }}, or only beside another of its replicas. Run: kubectl diskwarden list --class {{ $labels.storage_class }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardennospare

  - name: diskwarden-agents
    rules:
      - alert: DiskwardenAgentDown
        expr: max by (node) (up{job="diskwarden"}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent does not answer.
          description: 'The disks of {{ $labels.node }} are not watched, and their alerts are silent.'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenagentdown

      # The controller names the nodes. With no agent at all, the next alert stands for them.
      - alert: DiskwardenNodeWithoutAgent
        expr: |
          max by (node) (diskwarden_node_has_volumes{job="diskwarden-controller"})
          unless on (node) up{job="diskwarden"}
          and on () up{job="diskwarden"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A node has volumes, and no agent.
          description: 'The disks of {{ $labels.node }} are neither watched nor wiped. Has it a taint that the agent does not tolerate? Run: kubectl describe node {{ $labels.node }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardennodewithoutagent

      - alert: DiskwardenAgentsAbsent
        expr: absent(up{job="diskwarden"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus knows of no agent.
          description: 'No target has the label job="diskwarden", so every other diskwarden alert is silent.'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenagentsabsent

      - alert: DiskwardenAgentNotWorking
        expr: max by (node) (diskwarden_agent_working{job="diskwarden"}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent runs, and cannot do its work.
          description: 'The agent of {{ $labels.node }} lacks the API server, a permission or its state directory.'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenagentnotworking

      # One alert for the cluster: all agents read the same ConfigMap.
      - alert: DiskwardenConfigInvalid
        expr: count(max by (node) (diskwarden_config_valid{job="diskwarden"}) == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The configuration is broken.
          description: 'Agents that reject the ConfigMap, and keep the last good one: {{ $value }}.'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenconfiginvalid

  # These come from the controller, whose job is "diskwarden-controller".
  - name: diskwarden-self-healing
    rules:
      - alert: DiskwardenAutoReplaceStoodBack
        expr: count by (storage_class) (max by (storage_class, pv) (diskwarden_auto_replace_volume{job="diskwarden-controller", state="StoodBack"}))
        labels:
          severity: critical
        annotations:
          summary: Many disks have failed together, so no replica is moved.
          description: 'Replicas of {{ $labels.storage_class }} that stay on a broken disk: {{ $value }}. Run: kubectl diskwarden list --health Failed,Missing'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenautoreplacestoodback

      - alert: DiskwardenAutoReplaceStuck
        expr: max by (node, pv, storage_class, claim) (diskwarden_auto_replace_volume{job="diskwarden-controller", state=~"Refused|Moving"})
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A replica has not healed itself.
          description: 'The move of {{ $labels.claim }} is refused, or its new pod is not Ready. Run: kubectl diskwarden describe {{ $labels.pv }}'
          runbook_url: https://github.com/diskwarden/diskwarden/blob/main/docs/runbook.md#diskwardenautoreplacestuck
