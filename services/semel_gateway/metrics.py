"""The gateway's metrics. No label takes its value from a request."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from semel_core.config import PolicyConfig

_POLICY = ("namespace", "policy")
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60)

REQUESTS = Counter(
    "semel_gateway_requests",
    "Requests by outcome: executed, replayed, released, unrecorded, passed, or a problem's code.",
    (*_POLICY, "outcome"),
)
UPSTREAM = Histogram(
    "semel_gateway_upstream_seconds", "How long the app took to answer a protected request.", _POLICY, buckets=_SECONDS
)
CLAIMS = Gauge("semel_gateway_claims", "Claims that this gateway holds.", _POLICY)
UNSTORED = Gauge("semel_gateway_unstored_bytes", "Answers and releases that wait for the store.", _POLICY)
LOST = Counter("semel_gateway_answers_lost", "Answers that were never stored, not even as a status.", _POLICY)


class Metrics:
    """One policy's series, looked up once: finding a series by its labels costs more than counting."""

    def __init__(self, config: PolicyConfig) -> None:
        policy = (config.namespace, config.name)
        self.requests = cache(lambda outcome: REQUESTS.labels(*policy, outcome))
        self.upstream_seconds = UPSTREAM.labels(*policy)
        self.claims = CLAIMS.labels(*policy)
        self.unstored_bytes = UNSTORED.labels(*policy)
        self.answers_lost = LOST.labels(*policy)
        # An alert on an increase misses the first event of a series that did not start at zero.
        for outcome in ("executed", "replayed", "unrecorded", "outcome-unknown", "store-unavailable"):
            self.requests(outcome)
