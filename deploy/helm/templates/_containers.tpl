{{/*
What runs in a pod. Each template takes the root, the pod and all pods. A container sees:
  /srv/config   its settings, from a ConfigMap
  /srv/keys     its Secret
  /srv/state    its volume: certs/, and its runs, jobs or models
*/}}

{{- define "fedbeam.arguments" }}
{{- $pod := .pod }}
{{- if eq $pod.role "optimizer" }}
- optimizer
- --listen=tcp://0.0.0.0:{{ $pod.port }}
- --certs=/srv/keys
{{- else if eq $pod.role "agent" }}
- agent
- {{ print "--server=" $pod.server | quote }}
- --data=/srv/state/data/ue{{ include "fedbeam.agentNumber" . }}.npz
- --certs=/srv/state/certs
- --out=/srv/state/out
{{- else }}
- server
- --listen=0.0.0.0:{{ $pod.port }}
- --certs=/srv/state/certs
  {{- if eq $pod.role "edge" }}
- {{ print "--parent=" $pod.server | quote }}
- --out=/srv/state/out
  {{- else if $pod.run }}
- --out=/srv/state/runs/{{ $pod.run }}
- --resume
  {{- else }}
- --out=/srv/state/jobs
- --jobs
  {{- end }}
  {{- with $pod.optimizer }}
- --optimizer=tcp://{{ (get $.pods .).host }}:{{ (get $.pods .).port }}
  {{- end }}
{{- end }}
{{- if $pod.port }}
- --metrics=0.0.0.0:9100
{{- end }}
- --config=/srv/config/settings.toml
{{- end }}

{{- define "fedbeam.agentNumber" }}
{{- range $number, $name := keys .root.Values.trialAgents | sortAlpha }}
  {{- if eq $name $.pod.name }}{{ $number }}{{ end }}
{{- end }}
{{- end }}

{{- define "fedbeam.initContainers" }}
{{- $enrolment := .root.Values.enrolment }}
{{- if $enrolment.ca }}
- name: enrol
  args:
    - certs
    - enrol
    - {{ print "--ca=" $enrolment.ca | quote }}
    - {{ print "--fingerprint=" (required "Set enrolment.fingerprint." $enrolment.fingerprint) | quote }}
    - --token-file=/srv/keys/token
    - --certs=/srv/state/certs
  {{- include "fedbeam.container" . | indent 2 }}
{{- end }}
{{- /* A device writes to its folder of keys. Links to the Secret let it see renewals too. */}}
- name: link-keys
  command: [sh, -ec, "mkdir -p -m 700 /srv/state/certs; ln -sf /srv/keys/* /srv/state/certs"]
  {{- include "fedbeam.container" . | indent 2 }}
{{- if eq .pod.role "agent" }}
- name: make-data
  command:
    - sh
    - -ec
    - |
      cd /srv/state
      rm -rf data channels.npz
      fedbeam data generate --ues {{ len .root.Values.trialAgents }} --array {{ .pod.array }} --out channels.npz
      fedbeam data split channels.npz --out data
  {{- include "fedbeam.container" . | indent 2 }}
{{- end }}
{{- end }}

{{/* An agent has no probes. It serves nothing, dials again by itself, and exits if it cannot go on. */}}
{{- define "fedbeam.probes" }}
readinessProbe:
  tcpSocket: {port: service}
{{- if eq .pod.role "optimizer" }}
livenessProbe:
  httpGet: {path: /metrics, port: metrics}
  initialDelaySeconds: 30
  periodSeconds: 30
  timeoutSeconds: 10
{{- else }}
{{- /* The kubelet's own gRPC probe has no certificate. The pod's hostname is in the server's. */}}
{{- $check := list "fedbeam" "health" (printf "--server=%s:%v" .pod.host .pod.port) "--certs=/srv/state/certs" }}
startupProbe:
  exec: {command: {{ toJson $check }}}
  failureThreshold: 30
  timeoutSeconds: 20
livenessProbe:
  exec: {command: {{ toJson $check }}}
  periodSeconds: 60
  timeoutSeconds: 20
{{- end }}
{{- end }}

{{/* What all of a pod's containers share. Only the root of a single run compiles, and needs torch. */}}
{{- define "fedbeam.container" }}
{{- $image := .root.Values.image }}
{{- $kind := ternary "agent" (ternary "service" "server" (empty .pod.run)) (eq .pod.role "agent") }}
{{- $registry := required "Set image.registry to where you have pushed fedbeam's images." $image.registry }}
image: {{ printf "%s/fedbeam-%s:%s" $registry $kind (default .root.Chart.AppVersion $image.tag) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
env:
  {{- range $name, $value := .pod.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
resources: {{- toYaml .pod.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: config, mountPath: /srv/config, readOnly: true}
  - {name: keys, mountPath: /srv/keys, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if .pod.storage }}
  - {name: state, mountPath: /srv/state}
  {{- end }}
  {{- with .pod.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
