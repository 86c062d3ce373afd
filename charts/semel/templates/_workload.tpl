{{/*
The Deployment of `semel serve NAME`. Besides root and name it takes:
  own     YAML with the component's args, env and volumes; each volume is mounted at /etc/semel/VOLUME
  port    for one that takes traffic, (dict "name" NAME "container" NUMBER "service" NUMBER)
  drain   the seconds that it may need after SIGTERM
*/}}
{{- define "semel.deployment" -}}
{{- $values := get .root.Values .name -}}
{{- $own := fromYaml .own -}}
{{- with $own.Error }}{{ fail . }}{{ end -}}
{{- /* Seconds in which a stopping pod still serves, while every node learns that it is going. */ -}}
{{- $linger := ternary 5 0 (hasKey . "port") -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "semel.metadata" . | nindent 2 }}
spec:
  {{- if not .port }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  {{- if not ($values.autoscaling).enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "semel.selector" . | nindent 6 }}
  template:
    metadata: {{- include "semel.podMetadata" . | nindent 6 }}
    spec:
      {{- include "semel.podSettings" . | nindent 6 }}
      {{- with $own.serviceAccountName }}
      serviceAccountName: {{ . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add $linger .drain }}
      containers:
        - name: {{ .name }}
          image: {{ include "semel.image" .root | quote }}
          imagePullPolicy: {{ .root.Values.image.pullPolicy }}
          command: [semel, serve, {{ .name }}]
          args:
            - --host=  # every address, IPv4 and IPv6
            {{- with .port }}
            - --port={{ .container }}
            {{- end }}
            - --admin-port=9090
            - --log-level={{ .root.Values.logLevel }}
            {{- toYaml $own.args | nindent 12 }}
          {{- with $own.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- with .port }}
            - {name: {{ .name }}, containerPort: {{ .container }}}
            {{- end }}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if $linger }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ $linger }}}
          {{- end }}
          {{- include "semel.containerSettings" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $own.volumes }}
            - {name: {{ .name }}, mountPath: /etc/semel/{{ .name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp  # in memory, because the sink's TLS keys pass through it
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{/* A component that takes traffic: its Deployment, Service, disruption budget and autoscaler. */}}
{{- define "semel.service" -}}
{{- $values := get .root.Values .name -}}
{{ include "semel.deployment" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "semel.metadata" . | nindent 2 }}
spec:
  selector: {{- include "semel.selector" . | nindent 4 }}
  ports:
    - {name: {{ .port.name }}, port: {{ .port.service }}, targetPort: {{ .port.name }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1  # unlike minAvailable, this lets a node drain at one replica
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "semel.selector" . | nindent 6 }}
{{- if ($values.autoscaling).enabled }}
{{- if gt (int $values.replicas) (int $values.autoscaling.maxReplicas) }}
  {{- fail (printf "%s.autoscaling.maxReplicas must be at least %s.replicas" .name .name) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "semel.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: semel-{{ .name }}}
  minReplicas: {{ $values.replicas }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $values.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- end }}
