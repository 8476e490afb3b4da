{{/*
Every pod of the release, as JSON by name. Each has its values with the defaults filled in, and:
  name, role   its own name; cloud, edge, optimizer or agent
  host         the name of its Service, its Deployment and its other objects
  port         where it listens, if it does
  dials        the names of the pods that it connects to
  elsewhere    the HOST:PORT of whatever it connects to outside the release
*/}}
{{- define "fedbeam.pods" }}
{{- $values := .Values }}
{{- $cloud := ternary (dict "cloud" $values.cloud) dict $values.cloud.enabled }}
{{- $ports := dict "cloud" 50051 "edge" 50051 "optimizer" 5555 }}
{{- $pods := dict }}
{{- range $role, $named := dict "cloud" $cloud "edge" $values.edges "optimizer" $values.optimizers "agent" $values.trialAgents }}
  {{- range $name, $own := $named }}
    {{- $host := printf "%s-%s" $.Release.Name $name }}
    {{- if hasKey $pods $name }}{{ fail (printf "Two pods are named %s." $name) }}{{ end }}
    {{- if or (gt (len $host) 52) (not (regexMatch "^[a-z][a-z0-9-]*$" $host)) }}
      {{- fail (printf "%s must be at most 52 letters, digits and hyphens, and start with a letter." $host) }}
    {{- end }}
    {{- $pod := mergeOverwrite (deepCopy $values.defaults.all) (deepCopy (get $values.defaults $role)) (deepCopy $own) }}
    {{- $_ := set $pods $name (merge $pod (dict "name" $name "role" $role "host" $host "port" (get $ports $role))) }}
  {{- end }}
{{- end }}

{{- range $name, $pod := $pods }}
  {{- $dials := list }}
  {{- $elsewhere := list }}
  {{- $servers := ternary (list "cloud") (list "cloud" "edge") (eq $pod.role "edge") }}
  {{- if contains ":" (default "" $pod.server) }}
    {{- $elsewhere = append $elsewhere $pod.server }}
  {{- else if has $pod.role (list "edge" "agent") }}
    {{- if not (has (dig $pod.server "role" "" $pods) $servers) }}
      {{- fail (printf "The server of %s is %q, but this release has no such %s." $name $pod.server (join " or " $servers)) }}
    {{- end }}
    {{- $dials = append $dials $pod.server }}
    {{- $_ := set $pod "server" (printf "%s:50051" (get $pods $pod.server).host) }}
  {{- end }}
  {{- with $pod.optimizer }}
    {{- if ne (dig . "role" "" $pods) "optimizer" }}
      {{- fail (printf "The optimizer of %s is %q, which is not among `optimizers`." $name .) }}
    {{- end }}
    {{- $dials = append $dials . }}
  {{- end }}
  {{- if and $values.enrolment.ca (ne $pod.role "optimizer") }}
    {{- $elsewhere = append $elsewhere $values.enrolment.ca }}
  {{- end }}
  {{- range list "listen" "metrics" "certs" "out" "parent" "server" "optimizer" "data" "jobs" "resume" }}
    {{- if hasKey $pod.settings . }}
      {{- fail (printf "The chart sets `%s` itself: take it out of the settings of %s." . $name) }}
    {{- end }}
  {{- end }}
  {{- $_ := merge $pod (dict "dials" $dials "elsewhere" $elsewhere) }}
{{- end }}
{{- toJson $pods }}
{{- end }}

{{/* The labels that select one pod. It takes the root and the pod's name, as do the next two. */}}
{{- define "fedbeam.selector" -}}
app.kubernetes.io/name: fedbeam
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "fedbeam.labels" -}}
{{ include "fedbeam.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "fedbeam.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "fedbeam.labels" . | nindent 2 }}
{{- end }}

{{/* Settings as TOML. JSON spells these values as TOML does, and keeps whole numbers whole. */}}
{{- define "fedbeam.toml" }}
{{- range $key, $value := . }}{{ $key }} = {{ toJson $value }}{{ "\n" }}{{ end }}
{{- end }}
