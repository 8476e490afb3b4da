{{- $policy := .Values.networkPolicy }}
{{- $pods := include "fedbeam.pods" . | fromJson }}
{{- range $name, $pod := ternary $pods dict $policy.enabled }}
{{- $callers := ternary list $policy.clients (has $pod.role (list "optimizer" "agent")) }}
{{- range $pods }}
  {{- if has $name .dials }}
    {{- $labels := include "fedbeam.selector" (list $ .name) | fromYaml }}
    {{- $callers = append $callers (dict "podSelector" (dict "matchLabels" $labels)) }}
  {{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fedbeam.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "fedbeam.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would admit everyone, so it is left out. */}}
  {{- if or $callers (and $pod.port $policy.monitors) }}
  ingress:
    {{- with $callers }}
    - ports: [{port: {{ $pod.port }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with $policy.monitors }}
    - ports: [{port: 9100}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- end }}
  {{- if or $pod.dials $pod.elsewhere }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range $pod.dials }}
    - ports: [{port: {{ (get $pods .).port }}}]
      to:
        - podSelector:
            matchLabels: {{- include "fedbeam.selector" (list $ .) | nindent 14 }}
    {{- end }}
    {{- range $pod.elsewhere }}
    - ports: [{port: {{ splitList ":" . | last | int }}}]
      {{- with $policy.elsewhere }}
      to: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
