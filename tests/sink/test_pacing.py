import asyncio
from types import SimpleNamespace

import pytest

from semel_sink.delivery import pacing
from semel_sink.delivery.pacing import (
    AVERAGED_PUBLISHES,
    GROUP_CALLS,
    LULL_SECONDS,
    MAX_GATHER_SECONDS,
    MAX_PROMPT_CALLS,
    Publishes,
    SmallCalls,
    Turns,
    gather_seconds,
)

HOUR = 3600


@pytest.fixture
def clock(monkeypatch):
    """Only `pacing` sees it, and it moves only when a test moves it."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    return clock


class Callers:
    """Every prompt place is taken, so each further caller waits."""

    def __init__(self):
        self.publishes = SimpleNamespace(queue_length=0)
        self.calls = SmallCalls(self.publishes)
        self.entered = []

    async def wait(self, count):
        tasks = [asyncio.create_task(self._call(number)) for number in range(count)]
        await asyncio.sleep(0)
        return tasks

    async def leave(self, count):
        for _ in range(count):
            self.calls.leave()
        await asyncio.sleep(0)

    async def _call(self, number):
        try:
            assert await self.calls.enter()
        except asyncio.CancelledError:
            self.calls.leave()
            raise
        self.entered.append(number)


@pytest.fixture
async def callers(monkeypatch):
    for name in ("GATHER_SECONDS_EACH", "MAX_GATHER_SECONDS", "MAX_CALL_WAIT_SECONDS"):
        monkeypatch.setattr(pacing, name, HOUR)
    callers = Callers()
    assert not any([await callers.calls.enter() for _ in range(MAX_PROMPT_CALLS)])
    return callers


async def test_turns_are_served_in_order_a_few_at_a_time():
    turns = Turns(3)
    waiting = [turns.turn() for _ in range(7)]
    waiting[3].cancel()
    await asyncio.sleep(0)
    assert [turn.done() for turn in waiting] == [True] * 4 + [False] * 3
    await waiting[-1]
    assert all(turn.done() for turn in waiting)


async def test_a_long_turn_of_the_loop_is_made_up_for(clock):
    turns = Turns(1, more_per_second=8)
    waiting = [turns.turn() for _ in range(10)]
    await asyncio.sleep(0)
    assert sum(turn.done() for turn in waiting) == 1
    clock.now += 0.5
    await asyncio.sleep(0)
    assert sum(turn.done() for turn in waiting) == 6


def test_the_queue_of_publishes_outlasts_a_batch_but_not_a_lull(clock):
    publishes = Publishes()
    assert publishes.queue_length == 0
    for _ in range(AVERAGED_PUBLISHES):
        for step in (publishes.begin, publishes.end):
            for _ in range(64):
                step()
    assert publishes.queue_length == pytest.approx(32, rel=0.15)
    clock.now += 2 * LULL_SECONDS
    assert publishes.queue_length == 0
    for _ in range(10 * AVERAGED_PUBLISHES):
        publishes.begin()
        publishes.end()
    assert publishes.queue_length == pytest.approx(1, rel=0.01)


def test_sinks_wait_long_only_when_many_of_them_meet_many_publishes():
    assert gather_seconds(5000, 0) == 0
    assert gather_seconds(500, 1) < 0.05
    assert gather_seconds(10, 64) < 0.05
    assert gather_seconds(500, 64) == gather_seconds(5000, 2000) == MAX_GATHER_SECONDS


async def test_small_calls_go_on_in_groups_with_no_more_than_two_under_way(callers):
    tasks = await callers.wait(2 * GROUP_CALLS + 1)
    await callers.leave(MAX_PROMPT_CALLS)
    assert callers.entered == list(range(GROUP_CALLS))
    await callers.leave(GROUP_CALLS)
    assert callers.entered == list(range(2 * GROUP_CALLS))
    await callers.leave(1)
    await asyncio.gather(*tasks)
    await callers.leave(GROUP_CALLS)
    assert not await callers.calls.enter()


async def test_small_calls_wait_while_publishes_queue_and_go_on_by_themselves_afterwards(callers):
    callers.publishes.queue_length = 64
    tasks = await callers.wait(3)
    await callers.leave(MAX_PROMPT_CALLS)
    await asyncio.sleep(2 * LULL_SECONDS)
    assert callers.entered == []
    callers.publishes.queue_length = 0
    await asyncio.gather(*tasks)
    assert callers.entered == [0, 1, 2]


async def test_small_calls_go_on_even_if_publishes_never_stop(callers, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_GATHER_SECONDS", 2 * LULL_SECONDS)
    callers.publishes.queue_length = 64
    tasks = await callers.wait(3)
    await callers.leave(MAX_PROMPT_CALLS)
    await asyncio.gather(*tasks)
    assert callers.entered == [0, 1, 2]


async def test_overdue_calls_all_go_on_and_do_not_wait_again_to_send(callers, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_CALL_WAIT_SECONDS", 0)
    await callers.wait(3 * GROUP_CALLS)
    await callers.leave(1)
    assert callers.entered == list(range(3 * GROUP_CALLS))
    senders = [asyncio.create_task(callers.calls.turn_to_send()) for _ in callers.entered]
    await asyncio.sleep(0)
    assert all(sender.done() for sender in senders)


async def test_the_sinks_of_a_group_begin_to_send_one_at_a_time(callers, clock):
    first, *others = [asyncio.create_task(callers.calls.turn_to_send()) for _ in range(GROUP_CALLS)]
    await first
    assert not others[-1].done()
    await asyncio.gather(*others)


async def test_a_cancelled_caller_keeps_no_place(callers):
    cancelled, other = await callers.wait(2)
    cancelled.cancel()
    await other
    await callers.leave(MAX_PROMPT_CALLS + 1)
    assert not any([await callers.calls.enter() for _ in range(MAX_PROMPT_CALLS)])
