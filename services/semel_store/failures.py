"""Turns what Redis did not confirm into the results of the operations that it concerned."""

from prometheus_client import Counter

from semel_core.store.wire import Failure, Result
from semel_store.backend.backend import BackendError

FAILURES = Counter("semel_store_operation_failures", "Operations that Redis did not confirm.")


def failures(error: BackendError, count: int) -> list[Result]:
    FAILURES.inc(count)
    return [Failure(str(error), error.interrupted, error.sent)] * count
