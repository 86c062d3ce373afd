{{- if not .Values.redis.externalUrl }}
{{- $redis := dict "root" . "name" "redis" }}
{{- $limit := toString (.Values.redis.resources.limits).memory }}
{{- if not (regexMatch "^[1-9][0-9]*[MG]i$" $limit) }}
  {{- fail "redis.resources.limits.memory must be a whole number of Mi or Gi, because it sets Redis's maxmemory" }}
{{- end }}
{{- $limitMiB := mul (regexFind "[0-9]+" $limit) (ternary 1024 1 (hasSuffix "Gi" $limit)) }}
{{- if lt $limitMiB 64 }}
  {{- fail "redis.resources.limits.memory must be at least 64Mi" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "semel.metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  serviceName: semel-redis
  selector:
    matchLabels: {{- include "semel.selector" $redis | nindent 6 }}
  template:
    metadata: {{- include "semel.podMetadata" $redis | nindent 6 }}
    spec:
      {{- include "semel.podSettings" $redis | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          workingDir: /data
          # The password goes in as a digest on standard input: no process list shows it, and it needs no quoting.
          # Only half of the memory holds data, because the fork that rewrites the log may copy every page.
          command:
            - sh
            - -ec
            - |
              : "${REDISCLI_AUTH:?the Redis password is empty}"
              digest=$(printf %s "$REDISCLI_AUTH" | sha256sum)
              exec redis-server - "$@" <<END
              user default on #${digest%% *} ~* &* +@all
              appendonly yes
              appendfsync always
              save ""
              maxmemory {{ div $limitMiB 2 }}mb
              maxmemory-policy noeviction
              END
            - redis-server
          args: [--port, "6379"]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {{- include "semel.redisPassword" . | nindent 16 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, 'test "$(redis-cli ping)" = PONG']
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          # Redis accepts connections while it loads its log, so a load of any length passes.
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- include "semel.containerSettings" $redis | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.redis.persistence.size | quote }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "semel.metadata" $redis | nindent 2 }}
spec:
  selector: {{- include "semel.selector" $redis | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
