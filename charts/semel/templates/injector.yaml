{{- define "semel.injector" -}}
{{- $sidecar := dict "resources" .Values.gateway.resources "logLevel" .Values.logLevel
      "imagePullPolicy" .Values.image.pullPolicy "imagePullSecrets" .Values.image.pullSecrets -}}
args:
  - {{ include "semel.storeFlag" . }}
  - --image={{ include "semel.image" . }}
  - --tls-dir=/etc/semel/tls
  - {{ printf "--sidecar=%s" (toJson $sidecar) | quote }}
volumes:
  - name: tls
    secret:
      secretName: {{ .Values.injector.existingSecret | default "semel-injector-tls" | quote }}
      items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
{{- end }}

{{- $port := dict "name" "https" "container" 8443 "service" 443 }}
{{- $injector := dict "root" . "name" "injector" "own" (include "semel.injector" .) "port" $port "drain" 25 }}
{{ include "semel.service" $injector }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "semel.clusterMetadata" $injector | nindent 2 }}
webhooks:
  - name: injector.semel.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A labelled pod without its gateway would run requests twice. No other pod is sent here.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: semel.dev/policy, operator: Exists}
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    # The operator owns the CA bundle. Even an empty one here would conflict with it on an upgrade.
    clientConfig:
      service: {name: semel-injector, namespace: {{ .Release.Namespace | quote }}, path: /inject, port: 443}
