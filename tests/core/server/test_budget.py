import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semel_core.api.problems import Problem
from semel_core.server import BodyBudget, ClientGone
from semel_core.server import budget as budget_module
from tests.core.server.clients import BODY_LIMIT, CHUNKED, post
from tests.support.processes import eventually


def reading(budget, *parts, announced=True, limit=100):
    """A read of a body that arrives in these parts, where None is the client leaving."""
    remaining = list(parts)

    async def receive():
        await asyncio.sleep(0)
        part = remaining.pop(0)
        if part is None:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": part, "more_body": bool(remaining)}

    length = sum(len(part) for part in parts if part)
    cycle = SimpleNamespace(request_length=length if announced else None, more_body=True, receive=receive)
    return budget.read(cycle, limit)


async def read(*arguments, **options):
    async with reading(*arguments, **options) as body:
        return body


async def test_the_limit_is_exact_and_an_announced_excess_is_refused_unread(service):
    await service.start()
    assert len((await service.ask(post(bytes(BODY_LIMIT)))).body) == BODY_LIMIT
    for request in (post(length=BODY_LIMIT + 1), CHUNKED + b"%x\r\n" % (BODY_LIMIT + 1) + bytes(BODY_LIMIT + 1)):
        assert (await service.ask(request)).problem == (413, "request-too-large")
    assert service.budget.free_bytes == BODY_LIMIT


async def test_clients_that_only_announce_large_bodies_starve_nobody(service):
    await service.start()
    for _ in range(20):
        client = await service.connect(post(length=BODY_LIMIT, extra=b"Expect: 100-continue\r\n"))
        await client.head()
    assert (await service.ask(post(bytes(BODY_LIMIT)))).status == 200


async def test_a_client_that_leaves_frees_its_share_quietly(service):
    await service.start()
    client = await service.connect(post(b"half", length=8))
    await eventually(lambda: service.budget.free_bytes == BODY_LIMIT - 4)
    client.writer.close()
    await eventually(lambda: service.budget.free_bytes == BODY_LIMIT)
    assert not service.logs


@given(st.lists(st.tuples(st.lists(st.binary(max_size=20), min_size=1, max_size=5), st.booleans()), max_size=20))
def test_any_mix_of_bodies_finishes_within_the_budget(bodies):
    budget = BodyBudget(100)
    holding = 0

    async def handle(parts, announced):
        nonlocal holding
        async with reading(budget, *parts, announced=announced) as body:
            holding += len(body)
            await asyncio.sleep(0)
            assert 0 <= budget.free_bytes <= 100 - holding
            holding -= len(body)
        assert body == b"".join(parts)

    async def handle_all():
        await asyncio.gather(*(handle(*body) for body in bodies))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(handle_all())
    assert budget.free_bytes == 100


async def test_a_body_without_room_is_refused_after_a_wait_while_smaller_ones_pass(monkeypatch):
    monkeypatch.setattr(budget_module, "ROOM_WAIT_SECONDS", 0.05)
    budget = BodyBudget(100)
    async with reading(budget, bytes(80)):
        large = asyncio.create_task(read(budget, bytes(21)))
        assert await read(budget, bytes(20), announced=False) == bytes(20)
        with pytest.raises(Problem) as refusal:
            await large
    assert (refusal.value.status, refusal.value.code, refusal.value.retry_after) == (503, "overloaded", 1)
    assert budget.free_bytes == 100


async def test_a_body_that_could_never_fit_is_too_large():
    with pytest.raises(Problem, match="limit of 10 bytes"):
        await read(BodyBudget(10), bytes(11))


async def test_a_body_that_trickles_cannot_hold_memory_for_ever(monkeypatch):
    monkeypatch.setattr(budget_module, "GRACE_SECONDS", -1)
    budget = BodyBudget(100)
    with pytest.raises(Problem, match="too slowly"):
        await read(budget, b"a", b"b")
    assert budget.free_bytes == 100


async def test_a_share_is_freed_however_the_read_ends():
    budget = BodyBudget(100)
    with pytest.raises(ClientGone):
        await read(budget, b"a", None)
    task = asyncio.create_task(read(budget, *[b"a"] * 50))
    while budget.free_bytes == 100:
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert budget.free_bytes == 100
