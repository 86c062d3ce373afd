{{/* What the chart's Redis and its sentinels share. Each helper takes (dict "root" $ "name" "redis" or "sentinel"). */}}

{{/* The names of the three pods' own Services, with a space between them. */}}
{{- define "semel.redisHosts" -}}
{{- range until 3 }}{{ if . }} {{ end }}semel-{{ $.name }}-{{ . }}.{{ $.root.Release.Namespace }}.svc{{ end }}
{{- end }}

{{/* The variables that redis/common.sh describes. */}}
{{- define "semel.redisEnv" -}}
- name: REDISCLI_AUTH
  valueFrom: {{- include "semel.redisPassword" .root | nindent 4 }}
- name: SCRIPTS_DIGEST  # restarts the pod when its scripts change
  value: {{ print (.root.Files.Get "redis/common.sh") (.root.Files.Get (printf "redis/%s.sh" .name)) | sha256sum | quote }}
{{- if include "semel.redisIsReplicated" .root }}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: OWN_HOST
  value: $(POD_NAME).{{ .root.Release.Namespace }}.svc
- name: REDIS_HOSTS
  value: {{ include "semel.redisHosts" (dict "root" .root "name" "redis") }}
- name: SENTINEL_HOSTS
  value: {{ include "semel.redisHosts" (dict "root" .root "name" "sentinel") }}
{{- end }}
{{- end }}

{{/* The end of a StatefulSet, from its container's mounts on. It also takes the volume's size. */}}
{{- define "semel.redisVolumes" }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scripts, mountPath: /etc/semel/redis, readOnly: true}
      volumes:
        - name: scripts
          configMap: {name: semel-redis}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .root.Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .size }}}
{{- end }}

{{/*
A Service for each of the three pods, on the given port, and their disruption budget. Unlike a name under a headless
Service, such a name always resolves, to an address that outlives the pod and never passes to another.
*/}}
{{- define "semel.redisMembers" -}}
{{- range until 3 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $pod := printf "semel-%s-%d" $.name . }}
  {{- include "semel.metadata" $ | fromYaml | merge (dict "name" $pod) | toYaml | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "semel.selector" $ | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  ports:
    - {name: {{ $.name }}, port: {{ $.port }}, targetPort: {{ $.name }}}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "semel.selector" . | nindent 6 }}
{{- end }}

{{/* These two take the root. The first is empty for false. */}}
{{- define "semel.redisIsReplicated" -}}
{{ if gt (int .Values.redis.replicas) 1 }}true{{ end }}
{{- end }}

{{- define "semel.redisUrl" -}}
{{- if .Values.redis.externalUrl -}}
{{ .Values.redis.externalUrl }}
{{- else if include "semel.redisIsReplicated" . -}}
redis+sentinel://{{ include "semel.redisHosts" (dict "root" . "name" "sentinel") | replace " " ":26379," }}:26379/semel
{{- else -}}
redis://semel-redis.{{ .Release.Namespace }}.svc:6379
{{- end }}
{{- end }}
