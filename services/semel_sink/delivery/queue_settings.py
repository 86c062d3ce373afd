"""Turns a sink's spec into the settings that the store enforces across replicas. No I/O."""

import hashlib
import math

from semel_core.config import SinkConfig
from semel_core.resources.sink import RateLimit
from semel_core.store.queues import MAX_SCRIPT_ROWS, Settings

BURST_SHARE = 0.05  # of a period's requests may start together; the rest are spread evenly
# Requests reach the receiver after uneven delays, which can bunch them: a period is paced as if a little longer.
RATE_MARGIN_SHARE = 0.04
MAX_RATE_MARGIN_SECONDS = 1.0
MIN_START_DELAY_SECONDS = 0.02  # ordinary scheduling delays must not make every lease of a short period stale
MAX_PROBE_SECONDS = 5.0  # a receiver that is back should not wait out delays of hours
MAX_NEW_PROBE_SECONDS = 30.0
MIN_LEASE_BATCH = 64  # fewer take less time to send than another exchange takes


def settings_of(config: SinkConfig) -> Settings:
    dynamic = config.dynamic
    interval_ms, burst = gcra_parameters(dynamic.rate_limit) if dynamic.rate_limit else (0.0, 0)
    return Settings(
        created=config.created,
        generation=config.generation,
        digest=hashlib.sha256((config.static_digest + dynamic.model_dump_json()).encode()).hexdigest()[:16],
        suspended=dynamic.suspend,
        max_in_flight=dynamic.max_in_flight,
        rate_interval_ms=interval_ms,
        rate_burst=burst,
        probe_interval_ms=round(min(dynamic.retry.initial_delay, MAX_PROBE_SECONDS) * 1000),
        new_probe_interval_ms=round(min(dynamic.retry.maximum_delay, MAX_NEW_PROBE_SECONDS) * 1000),
    )


def lease_batch_size(max_in_flight: int) -> int:
    """Half of what a replica may hold, so that it sends one half while the store settles and replaces the other."""
    return max(math.ceil(min(max_in_flight, MAX_SCRIPT_ROWS) / 2), MIN_LEASE_BATCH)


def gcra_parameters(limit: RateLimit) -> tuple[float, int]:
    """Milliseconds between attempts and the largest burst, such that no period holds more than `requests`."""
    burst = max(1, int(limit.requests * BURST_SHARE))
    period = limit.per + _margin(limit)
    return period * 1000 / (limit.requests - burst + 1), burst


def max_start_delay_seconds(limit: RateLimit | None) -> float:
    """How late a lease may start. Any later, and it could crowd the ones that the store has paced since."""
    return max(_margin(limit), MIN_START_DELAY_SECONDS) if limit else math.inf


def _margin(limit: RateLimit) -> float:
    return min(limit.per * RATE_MARGIN_SHARE, MAX_RATE_MARGIN_SECONDS)
