# No image is published: build the Dockerfile, and push it or load it into the cluster.
image:
  repository: localhost/semel
  tag: dev
  pullPolicy: IfNotPresent
  # As [{name: my-registry}]. Gateways use them too, so each app's namespace needs a copy.
  pullSecrets: []

logLevel: info

rootKey:
  # A Secret whose key `keys` holds one or two root keys, one a line. Empty: the operator makes one.
  existingSecret: ""

# Where Semel's pods run: nodeSelector, tolerations, affinity, topologySpreadConstraints and priorityClassName.
# A component's own `scheduling` replaces these field by field.
scheduling: {}

podAnnotations: {}

# Set the three ids to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Nothing has a CPU limit: a throttled process misses its lease renewals.
gateway:
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 256Mi}

store:
  replicas: 2
  autoscaling: {enabled: false, maxReplicas: 8, targetCPUUtilizationPercentage: 200}
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 512Mi}
  scheduling: {}

sink:
  replicas: 2
  autoscaling: {enabled: false, maxReplicas: 8, targetCPUUtilizationPercentage: 200}
  # Refuse to deliver to private address ranges, and so to the cluster's own Services.
  denyPrivateAddresses: false
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  scheduling: {}

injector:
  replicas: 2
  # A Secret with tls.crt, tls.key and ca.crt for semel-injector.NAMESPACE.svc. Empty: the operator makes and renews one.
  existingSecret: ""
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
  scheduling: {}

operator:
  resources:
    requests: {cpu: 25m, memory: 160Mi}
    limits: {memory: 512Mi}
  scheduling: {}

redis:
  # Use this Redis or Valkey: redis://HOST:PORT, redis+sentinel://HOST:PORT,HOST:PORT/MASTER or
  # redis+cluster://HOST:PORT,HOST:PORT, with rediss for TLS and USER@ for an ACL user. Empty: the chart runs one.
  externalUrl: ""
  # A Secret with the password. Empty: the operator makes one for the chart's Redis, and an external one gets none.
  existingSecret: ""
  existingSecretKey: password
  # Secrets for a rediss URL: one with ca.crt, and one with a client certificate as tls.crt and tls.key.
  tls:
    caSecret: ""
    clientCertificateSecret: ""
  # The login for the sentinels themselves, if they ask for one.
  sentinel:
    user: ""
    existingSecret: ""
    existingSecretKey: password
  # With a plain URL, how many replicas must have a write before it is confirmed. Unset: the most seen since the start.
  requiredReplicas: null
  # The rest is for the chart's Redis.
  image: docker.io/library/redis:7.4
  persistence:
    size: 8Gi
    storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    # In Mi or Gi. Half of it holds data; Redis may need the other half while it rewrites its log.
    limits: {memory: 1Gi}
  scheduling: {}

networkPolicy:
  enabled: true
  # Who may call the store and the sink service, as NetworkPolicy peers. Every call also needs a token.
  clientsFrom:
    - namespaceSelector: {}
  # Who may read the admin ports besides the operator, such as Prometheus.
  metricsFrom: []
