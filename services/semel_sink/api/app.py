"""The sink service's front door, and the two publish calls, which are hot enough to be plain ASGI."""

import re

import msgspec

from semel.limits import MAX_PAYLOAD_BYTES
from semel_core.api.asgi import Receive, Scope, Send, header, respond
from semel_core.api.fastapi_app import OPENAPI_PATH
from semel_core.api.problems import Problem, method_not_allowed
from semel_core.api.tokens import ADMIN, Access, sink_subject
from semel_core.server import BodyBudget, shed_if_overloaded
from semel_core.store.client import StoreClient
from semel_sink.api.management import ALL_SINKS_PATH, management_app
from semel_sink.api.operations import Operations
from semel_sink.api.publishing import publish
from semel_sink.api.rows import MAX_BATCH_BYTES, read_message
from semel_sink.delivery.worker import Worker

BODY_BUDGET_BYTES = 2 * MAX_BATCH_BYTES  # a batch takes several times its size while it is published

_SINK_PATH = re.compile(r"/v1/namespaces/([^/]+)/sinks/([^/]+)(.*)", re.DOTALL)
_JSON = [(b"content-type", b"application/json")]
_encode = msgspec.json.Encoder().encode


class Api:
    def __init__(self, store: StoreClient, workers: dict[str, Worker], access: Access) -> None:
        self._store = store
        self._operations = Operations(store, workers)
        self._access = access
        self._bodies = BodyBudget(BODY_BUDGET_BYTES)
        self._management = management_app(self._operations, self._bodies)
        self._publish_calls = {"/messages": self._publish_message, "/batches": self._publish_batch}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        shed_if_overloaded(scope)
        if scope["path"] == OPENAPI_PATH:
            return await self._management(scope, receive, send)
        if scope["path"] == ALL_SINKS_PATH:
            self._access.require(header(scope, b"authorization"), ADMIN)
            return await self._management(scope, receive, send)
        if not (path := _SINK_PATH.fullmatch(scope["path"])):
            raise Problem(404, "not-found", "A sink's calls are under /v1/namespaces/NAMESPACE/sinks/NAME.")
        resource, call = f"{path[1]}/{path[2]}", self._publish_calls.get(path[3])
        # Also of a sink that has been deleted.
        if not call and path[3] == "/purge":
            self._access.require(header(scope, b"authorization"), ADMIN)
            return await self._management(scope, receive, send)
        self._access.require(header(scope, b"authorization"), sink_subject(resource))
        worker = self._operations.worker(resource)
        if not call or (scope["method"] == "GET" and path[3] == "/messages"):
            return await self._management(scope, receive, send)
        if scope["method"] != "POST":
            raise method_not_allowed("GET, POST" if path[3] == "/messages" else "POST")
        try:
            return await respond(send, 202, _JSON, _encode(await call(worker, scope, receive)))
        except Problem as problem:
            worker.metrics.count_refused(problem.code)
            raise

    async def _publish_message(self, worker: Worker, scope: Scope, receive: Receive) -> object:
        async with self._bodies.read(scope, receive, MAX_PAYLOAD_BYTES) as payload:
            [receipt] = await publish(self._store, worker, [read_message(scope["headers"].fields, payload)])
        if receipt.status == "late":
            detail = (
                "First-Sent-At is older than the sink's deduplication window, so this message may have been delivered "
                "already. It was not published. If you know that it is new, send it without First-Sent-At."
            )
            raise Problem(422, "late", detail, messageId=receipt.message_id)
        return receipt

    async def _publish_batch(self, worker: Worker, scope: Scope, receive: Receive) -> object:
        async with self._bodies.read(scope, receive, MAX_BATCH_BYTES) as body:
            return {"results": await publish(self._store, worker, worker.batches.read(body, scope["headers"].fields))}
