{{- define "semel.store" -}}
{{- if regexMatch "^[^@]*//[^@]*:.*@|[?&]password=" .Values.redis.externalUrl }}
  {{- fail "redis.externalUrl holds a password: put it in a Secret, and name that in redis.existingSecret" }}
{{- end }}
{{- $redis := .Values.redis }}
{{- $replicated := include "semel.redisIsReplicated" . }}
{{- if and $replicated $redis.externalUrl }}
  {{- fail "redis.replicas is for the chart's Redis: leave it at 1 with a redis.externalUrl" }}
{{- end }}
{{- $fixedReplicas := not (kindIs "invalid" $redis.requiredReplicas) }}
{{- if and (or $redis.tls.caSecret $redis.tls.clientCertificateSecret) (not (hasPrefix "rediss" $redis.externalUrl)) }}
  {{- fail "redis.tls needs a redis.externalUrl that begins with rediss" }}
{{- end }}
{{- if and (or $redis.sentinel.user $redis.sentinel.existingSecret) (not (contains "+sentinel://" $redis.externalUrl)) }}
  {{- fail "redis.sentinel needs a redis.externalUrl of the form redis+sentinel://HOST:PORT,HOST:PORT/MASTER" }}
{{- end }}
{{- if and $fixedReplicas (not (regexMatch "^rediss?://" $redis.externalUrl)) }}
  {{- fail "redis.requiredReplicas needs a redis.externalUrl of the form redis://HOST:PORT" }}
{{- end }}
{{- if and (or $redis.disposable $redis.maxmemory $redis.maxmemoryPolicy) (not $redis.externalUrl) }}
  {{- fail "redis.disposable, redis.maxmemory and redis.maxmemoryPolicy need a redis.externalUrl: the chart's Redis is durable, and redis.resources.limits.memory sets its size" }}
{{- end }}
args:
  - --root-key-file=/etc/semel/root-key/keys
  {{- if $redis.tls.caSecret }}
  - --redis-ca-file=/etc/semel/redis-ca/ca.crt
  {{- end }}
  {{- if $redis.tls.clientCertificateSecret }}
  - --redis-cert-file=/etc/semel/redis-client/tls.crt
  - --redis-key-file=/etc/semel/redis-client/tls.key
  {{- end }}
  {{- with $redis.sentinel.user }}
  - {{ printf "--redis-sentinel-user=%s" . | quote }}
  {{- end }}
  {{- if $fixedReplicas }}
  - --redis-replicas={{ $redis.requiredReplicas }}
  {{- else if not (or $replicated $redis.externalUrl) }}
  - --redis-replicas=0  # on the way back from three, the store must not wait for replicas that are leaving
  {{- end }}
  {{- if $redis.disposable }}
  - --redis-disposable
  {{- end }}
  {{- with $redis.maxmemory }}
  - --redis-maxmemory={{ kindIs "string" . | ternary . (int64 .) }}
  {{- end }}
  {{- with $redis.maxmemoryPolicy }}
  - --redis-maxmemory-policy={{ . }}
  {{- end }}
env:
  - name: SEMEL_REDIS
    value: {{ include "semel.redisUrl" . | quote }}
  {{- if or .Values.redis.existingSecret (not .Values.redis.externalUrl) }}
  - name: SEMEL_REDIS_PASSWORD
    valueFrom: {{- include "semel.redisPassword" . | nindent 6 }}
  {{- end }}
  {{- if $replicated }}
  - name: SEMEL_REDIS_SENTINEL_PASSWORD
    valueFrom: {{- include "semel.redisPassword" . | nindent 6 }}
  {{- end }}
  {{- with $redis.sentinel.existingSecret }}
  - name: SEMEL_REDIS_SENTINEL_PASSWORD
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: {{ quote $redis.sentinel.existingSecretKey }}}
  {{- end }}
volumes:
  - {{- include "semel.rootKeyVolume" . | nindent 4 }}
  {{- with $redis.tls.caSecret }}
  - name: redis-ca
    secret:
      secretName: {{ quote . }}
      items: [{key: ca.crt, path: ca.crt}]
  {{- end }}
  {{- with $redis.tls.clientCertificateSecret }}
  - name: redis-client
    secret:
      secretName: {{ quote . }}
      items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
  {{- end }}
{{- end }}

{{- $port := dict "name" "http" "container" 8082 "service" 80 }}
{{ include "semel.service" (dict "root" . "name" "store" "own" (include "semel.store" .) "port" $port "drain" 30) }}
