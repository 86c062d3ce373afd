apiVersion: v2
name: semel
description: Makes HTTP side effects safe to retry on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"  # the gateway is a native sidecar
keywords: [idempotency, webhooks, retries]
