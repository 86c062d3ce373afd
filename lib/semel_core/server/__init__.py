"""The HTTP server of every Semel service: limits, an admin port and a graceful stop.

The gateway handles each `RequestCycle` by callbacks. The other services are ASGI apps, whose scopes have the cycle as
`scope["cycle"]` and the request target, byte for byte, as `scope["target"]`.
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
