"""A server that closes connections which the pool means to use."""

import asyncio
import os
import socket

import pytest
import trustme

from semel_core.http import OutcomeUnknown, reuse
from semel_core.http.connection import Outgoing
from semel_core.http.reuse import ReusePause
from tests.core.http.peers import OK, after, answering, fetch, parts
from tests.core.http.test_connections import tls_options
from tests.support.processes import eventually


def close_unnoticed(wire, how):
    """Ends the server's side without a turn of the loop, so that only the kernel knows."""
    descriptor = wire.writer.get_extra_info("socket").fileno()
    with socket.socket(fileno=os.dup(descriptor)) as own:
        if how == "408":
            own.send(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
        own.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("how", "tls"), [("close", False), ("408", False), ("close", True)])
async def test_a_close_before_the_first_byte_sends_the_request_on_a_new_connection(peers, how, tls, streamed):
    server, pool = await peers.start(answering(), **tls_options(trustme.CA()) if tls else {})
    await fetch(pool)
    close_unnoticed(server.wires[0], how)
    assert await fetch(pool, b"POST", parts(b"pay") if streamed else b"pay") == (200, b"ok")
    assert [body for _, body in server.requests] == [b"", b"pay"]
    assert len(server.wires) == 2


def dropping_the_second_request(how):
    async def script(wire):
        while True:
            await wire.request()
            if len(wire.server.requests) == 2:
                return wire.reset() if how == "reset" else None
            wire.write(OK)

    return script


@pytest.mark.parametrize("how", ["close", "reset"])
async def test_a_drop_under_a_request_is_not_resent_and_pauses_reuse(peers, how):
    server, pool = await peers.start(dropping_the_second_request(how))
    await fetch(pool)
    with pytest.raises(OutcomeUnknown):
        await fetch(pool, b"POST", b"pay")
    assert [await fetch(pool) for _ in range(3)] == [(200, b"ok")] * 3
    assert (len(server.requests), len(server.wires)) == (5, 4)
    await eventually(lambda: not server.open)


async def test_a_connection_that_is_not_kept_still_delivers_a_request_that_was_answered_early(peers):
    size, received = 512 * 1024, []
    answered = asyncio.Event()

    async def script(wire):
        if len(wire.server.wires) == 1:
            await answering()(wire)  # until the pool hangs up
        await wire.head()
        wire.write(OK)
        await answered.wait()
        received.append(len(await wire.reader.read()))

    server, pool = await peers.start(script)
    await fetch(pool)
    close_unnoticed(server.wires[0], "close")
    assert await fetch(pool, b"POST", bytes(size)) == (200, b"ok")
    answered.set()
    await eventually(lambda: not server.open)
    assert received == [size]


async def test_reuse_comes_back_after_the_pause(peers, monkeypatch):
    monkeypatch.setattr(reuse, "FIRST_PAUSE_SECONDS", 0.05)
    server, pool = await peers.start(dropping_the_second_request("close"))
    await fetch(pool)
    with pytest.raises(OutcomeUnknown):
        await fetch(pool)

    async def reuses():
        await fetch(pool)
        before = len(server.wires)
        await fetch(pool)
        return len(server.wires) == before

    await eventually(reuses)


async def half_close(pool):
    head = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
    response = pool.send_now(Outgoing(head, False, False, after(30), after(30), None, None))
    response.half_close()
    await response.read(0)


@pytest.mark.parametrize("cause", ["timeout", "half close", "cut answer", "idle close"])
async def test_other_ends_of_a_connection_do_not_pause_reuse(peers, cause):
    server, pool = await peers.start(answering(OK, *{"cut answer": [OK[:-1]], "idle close": []}.get(cause, [b""])))
    await fetch(pool)
    if cause == "idle close":
        server.wires[0].writer.write_eof()
    else:
        seconds = 0.05 if cause == "timeout" else 30
        request = asyncio.create_task(half_close(pool) if cause == "half close" else fetch(pool, seconds=seconds))
        await eventually(lambda: len(server.requests) == 2)
        if cause == "cut answer":
            server.wires[0].writer.close()
        with pytest.raises(OutcomeUnknown):
            await request
    await eventually(lambda: not server.open)
    await fetch(pool)
    await fetch(pool)
    assert len(server.wires) == 2


def test_the_pause_doubles_with_each_relapse_and_is_forgotten_after_a_quiet_hour():
    pause, now, lengths = ReusePause(), 0, []
    for quiet in [0, *[10] * 7, 3600]:
        now += quiet
        pause.record_drop(now)
        pause.record_drop(now + 1)
        lengths.append(pause.until - now)
        now = pause.until
    assert lengths == [60, 120, 240, 480, 960, 1920, 3600, 3600, 60]
