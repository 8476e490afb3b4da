# For `promtool test rules`: one healthy server, and one with each fault.
rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'fedbeam_rounds_total{job="fedbeam-server",run="well"}', values: 0+1x30}
      - {series: 'fedbeam_ues_connected{job="fedbeam-server",run="well"}', values: 8x10 6x20}
      - {series: 'fedbeam_rounds_total{job="fedbeam-server",run="stuck"}', values: 0+1x10 10x20}
      - {series: 'fedbeam_ues_connected{job="fedbeam-server",run="stuck"}', values: 8x10 3x20}
      - {series: 'fedbeam_rounds_total{job="fedbeam-server",run="idle"}', values: 0x30}
      # A job server whose job has ended.
      - {series: 'fedbeam_ues_connected{job="fedbeam-server",run="idle"}', values: 8x3 0x27}
      - {series: 'fedbeam_ues_expected{job="fedbeam-server",run="idle"}', values: 8x3 0x27}
      - {series: 'fedbeam_ues_expected{job="fedbeam-server",run="well"}', values: 8x30}
      - {series: 'fedbeam_ues_expected{job="fedbeam-server",run="stuck"}', values: 8x30}
      - {series: 'fedbeam_rounds_total{job="fedbeam-optimizer",run="over"}', values: 9x30}
      - {series: 'fedbeam_ues_connected{job="fedbeam-optimizer",run="over"}', values: 8x30}
      - {series: 'up{job="fedbeam-server",instance="well"}', values: 1x10 0 1x20}
      - {series: 'up{job="fedbeam-server",instance="gone"}', values: 1x10 0x20}
      # 14 days and 20 minutes after the test's start.
      - series: fedbeam_certificate_expiry_timestamp_seconds{instance="well",certificate="own"}
        values: 1210800x30
    alert_rule_test:
      - {eval_time: 14m, alertname: FedbeamTrainingStalled}
      - {eval_time: 14m, alertname: FedbeamUesLost}
      - {eval_time: 14m, alertname: FedbeamCertificateExpiring}
      - {eval_time: 14m, alertname: FedbeamDown}
      - eval_time: 30m
        alertname: FedbeamTrainingStalled
        exp_alerts:
          - exp_labels: {job: fedbeam-server, run: stuck, severity: critical}
            exp_annotations:
              summary: stuck has UEs but finishes no round. `fedbeam status` says whom it waits for.
      - eval_time: 30m
        alertname: FedbeamUesLost
        exp_alerts:
          - exp_labels: {job: fedbeam-server, run: stuck, severity: warning}
            exp_annotations: {summary: stuck has lost over a quarter of its UEs.}
      - eval_time: 30m
        alertname: FedbeamCertificateExpiring
        exp_alerts:
          - exp_labels: {instance: well, certificate: own, severity: warning}
            exp_annotations: {summary: A certificate (own) at well expires within 14 days.}
      - eval_time: 30m
        alertname: FedbeamDown
        exp_alerts:
          - exp_labels: {job: fedbeam-server, instance: gone, severity: warning}
            exp_annotations: {summary: "gone is unreachable, or has finished its run."}
  - interval: 1m
    input_series:
      - {series: 'fedbeam_members{instance="well",state="set_aside"}', values: 0x60}
      - {series: 'fedbeam_members{instance="well",state="late"}', values: 1x60}
      - {series: 'fedbeam_members{instance="ill",state="set_aside"}', values: 0x20 4x40}
      - {series: 'fedbeam_rounds_total{job="fedbeam-server",run="well"}', values: 0+20x60}
      - {series: 'fedbeam_updates_bounded_total{job="fedbeam-server",run="well"}', values: 0+1x60}
      - {series: 'fedbeam_rounds_total{job="fedbeam-server",run="ill"}', values: 0+20x60}
      - {series: 'fedbeam_updates_bounded_total{job="fedbeam-server",run="ill"}', values: 0x20 0+20x40}
      # The healthy server has an old failure, and a job that waits behind a long one.
      - {series: 'fedbeam_job_failures_total{instance="well"}', values: 2x60}
      - {series: 'fedbeam_jobs{instance="well",state="running"}', values: 1x60}
      - {series: 'fedbeam_job_overdue_seconds{instance="well",state="queued"}', values: 0+60x60}
      - {series: 'fedbeam_job_failures_total{instance="ill"}', values: 0x20 1x40}
      - {series: 'fedbeam_jobs{instance="ill",state="running"}', values: 0x60}
      - {series: 'fedbeam_job_overdue_seconds{instance="ill",state="queued"}', values: 0+60x60}
      - {series: 'fedbeam_models{instance="well",state="in_use"}', values: 1x60}
      - {series: 'fedbeam_models{instance="ill",state="decayed"}', values: 0x20 1x40}
      # A small disk that is half free, and a large one that is nearly full but has 50 GB left.
      - {series: 'fedbeam_disk_bytes{instance="small",space="free"}', values: 1e9x60}
      - {series: 'fedbeam_disk_bytes{instance="small",space="total"}', values: 2e9x60}
      - {series: 'fedbeam_disk_bytes{instance="large",space="free"}', values: 5e10x60}
      - {series: 'fedbeam_disk_bytes{instance="large",space="total"}', values: 1e12x60}
      - {series: 'fedbeam_disk_bytes{instance="ill",space="free"}', values: 1e10x20 1e9x40}
      - {series: 'fedbeam_disk_bytes{instance="ill",space="total"}', values: 2e10x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: FedbeamMemberInDoubt}
      - {eval_time: 19m, alertname: FedbeamUpdatesBounded}
      - {eval_time: 19m, alertname: FedbeamJobFailed}
      - {eval_time: 19m, alertname: FedbeamJobStuck}
      - {eval_time: 19m, alertname: FedbeamDiskLow}
      - {eval_time: 19m, alertname: FedbeamModelDecayed}
      - eval_time: 45m
        alertname: FedbeamModelDecayed
        exp_alerts:
          - exp_labels: {instance: ill, state: decayed, severity: warning}
            exp_annotations:
              summary: A model of ill scores clearly worse on new rows. `fedbeam status` names it.
      - eval_time: 45m
        alertname: FedbeamMemberInDoubt
        exp_alerts:
          - exp_labels: {instance: ill, state: set_aside, severity: warning}
            exp_annotations: {summary: ill has members that are set_aside. `fedbeam status` names them.}
      - eval_time: 45m
        alertname: FedbeamUpdatesBounded
        exp_alerts:
          - exp_labels: {job: fedbeam-server, run: ill, severity: warning}
            exp_annotations:
              summary: ill bounds updates in over a tenth of its rounds. `fedbeam status` says whose.
      - eval_time: 45m
        alertname: FedbeamJobFailed
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations: {summary: A job at ill has failed in the last hour.}
      - eval_time: 45m
        alertname: FedbeamJobStuck
        exp_alerts:
          - exp_labels: {instance: ill, state: queued, severity: warning}
            exp_annotations: {summary: "A job at ill has been due for half an hour, and none is running."}
      - eval_time: 45m
        alertname: FedbeamDiskLow
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations: {summary: "The disk of ill has under a tenth, and under 10 GB, free."}
