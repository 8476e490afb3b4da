{{- range $name, $pod := include "fedbeam.pods" . | fromJson }}
{{- if $pod.port }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fedbeam.metadata" (list $ $name) | nindent 2 }}
  {{- with dig "service" "annotations" dict $pod }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "ClusterIP" $pod }}
  selector: {{- include "fedbeam.selector" (list $ $name) | nindent 4 }}
  ports:
    - {name: service, port: {{ $pod.port }}, targetPort: service}
---
{{- /* The metrics have a Service of their own, so that no load balancer publishes them. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $pod.host }}-metrics
  labels: {{- include "fedbeam.labels" (list $ $name) | nindent 4 }}
    prometheus-job: fedbeam-{{ ternary "optimizer" "server" (eq $pod.role "optimizer") }}
spec:
  clusterIP: None
  selector: {{- include "fedbeam.selector" (list $ $name) | nindent 4 }}
  ports:
    - {name: metrics, port: 9100, targetPort: metrics}
{{- end }}
{{- end }}
