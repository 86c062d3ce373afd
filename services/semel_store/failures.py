"""Turns a Redis error into a Failure result for each operation that Redis did not confirm."""

from prometheus_client import Counter

from semel_core.store.wire import Failure, Result
from semel_store.backend.backend import BackendError

FAILURES = Counter("semel_store_operation_failures", "Operations that Redis did not confirm.")


def failures(error: BackendError, count: int) -> list[Result]:
    FAILURES.inc(count)
    return [Failure(str(error), error.interrupted, error.sent)] * count
