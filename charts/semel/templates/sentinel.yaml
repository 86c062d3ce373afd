{{- if include "semel.redisIsReplicated" . }}
{{- $sentinel := dict "root" . "name" "sentinel" "port" 26379 "size" .Values.sentinel.persistence.size }}
# Apart from Redis's pods, which start one by one: a majority must be up before the first of those can learn its role.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "semel.metadata" $sentinel | nindent 2 }}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  serviceName: semel-sentinel
  selector:
    matchLabels: {{- include "semel.selector" $sentinel | nindent 6 }}
  template:
    metadata: {{- include "semel.podMetadata" $sentinel | nindent 6 }}
    spec:
      {{- include "semel.podSettings" $sentinel | nindent 6 }}
      containers:
        - name: sentinel
          image: {{ .Values.redis.image | quote }}
          workingDir: /data
          command: [sh, /etc/semel/redis/sentinel.sh]
          env: {{- include "semel.redisEnv" $sentinel | nindent 12 }}
          ports:
            - {name: sentinel, containerPort: 26379}
          readinessProbe:
            exec:
              command: [sh, -c, 'test "$(redis-cli -p 26379 ping)" = PONG']
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            tcpSocket: {port: sentinel}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- include "semel.containerSettings" $sentinel | nindent 10 }}
          {{- include "semel.redisVolumes" $sentinel }}
{{- include "semel.redisMembers" $sentinel }}
{{- end }}
