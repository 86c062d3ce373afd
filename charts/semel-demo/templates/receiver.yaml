{{- $url := printf "http://receiver.%s.svc/webhooks/orders" .Release.Namespace -}}
apiVersion: semel.dev/v1alpha1
kind: HttpSink
metadata: {name: orders, namespace: {{ .Release.Namespace | quote }}}
spec:
  url: {{ $url }}
  retry: {requestTimeout: 24h, maximumDelay: 2h}  # room for an initialDelay of an hour
---
{{- /* The client in the notes runs in this pod too. To publish, it needs only the sink's Secret. */}}
{{- $envFrom := list (dict "secretRef" (dict "name" "orders-semel-sink")) }}
{{- $env := list (dict "name" "SEMEL_SHOP" "value" (printf "http://shop.%s.svc" .Release.Namespace))
      (dict "name" "SEMEL_SINK" "value" (printf "%s/orders" .Release.Namespace))
      (dict "name" "SEMEL_RECEIVER" "value" "http://localhost:8000/webhooks/orders") }}
{{ include "semel-demo.server" (dict "root" . "name" "receiver" "env" $env "envFrom" $envFrom) }}
