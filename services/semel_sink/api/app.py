"""The sink service's HTTP API. The two publish routes are the hot ones, so they are plain ASGI."""

from collections.abc import Awaitable, Callable

import msgspec

from semel.limits import MAX_PAYLOAD_BYTES
from semel_core.api.asgi import App, Receive, Scope, Send, respond
from semel_core.api.problems import Problem
from semel_core.api.tokens import Access
from semel_core.server import BodyBudget
from semel_core.server.router import Allow, Router, resource_in
from semel_core.store.client import StoreClient
from semel_sink.api import openapi
from semel_sink.api.management import SINK_PATH, add_management_routes
from semel_sink.api.operations import Operations
from semel_sink.api.publishing import publish
from semel_sink.api.rows import MAX_BATCH_BYTES, batch_reader, read_message
from semel_sink.delivery.worker import Worker

BODY_BUDGET_BYTES = 2 * MAX_BATCH_BYTES  # A batch takes several times its size while it is published.
MAX_MANAGEMENT_BODY_BYTES = 128 * 2**10

_JSON = [(b"content-type", b"application/json")]
_encode = msgspec.json.Encoder().encode


def sink_api(store: StoreClient, workers: dict[str, Worker], access: Access) -> Router:
    operations, bodies = Operations(store, workers), BodyBudget(BODY_BUDGET_BYTES)

    async def publish_message(worker: Worker, scope: Scope, receive: Receive) -> object:
        async with bodies.read(scope, receive, MAX_PAYLOAD_BYTES) as payload:
            [receipt] = await publish(store, worker, [read_message(scope["headers"].fields, payload)])
        if receipt.status == "late":
            detail = (
                "First-Sent-At is older than the sink's deduplication window, so this message may have been delivered "
                "already. It was not published. If you know that it is new, send it without First-Sent-At."
            )
            raise Problem(422, "late", detail, messageId=receipt.message_id)
        return receipt

    async def publish_batch(worker: Worker, scope: Scope, receive: Receive) -> object:
        async with bodies.read(scope, receive, MAX_BATCH_BYTES) as body:
            rows = batch_reader(worker.config.static.payload_column).read(body, scope["headers"].fields)
            return {"results": await publish(store, worker, rows)}

    def answering(call: Callable[[Worker, Scope, Receive], Awaitable[object]]) -> App:
        async def handle(scope: Scope, receive: Receive, send: Send) -> None:
            worker = operations.worker(resource_in(scope["path_params"]))
            try:
                await respond(send, 202, _JSON, _encode(await call(worker, scope, receive)))
            except Problem as problem:
                worker.metrics.count_refused(problem.code)
                raise

        return handle

    routes = Router("Semel sink", access, bodies, max_body_bytes=MAX_MANAGEMENT_BODY_BYTES, problem=openapi.PROBLEM)
    routes.post_asgi(
        f"{SINK_PATH}/messages", answering(publish_message), allow=Allow.SINK, openapi=openapi.PUBLISH_MESSAGE
    )
    routes.post_asgi(f"{SINK_PATH}/batches", answering(publish_batch), allow=Allow.SINK, openapi=openapi.PUBLISH_BATCH)
    add_management_routes(routes, operations)
    return routes
