groups:
  - name: fedbeam
    rules:
      # Widen the window if one round takes longer. An edge with no UEs is idle, not stalled.
      - alert: FedbeamTrainingStalled
        expr: >-
          increase(fedbeam_rounds_total{job="fedbeam-server"}[10m]) == 0
          and fedbeam_ues_connected > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has UEs but finishes no round. Its log says whom it waits for."

      - alert: FedbeamUesLost
        expr: >-
          fedbeam_ues_connected{job="fedbeam-server"} < 0.75 * fedbeam_ues_expected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has lost over a quarter of its UEs."

      - alert: FedbeamCertificateExpiring
        expr: fedbeam_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate ({{ $labels.certificate }}) at {{ $labels.instance }} expires within 14 days."

      - alert: FedbeamDown
        expr: up{job=~"fedbeam-.+"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is unreachable, or has finished its run."
