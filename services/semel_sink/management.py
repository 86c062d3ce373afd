"""The calls that show and recover a sink. The front door has checked the token and found the sink's worker."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.security import HTTPBearer

from semel_core.json_api import json_api
from semel_core.server import BodyBudget
from semel_core.store import queues
from semel_core.store.client import StoreClient
from semel_sink import views
from semel_sink.openapi import PROBLEMS, describe_publishing, json_body
from semel_sink.worker import Worker

ALL_SINKS_PATH = "/v1/sinks"
SINK_PATH = "/v1/namespaces/{namespace}/sinks/{name}"
MAX_REDRIVE_BYTES = 128 * 2**10
MAX_SEQUENCE = 2**46


async def _worker(request: Request, namespace: str, name: str) -> Worker:
    worker: Worker = request.scope["worker"]
    return worker


Sink = Annotated[Worker, Depends(_worker)]


def management_app(store: StoreClient, bodies: BodyBudget, workers: dict[str, Worker]) -> FastAPI:
    bearer = [Depends(HTTPBearer(auto_error=False))]
    routes = APIRouter(prefix=SINK_PATH, dependencies=bearer, responses=PROBLEMS)

    @routes.get("")
    async def status(sink: Sink) -> views.SinkStatus:
        return _status(sink, await store.call(queues.Inspect(sink.config.resource)))

    @routes.post("/resume")
    async def resume(sink: Sink) -> views.SinkStatus:
        """End a stop or a Retry-After, and try every waiting message now, with a renewed budget."""
        await store.call(queues.Resume(sink.config.resource))
        sink.wake.set()
        return await status(sink)

    @routes.get("/dead-letters")
    async def dead_letters(
        sink: Sink,
        after: Annotated[int, Query(ge=0, le=MAX_SEQUENCE)] = 0,
        limit: Annotated[int, Query(ge=1, le=queues.MAX_SCRIPT_ROWS)] = 100,
    ) -> views.DeadLetters:
        """In order of sequence. A page of large payloads has fewer than `limit`."""
        page = await store.call(queues.ListDeadLetters(sink.config.resource, after, limit), slow=True)
        letters = [views.dead_letter(letter) for letter in page.letters]
        return views.DeadLetters(dead_letters=letters, next_after=letters[-1].sequence if page.more else None)

    @routes.post("/dead-letters/redrive", openapi_extra=json_body(views.RedriveRequest))
    async def redrive(sink: Sink, request: Request) -> views.Redriven:
        """Queue dead letters again, under their first ids and with renewed budgets."""
        async with bodies.read(request.scope, request.receive, MAX_REDRIVE_BYTES) as body:
            asked = views.RedriveRequest.model_validate_json(body)
        ids = [bytes.fromhex(message_id) for message_id in asked.message_ids]
        count, through, more = 0, 0, bool(ids) or not asked.model_fields_set
        while more:
            page = await store.call(queues.Redrive(sink.config.resource, ids, through), slow=True)
            count, through, more = count + page.count, page.through_sequence, page.through_sequence > 0
            ids = ids[page.looked_at :]
            sink.wake.set()
        return views.Redriven(redriven=count)

    async def all_sinks() -> views.Sinks:
        """Every sink's status, in order of namespace and name. It takes the admin token."""
        sinks = [workers[resource] for resource in sorted(workers)]
        # Asked for in one turn of the loop, they share a batch, in the lane where they hold up no delivery.
        found = await asyncio.gather(*(store.call(queues.Inspect(sink.config.resource), slow=True) for sink in sinks))
        return views.Sinks(
            sinks=[
                views.NamedSinkStatus(
                    namespace=sink.config.namespace, name=sink.config.name, **vars(_status(sink, queue))
                )
                for sink, queue in zip(sinks, found, strict=True)
            ]
        )

    app = json_api("Semel sink", routes)
    app.get(ALL_SINKS_PATH, dependencies=bearer, responses=PROBLEMS)(all_sinks)
    describe_publishing(app, SINK_PATH)
    return app


def _status(sink: Worker, queue: queues.QueueStatus) -> views.SinkStatus:
    return views.sink_status(queue, suspended=sink.config.dynamic.suspend, fault=sink.fault)
