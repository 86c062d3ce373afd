"""The HTTP server of every Semel service: uvicorn with limits, an admin port and a graceful stop.

Apps are plain ASGI. For the sake of a proxy, each scope has two more keys:

- `scope["target"]`: the request target, byte for byte.
- `scope["cycle"]`: the request's `RequestCycle`, which can send a 1xx, break off a response, report that the client
  has gone, and hand over the connection after an Upgrade.
"""

from semel_core.server.budget import BodyBudget
from semel_core.server.load import Capacity, overloaded, shed_if_overloaded
from semel_core.server.request_cycle import ClientGone, RequestCycle
from semel_core.server.serving import Listen, serve, serve_admin
from semel_core.server.timeouts import Timeouts

__all__ = [
    "BodyBudget",
    "Capacity",
    "ClientGone",
    "Listen",
    "RequestCycle",
    "Timeouts",
    "overloaded",
    "serve",
    "serve_admin",
    "shed_if_overloaded",
]
