"""The store's memory budget. It covers connections, requests, replies and Bloom filters."""

from semel_core.server import BodyBudget
from semel_core.store.wire import Result

# This is half of the chart's memory limit. The rest is for Python, and for the copies that parsing and encoding make.
BUDGET_BYTES = 256 * 2**20
RESERVED_BYTES = 32 * 2**20  # Large requests and replies leave this much for small ones.
MAX_FILTER_BYTES = BUDGET_BYTES // 2  # That is enough for 74 million ids.


def new_budget() -> BodyBudget:
    return BodyBudget(BUDGET_BYTES, RESERVED_BYTES)


class NeedsRoom(Result):
    """In place of a result that is larger than the room it was given. It never leaves the store."""

    size: int
