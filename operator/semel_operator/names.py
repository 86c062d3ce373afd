"""The names that the operator, the injector and the chart agree on. A cluster has one Semel, so they are fixed."""

GROUP = "semel.dev"
VERSION = "v1alpha1"
POLICIES = "idempotencypolicies"
SINKS = "httpsinks"

POLICY_LABEL = "semel.dev/policy"
PORT_ANNOTATION = "semel.dev/port"
APP_PORT_ANNOTATION = "semel.dev/app-port"  # set by the injector: the number of the port that it took over
COMPONENT_LABEL = "semel.dev/component"  # on Semel's own pods: store, sink, operator, injector or redis

GATEWAY_CONTAINER = "semel-gateway"
GATEWAY_PORT = 15380
GATEWAY_ADMIN_PORT = 15381
SERVICE_ADMIN_PORT = 9090  # of every component but the gateway

# In Semel's own namespace.
ANCHOR = "semel"  # a ConfigMap of the chart's, which owns what must go with an uninstall
SINKS_CONFIG = "semel-sinks"  # a ConfigMap and a Secret
ROOT_KEY_SECRET, ROOT_KEY_FIELD = "semel-root-key", "keys"
REDIS_SECRET, REDIS_PASSWORD_FIELD = "semel-redis", "password"
WEBHOOK_SECRET = "semel-injector-tls"
INJECTOR = "semel-injector"  # the Service, and the MutatingWebhookConfiguration


def policy_objects(name: str) -> str:
    """The ConfigMap and the token Secret beside a policy."""
    return f"{name}-semel-policy"


def sink_objects(name: str) -> str:
    """The token Secret beside a sink."""
    return f"{name}-semel-sink"
