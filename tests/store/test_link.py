"""One connection to a real Redis: its time limit, and that a reply never answers another command."""

import asyncio

import pytest
from redis.exceptions import ResponseError

from semel_store.backend import link as link_module
from semel_store.backend.backend import BackendError, RedisOptions
from semel_store.backend.link import Link, Unreachable
from semel_store.backend.target import parse_target

NEVER_ANSWERED = ("BLPOP", "link-test-empty", 0)


@pytest.fixture
async def link(redis):
    target = parse_target(redis.url, None, RedisOptions())
    link = Link(target.seeds[0], target.login)
    yield link
    await link.close()


async def test_replies_keep_their_order_whatever_their_size_and_a_refusal_stays_in_its_place(link):
    large = bytes(range(256)) * 8192
    commands = [("ECHO", large), ("NO-SUCH",), ("GET", "link-test-missing"), ("EXISTS", "link-test-missing")]
    echoed, refusal, missing, zero = await link.turn(link.round_trip(commands))
    assert (echoed, type(refusal), missing, zero) == (large, ResponseError, None, 0)


async def test_a_silent_turn_ends_although_an_earlier_one_set_the_alarm(link, monkeypatch):
    monkeypatch.setattr(link_module, "PIPELINE_SECONDS", 0.5)
    await link.turn(link.ask(("BLPOP", "link-test-empty", 0.05)))
    with pytest.raises(Unreachable, match="no answer in time"):
        await link.turn(link.ask(NEVER_ANSWERED))
    assert await link.turn(link.ask(("ECHO", "again"))) == [b"again"]


async def test_the_reply_to_a_cancelled_command_does_not_pass_for_the_next(link):
    await link.turn(link.ask(("PING",)))
    cancelled = asyncio.create_task(link.turn(link.ask(("BLPOP", "link-test-empty", 0.05))))
    await asyncio.sleep(0)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    with pytest.raises(BackendError, match="closed the connection"):
        await link.turn(link.ask(("ECHO", "next")))
    assert await link.turn(link.ask(("ECHO", "again"))) == [b"again"]
