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
          summary: "{{ $labels.run }} has UEs but finishes no round. `fedbeam status` says whom it waits for."

      - alert: FedbeamUesLost
        expr: >-
          fedbeam_ues_connected{job="fedbeam-server"} < 0.75 * fedbeam_ues_expected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has lost over a quarter of its UEs."

      - alert: FedbeamMemberInDoubt
        expr: fedbeam_members{state=~"set_aside|flagged"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has members that are {{ $labels.state }}. `fedbeam status` names them."

      # One hard batch may be bounded now and then. A faulty UE is, in most rounds.
      - alert: FedbeamUpdatesBounded
        expr: >-
          increase(fedbeam_updates_bounded_total{job="fedbeam-server"}[15m])
          > 0.1 * increase(fedbeam_rounds_total[15m])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} bounds updates in over a tenth of its rounds. `fedbeam status` says whose."

      - alert: FedbeamJobFailed
        expr: increase(fedbeam_job_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A job at {{ $labels.instance }} has failed in the last hour."

      # Waiting behind a running job is no fault.
      - alert: FedbeamJobStuck
        expr: >-
          fedbeam_job_overdue_seconds{state="queued"} > 1800
          and ignoring(state) fedbeam_jobs{state="running"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job at {{ $labels.instance }} has been due for half an hour, and none is running."

      # The server has already allowed for chance, so this needs no waiting time.
      - alert: FedbeamModelDecayed
        expr: fedbeam_models{state="decayed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A model of {{ $labels.instance }} scores clearly worse on new rows. `fedbeam status` names it."

      - alert: FedbeamDiskLow
        expr: >-
          fedbeam_disk_bytes{space="free"} < ignoring(space) 0.1 * fedbeam_disk_bytes{space="total"}
          and ignoring(space) fedbeam_disk_bytes{space="free"} < 10e9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under a tenth, and under 10 GB, free."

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
