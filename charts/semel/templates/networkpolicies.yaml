{{- define "semel.peer" -}}
podSelector:
  matchLabels: {{- include "semel.selector" (dict "name" .) | nindent 4 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $operator := include "semel.peer" "operator" | fromYaml }}
{{- $clients := concat (list $operator (include "semel.peer" "sink" | fromYaml)) .Values.networkPolicy.clientsFrom }}
{{- range $name := list "store" "sink" "injector" "operator" "redis" }}
{{- if not (and (eq $name "redis") $.Values.redis.externalUrl) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "semel.metadata" (dict "root" $ "name" $name) | nindent 2 }}
spec:
  {{- include "semel.peer" $name | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $name "redis" }}
    - ports: [{port: 6379}]
      from:
        - {{- include "semel.peer" "store" | nindent 10 }}
    {{- else }}
    - ports: [{port: 9090}]
      from: {{- prepend $.Values.networkPolicy.metricsFrom $operator | toYaml | nindent 8 }}
    {{- end }}
    {{- with get (dict "store" 8082 "sink" 8081) $name }}
    - ports: [{port: {{ . }}}]
      from: {{- toYaml $clients | nindent 8 }}
    {{- end }}
    {{- if eq $name "injector" }}
    # From anywhere: no selector can name the API server.
    - ports: [{port: 8443}]
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
