{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "fedbeam.metadata" (list $ "metrics") | nindent 2 }}
  {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The alerts and the dashboard tell servers from optimizers by their job's name.
  jobLabel: prometheus-job
  selector:
    matchLabels:
      app.kubernetes.io/name: fedbeam
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - {key: prometheus-job, operator: Exists}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      # A pod's address changes at each restart, and its Service's name does not.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_service_name], targetLabel: instance}
{{- end }}
{{- with $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "fedbeam.metadata" (list $ "alerts") | nindent 2 }}
  {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- nindent 2 . }}
{{- end }}
