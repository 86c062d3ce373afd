"""A gateway with a small memory budget: what it does when that is spent, and that all of it comes back."""

import asyncio
import contextlib
import random

import pytest

from semel_core.server import BodyBudget
from semel_gateway import main
from tests.gateway.parts import http_response, replayed
from tests.support.processes import eventually

MIB = 2**20


@pytest.fixture
def budget(monkeypatch):
    budget = BodyBudget(4 * MIB, MIB)
    monkeypatch.setattr(main, "BodyBudget", lambda *_: budget)
    return budget


@pytest.mark.parametrize("size", [0, 5000, 70_000, 500_000, 3 * MIB])
async def test_every_kind_of_request_gives_all_of_its_memory_back(gateway, app, budget, size):
    body = random.Random(1).randbytes(size // 2) * 2
    client, app.answer = await gateway({"maxResponseBytes": 600_000}), http_response(201, body)
    for key in None, "k":
        assert (await client.charge(key, body[:MIB])).content == body
    assert replayed(await client.charge("k", body[:MIB])) == (size < MIB)
    for unfinished in b"GET / HT", b"GET / HTTP/1.1\r\n\r\n" * 9, b"PUT / HTTP/1.1\r\ncontent-length: 9\r\n\r\nab":
        async with client.raw(unfinished):
            await asyncio.sleep(0.02)
    await client.aclose()
    await eventually(lambda: budget.free_bytes == budget.total_bytes)


async def test_a_response_that_finds_no_room_reaches_its_caller_and_never_runs_again(gateway, app, budget):
    body = bytes(2 * MIB)
    client, app.answer = await gateway({"maxResponseBytes": "2Mi", "upstreamTimeout": "3s"}), http_response(201, body)
    assert (await client.charge()).content == body
    assert ((await client.charge()).status_code, len(app.requests)) == (410, 1)


async def test_the_newest_stalled_download_makes_way_when_the_reserve_is_nearly_spent(gateway, app, budget):
    body = bytes(32 * MIB)
    client, app.answer = await gateway(), http_response(200, body)
    request = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"
    async with contextlib.AsyncExitStack() as stack:
        readers = []
        for _ in range(2):
            reader, _ = await stack.enter_async_context(client.raw(request))
            await reader.readuntil(b"\r\n\r\n")
            readers.append(reader)
        await asyncio.sleep(0.5)
        budget.reserved_bytes = 8 * budget.free_bytes  # so the next transfer finds less than an eighth of it free
        reader, _ = await stack.enter_async_context(client.raw(request))
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        with pytest.raises(ConnectionResetError):
            await readers[1].readexactly(len(body))
