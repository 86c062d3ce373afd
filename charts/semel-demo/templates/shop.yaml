apiVersion: semel.dev/v1alpha1
kind: IdempotencyPolicy
metadata: {name: payments, namespace: {{ .Release.Namespace | quote }}}
spec:
  rules:
    - {paths: [/charges], key: Required}
---
{{ include "semel-demo.server" (dict "root" . "name" "shop" "labels" (dict "semel.dev/policy" "payments")) }}
