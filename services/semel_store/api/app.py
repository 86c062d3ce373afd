"""The store's HTTP API."""

from semel_core.api.tokens import Access
from semel_core.server import BodyBudget
from semel_core.server.router import Allow, Router
from semel_core.store.wire import BATCH_PATH
from semel_store.api.batch_route import BatchRoute
from semel_store.api.batches import Store
from semel_store.api.key_calls import MAX_KEY_CALL_BYTES
from semel_store.api.key_routes import add_key_routes

_PROBLEM = {"description": "A problem", "content": {"application/problem+json": {}}}


def store_api(store: Store, access: Access, bodies: BodyBudget) -> Router:
    routes = Router("Semel store", access, bodies, max_body_bytes=MAX_KEY_CALL_BYTES, problem=_PROBLEM)
    # A sink's token is refused here, because producers must go through the sink service and its limits.
    # The batch route sheds load by operation, so that accepted work can finish.
    routes.post_asgi(BATCH_PATH, BatchRoute(store, bodies).handle, allow=Allow.ANY_POLICY, shed=False)
    add_key_routes(routes, store, bodies)
    return routes
