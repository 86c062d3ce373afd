"""An unprotected request: streamed both ways, with no limit on its size or time."""

import asyncio
import time
from collections.abc import AsyncIterator

import structlog

from semel_core.http import NotSent, OutcomeUnknown, Pool, Response, splice
from semel_core.server import ClientGone, RequestCycle
from semel_gateway import refusals
from semel_gateway.memory import Transfers
from semel_gateway.messages import Request, end_to_end, upgrade_headers

log = structlog.get_logger()

CONNECT_SECONDS = 10.0  # the app is in the same pod; this allows for a few dropped attempts while it is busy


async def pass_through(upstream: Pool, transfers: Transfers, cycle: RequestCycle, request: Request) -> None:
    # If the whole body has arrived, the pool needs no task to upload it.
    body = _chunks(cycle) if cycle.more_body and cycle.request_length != 0 else cycle.take_body()
    if cycle.disconnected:
        raise ClientGone
    if isinstance(body, bytes):
        cycle.share.take(len(body))
    task = asyncio.current_task()
    assert task is not None
    cycle.on_disconnect = task.cancel  # the app then sees the client leave, as it would without a gateway
    headers = request.headers
    if cycle.wants_upgrade:
        headers = headers + upgrade_headers(cycle.scope["headers"])
    # It stays chunked even if it has all arrived, so that framing never depends on timing.
    if cycle.request_length is None:
        headers = [*headers, (b"Transfer-Encoding", b"chunked")]
    try:
        response = await upstream.request(
            request.method.encode(),
            request.target,
            headers,
            body,
            deadline=None,
            send_by=time.monotonic() + CONNECT_SECONDS,
            frame_empty_body=False,
            on_interim=cycle.send_interim,
            on_sent=lambda response: cycle.when_half_closed(response.half_close),
            share=cycle.share,
        )
    except NotSent as error:
        raise refusals.upstream_unavailable() from error
    except OutcomeUnknown as error:
        if cycle.half_closed:  # The app took the half-close to mean that the client had left.
            raise ClientGone from error
        raise refusals.outcome_unknown() from error
    with response:
        headers = end_to_end(response.headers).original
        if response.status != 101:
            more, size = not response.complete, response.buffered
            # The head is sent without waiting for the body.
            await cycle.respond(response.status, headers, response.take(), more)
            if more:
                cycle.share.give_back(size)
                await stream_body(response, transfers, cycle)
        elif cycle.wants_upgrade:
            app_side = response.detach()
            with transfers.running(cycle):
                await splice(cycle.upgrade(headers + upgrade_headers(response.headers)), app_side, cycle.share)
        else:
            raise refusals.outcome_unknown().because("the app switched protocols, which the client had not asked for")


async def stream_body(response: Response, transfers: Transfers, cycle: RequestCycle) -> None:
    """Send what is left of the app's body. If the app breaks off, so does the gateway."""
    try:
        with transfers.running(cycle):
            ended = False
            while not ended:
                await cycle.wait_until_sent()  # Taking a chunk first would let the next one in.
                chunk, ended = await response.read(0)
                await cycle.send({"type": "http.response.body", "body": chunk, "more_body": not ended})
                cycle.share.give_back(len(chunk))  # The connection counts what is still unsent.
                del chunk
    except OutcomeUnknown as error:
        if not cycle.half_closed:
            log.warning("upstream_failed", error=str(error))
        cycle.abort()


async def _chunks(cycle: RequestCycle) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await cycle.receive()
        if message["type"] != "http.request":
            raise ClientGone
        size, more = len(message["body"]), message["more_body"]
        cycle.share.take(size)
        yield message.pop("body")
        cycle.share.give_back(size)
