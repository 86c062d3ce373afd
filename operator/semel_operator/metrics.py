"""The operator's metrics."""

from prometheus_client import Counter, Gauge, Histogram

RESOURCES = Gauge("semel_operator_resources", "Resources, by the reason of their Ready condition.", ["kind", "reason"])
API_CALLS = Counter("semel_operator_api_calls", "Calls to the Kubernetes API, watches aside.", ["method"])
FAILURES = Counter("semel_operator_failures", "Work that failed and will be tried again.", ["job"])
RECONCILE_SECONDS = Histogram("semel_operator_reconcile_seconds", "From reading what changed to having written config.")
