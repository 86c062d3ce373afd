"""Key records of format 1, written here as the first release wrote them."""

import asyncio
import os
import struct
import time

import pytest

from semel_core.store.client import StoreUnavailable
from semel_core.store.records import Complete, Outcome, Verdict
from semel_store.record_keys import record_key
from tests.store.queue import DAY_MS, digest
from tests.store.test_records import BY_USER, Owner

RUNNING, DONE = 1, 3
TODAY = {"steady": b"steady!!"}


@pytest.fixture
def owner(client, name):
    return lambda **given: Owner(client, f"default/{name}", **given)


@pytest.fixture
def key(name):
    return record_key(f"default/{name}", digest("key"))


def old_record(owner, state=DONE, status=201, tail=b"answer", ends_in=0, version=1):
    claim, now = owner.operation, int(time.time() * 1000)
    times = b"".join(number.to_bytes(6) for number in (now, now + ends_in, DAY_MS))
    header = struct.pack(">BBH", version, state, status) + claim.owner + claim.request + claim.identified_by + times
    return {b"c" + claim.caller: header + tail, b"r" + claim.request: claim.caller}


async def test_a_record_replays_and_otherwise_refuses(owner, raw, key):
    raw.hset(key, mapping=old_record(owner()))
    assert await owner(**TODAY).verdict() == Verdict(Outcome.REPLAY, 201, b"answer")
    assert await owner(caller="new cookie", **TODAY).claim() is Outcome.CALLER_CHANGED
    assert await owner(caller="new cookie", request="new form", **TODAY).claim() is Outcome.KEY_REUSED
    assert DAY_MS - 60_000 < raw.pttl(key) <= DAY_MS
    await owner(caller="bob", request="refund").run()  # through a gateway of that release, by its rule
    assert await owner(caller="new cookie", request="new form", **TODAY).claim() is Outcome.KEY_REUSED


async def test_a_running_claim_is_completed_and_a_tombstone_holds(owner, raw, key):
    running, released = owner(), owner(caller="bob", request="refund")
    raw.hset(key, mapping=old_record(running, RUNNING, 0, b"note", DAY_MS))
    raw.hset(key, b"t" + released.operation.owner, int(time.time() * 1000) + 60_000)
    assert await running.then(Complete, 201, b"late")
    assert (await owner().verdict()).response == b"late"
    assert await released.claim() is Outcome.RELEASED


async def test_a_key_of_many_callers_is_migrated_whole_while_they_all_ask(owner, raw, key):
    answers = {number: os.urandom(8) for number in range(600)}
    for number, answer in answers.items():
        raw.hset(key, mapping=old_record(owner(caller=number, identified_by=BY_USER), tail=answer))
    verdicts = await asyncio.gather(*(owner(caller=n, identified_by=BY_USER, **TODAY).verdict() for n in answers))
    assert [verdict.response for verdict in verdicts] == list(answers.values())
    await owner(caller="new", identified_by=BY_USER, **TODAY).run()


async def test_a_once_record_stands_in_no_gateways_way(owner, raw, key):
    raw.hset(key, mapping=old_record(owner(caller="once", request="job"), tail=b"J1"))
    await owner(**TODAY).run()


async def test_a_field_that_cannot_be_read_is_never_a_miss(owner, raw, key):
    raw.hset(key, mapping=old_record(owner(), version=9))
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match="format 9"):
            await owner().verdict()
