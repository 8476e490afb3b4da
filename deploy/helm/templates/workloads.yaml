{{- $pods := include "fedbeam.pods" . | fromJson }}
{{- range $name, $pod := $pods }}
{{- $context := dict "root" $ "pod" $pod "pods" $pods }}
{{- $toml := include "fedbeam.toml" $pod.settings }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fedbeam.metadata" (list $ $name) | nindent 2 }}
data:
  settings.toml: {{ toJson $toml }}
{{- with $pod.storage }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "fedbeam.metadata" (list $ $name) | nindent 2 }}
  {{- if ne $pod.role "agent" }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .size }}}
  {{- with .className }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
{{- if $pod.run }}
{{- /* A Job cannot be changed, so each upgrade replaces it with one that resumes the run. */}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $pod.host }}-{{ $.Release.Revision }}
  labels: {{- include "fedbeam.labels" (list $ $name) | nindent 4 }}
spec:
  backoffLimit: 100
{{- else }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedbeam.metadata" (list $ $name) | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "fedbeam.selector" (list $ $name) | nindent 6 }}
{{- end }}
  template:
    metadata:
      labels: {{- include "fedbeam.labels" (list $ $name) | nindent 8 }}
      annotations: {{- merge (dict "checksum/settings" (sha256sum $toml)) $pod.podAnnotations | toYaml | nindent 8 }}
    spec:
      hostname: {{ $pod.host }}
      restartPolicy: {{ ternary "Always" "OnFailure" (empty $pod.run) }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick $pod "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if $pod.storage }}
      initContainers: {{- include "fedbeam.initContainers" $context | trim | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ $pod.role }}
          args: {{- include "fedbeam.arguments" $context | trim | nindent 12 }}
          {{- include "fedbeam.container" $context | trim | nindent 10 }}
          {{- if $pod.port }}
          ports:
            - {name: service, containerPort: {{ $pod.port }}}
            - {name: metrics, containerPort: 9100}
          {{- include "fedbeam.probes" $context | trim | nindent 10 }}
          {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $pod.host }}}
        - name: keys
          secret:
            secretName: {{ default $pod.host $pod.secret | quote }}
            defaultMode: 288 # 0440
            {{- if eq $pod.role "optimizer" }}
            items:
              - {key: curve.key_secret, path: curve.key_secret}
              {{- range $pods }}
              {{- if has $name .dials }}
              - {key: {{ .name }}.key, path: clients/{{ .name }}.key}
              {{- end }}
              {{- end }}
            {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        {{- if $pod.storage }}
        - name: state
          persistentVolumeClaim: {claimName: {{ $pod.host }}}
        {{- end }}
        {{- with $pod.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
