"""A real gateway under far more slow transfers and large bodies than it could hold. `pytest -s` prints the figures."""

import asyncio
import contextlib
import resource
import socket
from collections import Counter

import pytest

from tests.gateway.conftest import Client
from tests.gateway.parts import Listener
from tests.gateway.test_memory import BLOCK, MIB, SIDECAR_LIMIT_MIB, peak_mib, skip_body
from tests.support.processes import eventually, semel_service
from tests.support.resources import write_policy

AT_ONCE = 250
UPGRADE = b"connection: upgrade\r\nupgrade: websocket\r\n"


class SlowApp(Listener):
    """Sends more than the kernel takes for /download and /tunnel, and holds /work until `gate` is set."""

    async def converse(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                path = head.split()[1]
                if path == b"/stall":
                    await self.gate.wait()
                await skip_body(reader, head)
                if path in (b"/download", b"/tunnel"):
                    await self._send_endlessly(writer, path)
                if path == b"/work":
                    self.working += 1
                    await self.gate.wait()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")

    async def _send_endlessly(self, writer, path):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**14)
        writer.transport.set_write_buffer_limits(0)
        writer.write(b"HTTP/1.1 101 OK\r\n%b\r\n" % UPGRADE if path == b"/tunnel" else b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            writer.write(memoryview(BLOCK)[: 2**16])
            await writer.drain()
            self.pieces_sent += 1


@pytest.fixture
async def app():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with SlowApp() as app:
        app.gate, app.working, app.pieces_sent = asyncio.Event(), 0, 0
        yield app
        app.gate.set()


@pytest.fixture
def process(tmp_path, name, app, store):
    config = write_policy(tmp_path, name, {"retention": "1m"})
    with semel_service(tmp_path, "gateway", "--config", config, "--store", store.url, "--upstream", app.url) as server:
        yield server


@pytest.fixture
def send(process):
    """Sends on a new connection with small buffers, and gives its socket. Nothing is read unless a test asks."""
    with contextlib.ExitStack() as sockets:

        async def send(*parts):
            sock, loop = sockets.enter_context(socket.socket()), asyncio.get_running_loop()
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            if len(parts) == 1:  # small segments keep the gateway's kernel buffer small, but would slow an upload
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            await loop.sock_connect(sock, ("127.0.0.1", process.port))
            with contextlib.suppress(ConnectionError):
                for part in parts:
                    await loop.sock_sendall(sock, part)
            return sock

        yield send


def head(path, length=0, extra=b""):
    return b"POST %b HTTP/1.1\r\nhost: a\r\ncontent-length: %d\r\n%b\r\n" % (path, length, extra)


async def status(sending):
    return int((await asyncio.get_running_loop().sock_recv(await sending, 12))[9:])


async def assert_serves_small_requests(process):
    async def two_parts():
        yield b"o"
        await asyncio.sleep(0.05)
        yield b"k"

    async with Client(process.url) as client:
        for key, body in ("a", b"ok"), ("a", b"ok"), (None, b"ok"), ("b", two_parts()):
            assert (await client.charge(key, body, headers={"content-length": "2"})).text == "ok"
    assert peak_mib(process) < SIDECAR_LIMIT_MIB * 0.9


@pytest.mark.parametrize("request_head", [head(b"/download"), head(b"/tunnel", 0, UPGRADE)], ids=["plain", "tunnel"])
async def test_6000_slow_downloads_leave_room_for_small_requests(process, app, send, request_head):
    async def has_stalled():
        before = app.pieces_sent
        await asyncio.sleep(0.5)
        return app.pieces_sent == before

    statuses = Counter()
    for _ in range(6000 // AT_ONCE):
        statuses.update(await asyncio.gather(*(status(send(request_head)) for _ in range(AT_ONCE))))
    await eventually(has_stalled)
    print("dropped", process.log().count("slow_reader_dropped"))
    assert statuses in ({200: 6000}, {101: 6000})
    await assert_serves_small_requests(process)


async def test_forty_large_uploads_that_the_app_works_on_leave_room_for_small_requests(process, app, send):
    heads = [head(b"/work", 8 * MIB, b"idempotency-key: %d\r\n" % key) for key in range(40)]
    uploads = [asyncio.create_task(status(send(each, *[BLOCK] * 8))) for each in heads]
    await eventually(lambda: app.working + sum(upload.done() for upload in uploads) == len(uploads))
    await assert_serves_small_requests(process)
    app.gate.set()
    assert app.working >= 9  # Ten bodies would fill all 80 MiB that large work may take, without their heads.
    assert Counter(await asyncio.gather(*uploads)) == {200: app.working, 503: 40 - app.working}


async def test_unfinished_heads_of_many_headers_leave_room_for_small_requests(process, send):
    for _ in range(2000):
        await send(b"GET / HTTP/1.1\r\n" + b"ab: cd\r\n" * 1000)
    await assert_serves_small_requests(process)


async def test_uploads_that_the_app_does_not_read_leave_room_for_small_requests(process, send):
    uploads = [asyncio.create_task(send(head(b"/stall", 12 * MIB), *[BLOCK] * 12)) for _ in range(400)]
    await asyncio.wait(uploads, timeout=5)
    await assert_serves_small_requests(process)
    for upload in uploads:
        upload.cancel()
    await asyncio.wait(uploads)
