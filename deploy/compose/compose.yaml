# A cloud, two edges with three UEs each, optimizers, Prometheus and Grafana. Run ./prepare first.
# Every container gets its own folder of keys. Servers and agents store revocation lists in theirs.
name: fedbeam

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-service: &service
  <<: *confined
  build: {context: ../.., dockerfile: deploy/docker/server.Dockerfile, target: service}
  # The owner of the keys.
  user: ${FEDBEAM_USER:?run ./prepare first}
  read_only: true
  tmpfs: [/tmp]

x-optimizer: &optimizer
  <<: *service
  command: optimizer --listen tcp://0.0.0.0:5555 --certs /certs --metrics 0.0.0.0:9100

x-agent: &agent
  <<: *service
  build: {context: ../.., dockerfile: deploy/docker/agent.Dockerfile}
  mem_limit: 1g

services:
  cloud:
    <<: *service
    build: {context: ../.., dockerfile: deploy/docker/server.Dockerfile, target: server}
    restart: on-failure
    command: >-
      server --config /cloud.toml --out /runs/stack --resume
      --listen 0.0.0.0:50051 --certs /certs --metrics 0.0.0.0:9100
      --optimizer tcp://cloud-optimizer:5555
    healthcheck:
      test: [CMD, fedbeam, health, --server, "cloud:50051", --certs, /certs]
    volumes:
      - ./state/certs/cloud:/certs
      - ./state/runs:/runs
      - ./cloud.toml:/cloud.toml:ro

  edge-0:
    <<: *service
    command: >-
      server --parent cloud:50051 --ues 3
      --listen 0.0.0.0:50051 --certs /certs --metrics 0.0.0.0:9100
      --optimizer tcp://edge-optimizer:5555
    healthcheck:
      test: [CMD, fedbeam, health, --server, "edge-0:50051", --certs, /certs]
    volumes:
      - ./state/certs/edge-0:/certs

  edge-1:
    <<: *service
    command: >-
      server --parent cloud:50051 --ues 3
      --listen 0.0.0.0:50051 --certs /certs --metrics 0.0.0.0:9100
      --optimizer tcp://edge-optimizer:5555
    healthcheck:
      test: [CMD, fedbeam, health, --server, "edge-1:50051", --certs, /certs]
    volumes:
      - ./state/certs/edge-1:/certs

  cloud-optimizer:
    <<: *optimizer
    volumes: ["./state/certs/cloud-optimizer:/certs:ro"]

  edge-optimizer:
    <<: *optimizer
    volumes: ["./state/certs/edge-optimizer:/certs:ro"]

  ue0:
    <<: *agent
    command: agent --server edge-0:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue0:/certs", "./state/data/ue0.npz:/data.npz:ro"]

  ue1:
    <<: *agent
    command: agent --server edge-0:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue1:/certs", "./state/data/ue1.npz:/data.npz:ro"]

  ue2:
    <<: *agent
    command: agent --server edge-0:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue2:/certs", "./state/data/ue2.npz:/data.npz:ro"]

  ue3:
    <<: *agent
    command: agent --server edge-1:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue3:/certs", "./state/data/ue3.npz:/data.npz:ro"]

  ue4:
    <<: *agent
    command: agent --server edge-1:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue4:/certs", "./state/data/ue4.npz:/data.npz:ro"]

  ue5:
    <<: *agent
    command: agent --server edge-1:50051 --certs /certs --data /data.npz
    volumes: ["./state/certs/ue5:/certs", "./state/data/ue5.npz:/data.npz:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v2.53.0
    command: --config.file /etc/prometheus/prometheus.yml --storage.tsdb.path /prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:11.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./prepare first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:
