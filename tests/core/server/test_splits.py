"""What the server makes of some bytes never depends on how they were cut into reads."""

import asyncio
import random
import re

import pytest
import structlog

from semel_core.api.asgi import respond
from semel_core.server.load import Capacity, Load
from semel_core.server.protocol import Protocol
from semel_core.server.request_cycle import serve_asgi
from semel_core.server.timeouts import Timeouts
from tests.core.server.clients import CHUNKED, GET, post
from tests.core.server.test_request_lines import MIXED, request

ODD = [
    CHUNKED + b"2;name=value\r\nhi\r\n0\r\nTrailing: header\r\n\r\n",
    CHUNKED + b"zz\r\n",
    post(b"close", extra=b"Connection: close\r\n"),
    post(b"two", extra=b"Content-Length: 4\r\n"),
    post(b"folded", extra=b"X: a\r\n b\r\n"),
    request(b"post", b"/"),
    request(b"B(N", b"/"),
    request(b"BAN", b"/\xe9 a"),
    b"GET / HTTP/1.0\r\n\r\n",
    b"GET / HTTP/1.1\nHost: bare\n\n",
    b"\r\n\r\n" + GET,
]
REQUESTS = [raw for raw, *_ in MIXED] + ODD


class Wire:
    """A transport that keeps what is written. With a real socket, the kernel would decide where reads end."""

    def __init__(self):
        self.written, self.paused, self.closed = b"", False, False

    def write(self, data):
        self.written += data

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed

    def __getattr__(self, _):
        return lambda *_: 0


async def outcome(pieces):
    """The whole requests that the app got, the bytes that went back, and whether the server hung up."""
    requests = []

    async def echo(scope, receive, send):
        body, message = b"", {"more_body": True}
        while message["more_body"]:
            if (message := await receive())["type"] != "http.request":
                return
            body += message["body"]
        requests.append((scope["method"], scope["target"], scope["headers"].original, body))
        await respond(send, 200, [], body)

    async def settle():
        for _ in range(3):  # A pipelined request starts a turn after the answer before it, and runs in the next.
            await asyncio.sleep(0)

    wire, load = Wire(), Load(Capacity())
    protocol = Protocol(serve_asgi(echo), Timeouts(), load)
    protocol.connection_made(wire)
    for piece in [*pieces, b"", b"", b""]:
        while wire.paused and not wire.closed:
            await asyncio.sleep(0)
        if piece and not wire.closed:
            protocol.data_received(piece)
        await settle()
    protocol.connection_lost(None)
    await settle()
    assert load.budget.free_bytes == load.budget.total_bytes
    return requests, re.sub(rb'"requestId":"\w+"', b"", wire.written), wire.closed


@pytest.mark.parametrize("seed", range(len(REQUESTS)))
async def test_every_split_of_the_same_bytes_gives_the_same_result(seed):
    chance = random.Random(seed)
    data = chance.choice(MIXED)[0] + REQUESTS[seed] + chance.choice(REQUESTS)
    splits = [[cut] for cut in range(1, len(data))]
    splits += [range(1, len(data)), *(sorted(chance.sample(range(1, len(data)), 8)) for _ in range(30))]
    with structlog.testing.capture_logs():
        whole = await outcome([data])
        assert whole[0]
        for cuts in splits:
            pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
            assert await outcome(pieces) == whole, pieces
