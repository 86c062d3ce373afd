"""The peak resident memory of a real gateway process. `pytest -s` prints the figures."""

import asyncio
import contextlib
import random
import re
import socket
from collections import Counter
from pathlib import Path

import pytest

from tests.gateway.conftest import Client
from tests.gateway.parts import Listener, replayed
from tests.support.processes import semel_service
from tests.support.resources import write_policy
from tests.support.usage import peak_resident_mib

MIB = 2**20
SIDECAR_LIMIT_MIB = 256
BLOCK = random.Random(1).randbytes(MIB)  # it does not compress

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")


async def write_body(writer, mebibytes):
    for _ in range(mebibytes):
        writer.write(BLOCK)
        await writer.drain()


async def skip_body(reader, head):
    length = left = int(re.search(rb"content-length: (\d+)", head.lower())[1])
    while left:
        left -= len(await reader.readexactly(min(left, 2**16)))
    return length


class BulkApp(Listener):
    """Answers /N with N MiB, and keeps only the sizes of the bodies that it gets."""

    async def converse(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                self.received.append(await skip_body(reader, head))
                mebibytes = int(head.split()[1][1:])
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % (mebibytes * MIB))
                await write_body(writer, mebibytes)


@pytest.fixture
async def app():
    async with BulkApp() as app:
        app.received = []
        yield app


@pytest.fixture
def process(tmp_path, name, app, store):
    config = write_policy(tmp_path, name, {"retention": "1m"})
    with semel_service(tmp_path, "gateway", "--config", config, "--store", store.url, "--upstream", app.url) as server:
        yield server


def peak_mib(process):
    peak = peak_resident_mib(process)
    print(f"peak {peak:.0f} MiB")
    return peak


@contextlib.asynccontextmanager
async def post(process, *, key=None, up=0, down=0, narrow=False):
    """Gives the reader and the response's head. A narrow connection keeps the kernel from taking a whole body."""
    sock = socket.socket()
    if narrow:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    sock.connect(("127.0.0.1", process.port))
    reader, writer = await asyncio.open_connection(sock=sock)
    with contextlib.closing(writer):
        key_line = "" if key is None else f"idempotency-key: {key}\r\n"
        writer.write(f"POST /{down} HTTP/1.1\r\nhost: a\r\n{key_line}content-length: {up * MIB}\r\n\r\n".encode())
        await write_body(writer, up)
        yield reader, await reader.readuntil(b"\r\n\r\n")


async def test_a_gibibyte_streams_each_way_and_to_a_slow_reader(process, app):
    before = peak_mib(process)
    async with post(process, down=1024, narrow=True), post(process, up=1024, down=1024) as (reader, head):
        assert await skip_body(reader, head) == 1024 * MIB
    assert app.received == [0, 1024 * MIB]
    assert peak_mib(process) - before < 20


async def test_200_large_protected_bodies_run_or_are_told_to_retry(process, app):
    async def upload(key):
        async with post(process, key=key, up=10) as (reader, head):
            if head.startswith(b"HTTP/1.1 200"):
                return "ran"
            assert head.startswith(b"HTTP/1.1 503")
            assert b"retry-after" in head.lower()
            assert b"overloaded" in await reader.readuntil(b"}")
            return "refused"

    outcomes = Counter(await asyncio.gather(*map(upload, range(200))))
    print(outcomes)
    assert outcomes["ran"]
    assert app.received == [10 * MIB] * outcomes["ran"]
    assert peak_mib(process) < SIDECAR_LIMIT_MIB * 0.75


async def stall(stack, process, keys):
    readers = [stack.enter_async_context(post(process, key=key, down=1, narrow=True)) for key in keys]
    return Counter(int(head.split()[1]) for _, head in await asyncio.gather(*readers))


async def test_responses_to_stalled_readers_are_all_stored(process, app):
    keys = [str(key) for key in range(160)]  # more than the budget holds
    async with contextlib.AsyncExitStack() as stack:
        assert await stall(stack, process, keys) == {200: len(keys)}
        assert peak_mib(process) < SIDECAR_LIMIT_MIB * 0.75
    async with Client(process.url) as client:
        for key in keys:
            response = await client.charge_until(200, key, b"", path="/1", headers={"host": "a"})
            assert replayed(response)
            assert response.content == BLOCK
    assert len(app.received) == len(keys)


async def test_300_replays_to_stalled_readers_are_sent_or_told_to_retry(process, app):
    async with contextlib.AsyncExitStack() as stack:
        assert await stall(stack, process, ["k"]) == {200: 1}
        assert set(await stall(stack, process, ["k"] * 300)) == {200, 503}
        assert peak_mib(process) < SIDECAR_LIMIT_MIB * 0.75
    assert len(app.received) == 1


async def test_the_costliest_json_is_parsed_one_body_at_a_time(process):
    nest = b"[" * 100 + b"]" * 100
    body = b"[%b]" % b",".join([nest] * (MIB // (len(nest) + 1)))
    async with Client(process.url) as client:
        calls = [client.charge(key, body, path="/0", headers={"content-type": "application/json"}) for key in "abcdef"]
        assert {response.status_code for response in await asyncio.gather(*calls)} == {200}
    assert peak_mib(process) < SIDECAR_LIMIT_MIB * 0.75
