# The alerts and the dashboard tell servers from optimizers by these job names.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fedbeam-server
    static_configs:
      - targets: ["cloud:9100", "edge-0:9100", "edge-1:9100"]
  - job_name: fedbeam-optimizer
    static_configs:
      - targets: ["cloud-optimizer:9100", "edge-optimizer:9100"]
