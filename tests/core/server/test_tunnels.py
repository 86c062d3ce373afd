"""An Upgrade through the server, the pool and the splice between them."""

import asyncio

import pytest
import trustme

from semel_core.http import splice
from tests.core.http.peers import FLOOD_BYTES, MEBIBYTE, Peers, after, settled
from tests.core.http.test_connections import tls_options
from tests.support.processes import eventually

OFFER = b"GET /chat HTTP/1.1\r\nHost: test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"
ACCEPT = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"


@pytest.fixture(params=["plain", "tls"])
async def tunnel(request, service):
    """Opens a tunnel, and gives its two far ends. Each has sent a greeting right behind its head."""
    peers = Peers()

    async def script(wire):
        await wire.head()
        wire.write(ACCEPT + b"from app")
        await asyncio.Event().wait()

    async def proxy(scope, receive, send):
        with await pool.request(
            b"GET", scope["target"], scope["headers"].original, deadline=after(deadline)
        ) as response:
            upstream = response.detach()
        await splice(scope["cycle"].upgrade(response.headers.original), upstream, scope["cycle"].share)
        service.scopes.append(scope)

    async def open_tunnel(seconds=30, **timeouts):
        nonlocal deadline
        deadline = seconds
        await service.start(proxy, **timeouts)
        client = await service.connect(OFFER + b"from client")
        assert await client.head() == ACCEPT
        assert await client.reader.readexactly(8) == b"from app"
        assert await server.wires[0].reader.readexactly(11) == b"from client"
        return client, server.wires[0]

    deadline = None
    server, pool = await peers.start(script, **(tls_options(trustme.CA()) if request.param == "tls" else {}))
    yield open_tunnel
    await peers.close()


@pytest.mark.parametrize("direction", [1, -1], ids=["up", "down"])
async def test_a_tunnel_carries_any_amount_at_the_pace_of_its_reader(tunnel, direction):
    source, sink = (await tunnel())[::direction]
    sent = 0

    async def flood():
        nonlocal sent
        while sent < FLOOD_BYTES:
            source.write(bytes([sent // MEBIBYTE]) * MEBIBYTE)
            sent += MEBIBYTE
            await source.writer.drain()
        source.writer.close()

    flooding = asyncio.create_task(flood())
    assert await settled(lambda: sent) < FLOOD_BYTES / 2
    for number in range(FLOOD_BYTES // MEBIBYTE):
        assert await sink.reader.readexactly(MEBIBYTE) == bytes([number]) * MEBIBYTE
    assert await sink.reader.read() == b""
    await flooding


@pytest.mark.parametrize("tunnel", ["plain"], indirect=True)
async def test_one_direction_can_end_before_the_other(service, tunnel):
    client, app = await tunnel()
    client.writer.write_eof()
    assert await app.reader.read() == b""
    app.write(b"last words")
    app.writer.close()
    assert await client.rest() == b"last words"
    await eventually(lambda: service.scopes)


async def test_a_reset_at_one_end_closes_the_other(service, tunnel):
    client, app = await tunnel()
    app.reset()
    assert await client.rest() == b""
    client.writer.close()
    await eventually(lambda: service.scopes)


@pytest.mark.parametrize("tunnel", ["plain"], indirect=True)
async def test_a_tunnel_outlives_the_timeouts_but_not_a_stop(service, tunnel):
    client, app = await tunnel(seconds=0.5, idle=0.2, head=0.2, stall=0.2, stop_streams=0.05)
    await asyncio.sleep(0.6)
    client.write(b"still here")
    assert await app.reader.readexactly(10) == b"still here"
    service.stop.set()
    await service.task
    assert await app.reader.read() == b""
