"""The pages and actions of sinks and their messages."""

import base64
from typing import Literal, NamedTuple

import structlog
from fastapi import APIRouter, Request, Response

from semel_core.api.answers import sinks as answers
from semel_core.store.client import StoreUnavailable
from semel_sink.api import request_bodies
from semel_sink.api.management import After, MessageId, Sink
from semel_sink.api.operations import Operations
from semel_sink.console.health import assess
from semel_sink.console.rendering import go_to, page
from semel_sink.delivery.worker import Worker

log = structlog.get_logger()

PAGE_MESSAGES = 20  # A page is short, because each message is shown with its attempts and its answer.
SHOWN_PAYLOAD_BYTES = 64 * 2**10  # On a message's own page. Escaping this much binary data takes milliseconds.
SINK = "/sinks/{namespace}/{name}"

Tab = Literal["failing", "backlog", "dead"]


class Payload(NamedTuple):
    start: str
    size: int | None  # None if the message is in a newer format
    is_cut: bool


def sink_routes(operations: Operations, workers: dict[str, Worker]) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    async def all_sinks(request: Request, name: str = "") -> Response:
        try:
            statuses = (await operations.sinks()).sinks
        except StoreUnavailable as error:
            return page(request, "sinks-unknown", 503, sinks=sorted(workers), cause=str(error))
        rows = sorted(((assess(status), status) for status in statuses), key=lambda row: row[0].rank)
        matching = [row for row in rows if name.strip().lower() in f"{row[1].namespace}/{row[1].name}"]
        troubled = sum(health.is_trouble for health, _ in rows)
        return page(request, "sinks", statuses=statuses, troubled=troubled, rows=matching, name=name)

    @routes.get(SINK)
    async def one_sink(request: Request, sink: Sink, show: Tab | None = None, after: After = 0) -> Response:
        config, status = operations.worker(sink).config, await operations.status(sink)
        show = show or ("failing" if status.failing_messages else "dead" if status.dead_letters else "backlog")
        messages: list[tuple[answers.Message | answers.DeadLetter, Payload]]
        if show == "dead":
            letters = await operations.dead_letters(sink, after=after, limit=PAGE_MESSAGES)
            messages = [(one, _payload(one.payload_base64, answers.START_BYTES)) for one in letters.dead_letters]
            next_after = letters.next_after
        else:
            found = await operations.messages(sink, failing=show == "failing", after=after, limit=PAGE_MESSAGES)
            messages = [
                (one, Payload(one.payload_start, one.payload_bytes, (one.payload_bytes or 0) > answers.START_BYTES))
                for one in found.messages
            ]
            next_after = found.next_after
        listing = {"show": show, "messages": messages, "after": after, "next_after": next_after}
        return page(request, "sink", sink=sink, config=config, status=status, health=assess(status), **listing)

    @routes.post(SINK + "/resume")
    async def resume(request: Request, sink: Sink) -> Response:
        await operations.resume(sink)
        log.info("console_resumed", sink=sink)
        return go_to(request, f"/sinks/{sink}", done="resume")

    @routes.get(SINK + "/redrive")
    async def ask_to_redrive_all(request: Request, sink: Sink) -> Response:
        return page(request, "redrive", sink=sink, status=await operations.status(sink))

    @routes.post(SINK + "/redrive")
    async def redrive_all(request: Request, sink: Sink) -> Response:
        return await redrive(request, sink, request_bodies.RedriveBody.model_validate({}))

    @routes.get(SINK + "/messages/{message_id}")
    async def one_message(request: Request, sink: Sink, message_id: MessageId) -> Response:
        status, message = await operations.status(sink), await operations.message(sink, message_id)
        payload = _payload(message.payload_base64, SHOWN_PAYLOAD_BYTES)
        return page(request, "message", sink=sink, status=status, message=message, payload=payload)

    @routes.post(SINK + "/messages/{message_id}/skip")
    async def skip(request: Request, sink: Sink, message_id: MessageId) -> Response:
        result = await operations.skip(sink, request_bodies.SkipBody.model_validate({"messageIds": [message_id]}))
        log.info("console_skipped", sink=sink, messageId=message_id, count=len(result.skipped))
        done = "skip-in-flight" if result.were_in_flight else "skip" if result.skipped else "skip-gone"
        return go_to(request, f"/sinks/{sink}", done=done)

    @routes.post(SINK + "/messages/{message_id}/redrive")
    async def redrive_one(request: Request, sink: Sink, message_id: MessageId) -> Response:
        return await redrive(request, sink, request_bodies.RedriveBody.model_validate({"messageIds": [message_id]}))

    async def redrive(request: Request, sink: str, asked: request_bodies.RedriveBody) -> Response:
        result = await operations.redrive(sink, asked)
        log.info("console_redriven", sink=sink, messageIds=asked.message_ids, count=result.redriven)
        done = "redrive-refused" if result.newer_format else "redrive"
        return go_to(request, f"/sinks/{sink}", show="dead", done=done, count=result.redriven)

    return routes


def _payload(encoded: str | None, limit: int) -> Payload:
    if encoded is None:
        return Payload("", None, False)
    payload = base64.b64decode(encoded)
    return Payload(payload[:limit].decode(errors="replace"), len(payload), len(payload) > limit)
