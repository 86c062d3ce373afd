{{- if not .Values.redis.externalUrl }}
{{- $redis := dict "root" . "name" "redis" "port" 6379 "size" .Values.redis.persistence.size }}
{{- $replicated := include "semel.redisIsReplicated" . }}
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
  replicas: {{ if $replicated }}3{{ else }}1{{ end }}
  serviceName: semel-redis
  selector:
    matchLabels: {{- include "semel.selector" $redis | nindent 6 }}
  template:
    metadata: {{- include "semel.podMetadata" $redis | nindent 6 }}
    spec:
      {{- include "semel.podSettings" $redis | nindent 6 }}
      terminationGracePeriodSeconds: 60  # for a handover, and for replicas to catch up
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          workingDir: /data
          command: [sh, /etc/semel/redis/redis.sh, start]
          env:
            # The rest is for the pages that change while a fork rewrites the log, and for buffers.
            - {name: MAXMEMORY_MIB, value: "{{ div (mul $limitMiB 5) 8 }}"}
            {{- include "semel.redisEnv" $redis | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              {{- if $replicated }}
              command: [sh, /etc/semel/redis/redis.sh, ready]
              {{- else }}
              command: [sh, -c, 'test "$(redis-cli ping)" = PONG']
              {{- end }}
            periodSeconds: 3
            timeoutSeconds: 15
            failureThreshold: 5
          # Redis accepts connections while it loads its log, so a load of any length passes.
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if $replicated }}
          lifecycle:
            preStop:
              exec:
                command: [sh, /etc/semel/redis/redis.sh, hand-over]
          {{- end }}
          {{- include "semel.containerSettings" $redis | nindent 10 }}
          {{- include "semel.redisVolumes" $redis }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" $redis | nindent 2 }}
data: {{- (.Files.Glob "redis/*.sh").AsConfig | nindent 2 }}
---
# Only the first pod, because stores that expect one replica still run while the number changes.
apiVersion: v1
kind: Service
metadata: {{- include "semel.metadata" $redis | nindent 2 }}
spec:
  selector:
    {{- include "semel.selector" $redis | nindent 4 }}
    statefulset.kubernetes.io/pod-name: semel-redis-0
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- if $replicated }}
{{- include "semel.redisMembers" $redis }}
{{- end }}
{{- end }}
