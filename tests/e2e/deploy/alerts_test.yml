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
              summary: stuck has UEs but finishes no round. Its log says whom it waits for.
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
