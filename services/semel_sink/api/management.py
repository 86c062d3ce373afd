"""The calls that show and recover a sink. The front door has checked the token."""

from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request
from fastapi.security import HTTPBearer

from semel.limits import MAX_CALL_MESSAGES, MESSAGE_ID_PATTERN
from semel_core.api.fastapi_app import json_api
from semel_core.server import BodyBudget
from semel_sink.api import request_bodies, views
from semel_sink.api.openapi import PROBLEMS, describe_publishing, json_body
from semel_sink.api.operations import PAGE_MESSAGES, Operations

ALL_SINKS_PATH = "/v1/sinks"
SINK_PATH = "/v1/namespaces/{namespace}/sinks/{name}"
MAX_REQUEST_BYTES = 128 * 2**10
MAX_SEQUENCE = 2**46


async def _resource(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


Sink = Annotated[str, Depends(_resource)]
MessageId = Annotated[str, Path(pattern=MESSAGE_ID_PATTERN)]
After = Annotated[int, Query(ge=0, le=MAX_SEQUENCE)]
Limit = Annotated[int, Query(ge=1, le=MAX_CALL_MESSAGES)]
Body = TypeVar("Body", bound=request_bodies.Stepwise)


def management_app(operations: Operations, bodies: BodyBudget) -> FastAPI:
    bearer = [Depends(HTTPBearer(auto_error=False))]
    routes = APIRouter(prefix=SINK_PATH, dependencies=bearer, responses=PROBLEMS)

    async def read(request: Request, model: type[Body]) -> Body:
        """FastAPI would read a body of any size."""
        async with bodies.read(request.scope, request.receive, MAX_REQUEST_BYTES) as body:
            return model.model_validate_json(body)

    @routes.get("")
    async def status(sink: Sink) -> views.SinkStatus:
        return await operations.status(sink)

    @routes.post("/resume")
    async def resume(sink: Sink) -> views.SinkStatus:
        """End a stop or a Retry-After, and try every waiting message now, with a renewed budget."""
        return await operations.resume(sink)

    @routes.get("/messages")
    async def messages(
        sink: Sink, failing: bool = False, after: After = 0, limit: Limit = PAGE_MESSAGES
    ) -> views.Messages:
        """The backlog, or its failing messages, in order of sequence. A page of large ones has fewer than `limit`."""
        return await operations.messages(sink, failing=failing, after=after, limit=limit)

    @routes.post("/messages/skip", openapi_extra=json_body(request_bodies.Skip))
    async def skip(sink: Sink, request: Request) -> views.Skipped:
        """Set messages aside as dead letters, and let those behind them go. A stopped sink stays stopped."""
        return await operations.skip(sink, await read(request, request_bodies.Skip))

    @routes.get("/messages/{message_id}")
    async def message(sink: Sink, message_id: MessageId) -> views.WholeMessage:
        """A message of the backlog or a dead letter, with its whole payload."""
        return await operations.message(sink, message_id)

    @routes.get("/dead-letters")
    async def dead_letters(sink: Sink, after: After = 0, limit: Limit = PAGE_MESSAGES) -> views.DeadLetters:
        """In order of sequence. A page of large payloads has fewer than `limit`."""
        return await operations.dead_letters(sink, after=after, limit=limit)

    @routes.post(
        "/dead-letters/redrive", openapi_extra=json_body(request_bodies.Redrive), response_model_exclude_none=True
    )
    async def redrive(sink: Sink, request: Request) -> views.Redriven:
        """Queue dead letters again, under their first ids and with renewed budgets."""
        return await operations.redrive(sink, await read(request, request_bodies.Redrive))

    @routes.post("/purge", openapi_extra=json_body(request_bodies.Purge))
    async def purge(sink: Sink, request: Request) -> views.Purged:
        """Discard messages for good, also those of a deleted HttpSink. It takes the admin token."""
        return await operations.purge(sink, await read(request, request_bodies.Purge))

    async def all_sinks() -> views.Sinks:
        """Every sink's status, in order of namespace and name. It takes the admin token."""
        return await operations.sinks()

    app = json_api("Semel sink", routes)
    app.get(ALL_SINKS_PATH, dependencies=bearer, responses=PROBLEMS)(all_sinks)
    describe_publishing(app, SINK_PATH)
    return app
