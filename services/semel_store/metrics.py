"""Metrics of Redis's health, as this replica of the store sees it."""

from prometheus_client import Gauge

REDIS_UP = Gauge("semel_store_redis_up", "1 while every primary of Redis answers.")
REDIS_MEMORY = Gauge("semel_store_redis_memory_ratio", "used_memory over maxmemory, on the fullest primary.")


def record_redis(faults: list[str | None], memory_share: float) -> None:
    """`faults` has an entry for each primary that is known."""
    REDIS_UP.set(bool(faults) and not any(faults))
    REDIS_MEMORY.set(memory_share)
