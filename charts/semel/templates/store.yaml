{{- define "semel.store" -}}
{{- if regexMatch "^[^@]*//[^@]*:.*@|[?&]password=" .Values.redis.externalUrl }}
  {{- fail "redis.externalUrl holds a password: put it in a Secret, and name that in redis.existingSecret" }}
{{- end }}
args:
  - --root-key-file=/etc/semel/root-key/keys
env:
  - name: SEMEL_REDIS
    value: {{ .Values.redis.externalUrl | default (printf "redis://semel-redis.%s.svc:6379" .Release.Namespace) | quote }}
  {{- if or .Values.redis.existingSecret (not .Values.redis.externalUrl) }}
  - name: SEMEL_REDIS_PASSWORD
    valueFrom: {{- include "semel.redisPassword" . | nindent 6 }}
  {{- end }}
volumes:
  - {{- include "semel.rootKeyVolume" . | nindent 4 }}
{{- end }}

{{- $port := dict "name" "http" "container" 8082 "service" 80 }}
{{ include "semel.service" (dict "root" . "name" "store" "own" (include "semel.store" .) "port" $port "drain" 30) }}
