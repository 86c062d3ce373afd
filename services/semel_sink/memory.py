"""The sink service's memory budget.

It has a part for requests and a part for deliveries. Producers who stall their uploads can then hold up no delivery,
and receivers that hang can refuse no publish.
"""

from semel_core.api.asgi import Scope
from semel_core.runtime.memory import Share
from semel_core.server import BodyBudget, overloaded
from semel_core.server.budget import ROOM_WAIT_SECONDS

BUDGET_BYTES = 784 * 2**20  # The rest of the chart's 1 GiB is for Python, the sinks' configs and idle connections.
REQUEST_BYTES = 160 * 2**20  # This covers connections, bodies, the rows that are made of them, and pages.
DELIVERY_BYTES = BUDGET_BYTES - REQUEST_BYTES  # This covers leased messages and their receivers' answers.
# Large requests leave this much for small ones. Half of it is open to the rows of the batches that have been read.
RESERVED_BYTES = 96 * 2**20
PAGE_BYTES = 12 * 2**20  # The largest page of messages takes this much, as the store sends it and in base64.


def new_request_budget() -> BodyBudget:
    return BodyBudget(REQUEST_BYTES, RESERVED_BYTES)


async def take_room(scope: Scope, size: int, *, under_way: bool = False) -> None:
    """Count `size` more bytes for this request until it ends. Raises 503 if they do not come to fit."""
    share: Share = scope["cycle"].share
    fits = share.budget.fits(size, under_way=under_way)
    if not (fits or await share.budget.wait_for_room(size, ROOM_WAIT_SECONDS, under_way=under_way)):
        raise overloaded("Too many large requests are in memory")
    share.take(size)
