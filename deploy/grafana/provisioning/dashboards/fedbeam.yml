apiVersion: 1
providers:
  - name: fedbeam
    type: file
    options: {path: /etc/grafana/dashboards}
