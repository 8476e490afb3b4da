# docs/kubernetes.md explains these values, and trial.yaml is an example.

image:
  # Where you have pushed the images of deploy/docker, such as registry.example.net/radio.
  # No image is published, so there is no default.
  registry: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The root server. Like every pod, it takes the keys under `defaults` too.
cloud:
  # Switch it off for a release that holds only edges of a cloud elsewhere.
  enabled: true
  # With no name, the cloud is a job server. With one, it trains that single run and stops.
  run: ""

# Each of these maps a pod's name, which is also its certificate's, to what differs from `defaults`.
edges: {}
optimizers: {}
# Agents with synthetic channels, for trying the installation. Real UEs are outside the cluster.
trialAgents: {}

defaults:
  all:
    # Any flag of the pod's command, by its TOML key.
    settings: {}
    # Environment variables, such as FEDBEAM_LOG_FORMAT: json.
    env: {HOME: /tmp}
    # The Secret with the pod's keys. The default is RELEASE-NAME.
    secret: ""
    # Further files, such as validation data or plug-ins, as in a pod's specification.
    volumes: []
    volumeMounts: []
    nodeSelector: {}
    tolerations: []
    affinity: {}
    podAnnotations: {}
  cloud:
    # The name of one of `optimizers`.
    optimizer: ""
    service: {type: ClusterIP, annotations: {}}
    storage: {size: 10Gi, className: ""}
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {cpu: "2", memory: 4Gi}
  edge:
    # `cloud`, or the HOST:PORT of a cloud elsewhere.
    server: cloud
    optimizer: ""
    service: {type: ClusterIP, annotations: {}}
    storage: {size: 2Gi, className: ""}
    resources:
      requests: {cpu: 250m, memory: 256Mi}
      limits: {cpu: "1", memory: 2Gi}
  optimizer:
    resources:
      requests: {cpu: 50m, memory: 128Mi}
      limits: {cpu: 500m, memory: 512Mi}
  agent:
    # `cloud`, the name of one of `edges`, or the HOST:PORT of a server elsewhere.
    server: cloud
    # The antennas of the synthetic channels. All trial agents need the same.
    array: 64
    storage: {size: 1Gi, className: ""}
    # A job may take --max-memory-mb, 2,048 by default, beyond what the agent holds.
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: "1", memory: 2560Mi}

# With an address here, servers and agents make their own keys and renew them. Each pod's Secret
# then holds its one-time `token`. The CA is no part of this chart, since it must run apart.
enrolment:
  # The HOST:PORT of `fedbeam certs serve`.
  ca: ""
  # What `fedbeam certs fingerprint` prints.
  fingerprint: ""

# Each list holds peers, as in a NetworkPolicy.
networkPolicy:
  enabled: true
  # Who, besides this release's pods, may dial its servers: UEs, operators and other edges.
  clients: []
  # Who may read the metrics, which have no authentication.
  monitors:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Where the CA and any server elsewhere are. If it is empty, only their ports are checked.
  elsewhere: []

# These need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  interval: 30s
  # The labels by which your Prometheus finds ServiceMonitors and rules.
  labels: {}
  # The alerts: --set-file monitoring.rules=deploy/prometheus/alerts.yml
  rules: ""
