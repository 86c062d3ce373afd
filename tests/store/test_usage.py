"""`GET /v1/usage`, against what Redis's own count of its memory says."""

import asyncio
import os

import httpx
import pytest

from semel_core.store import records
from semel_core.store.queues import Fate
from semel_store.backend.backend import Backend
from semel_store.usage import policies
from tests.store.keys import Keys
from tests.store.queue import Queue, row, undelivered
from tests.support.processes import eventually


@pytest.fixture
def topology(deployment):
    return deployment[0]


@pytest.fixture
def usage(deployment):
    return lambda: httpx.get(f"{deployment[1].url}/v1/usage", trust_env=False, timeout=30).raise_for_status().json()


def on_primaries(topology, *command):
    return [topology.ask(node, *command) for node in topology.primaries()]


def weight(topology, pattern):
    """With every element counted."""
    return sum(
        topology.ask(node, "MEMORY USAGE", key, "SAMPLES", 0)
        for node in topology.primaries()
        for key in topology.ask(node, "KEYS", pattern)
    )


def entries(report, kind, name):
    return [entry for shard in report["shards"] for entry in shard[kind] if entry["name"] == name]


async def fill(keys, count, size):
    addresses = await asyncio.gather(*(keys.take(f"key-{n}") for n in range(count)))
    await asyncio.gather(*(keys.call(records.Complete(*each, 200, os.urandom(size)), size) for each in addresses))


async def test_each_resource_is_weighed_on_its_shard(topology, keys, usage):
    await fill(keys, 300, 2000)
    queue = Queue(keys.client, keys.policy)
    await queue.publish(*(row(n, bytes(9000)) for n in range(50)))
    await queue.settle_and_lease(
        undelivered=[undelivered(one, Fate.DEAD_LETTER) for one in (await queue.settle_and_lease(50)).leases]
    )
    await queue.publish(*(row(n, bytes(900)) for n in range(50, 1000)))
    await eventually(lambda: entries(usage(), "sinks", queue.sink))

    report = usage()
    found = entries(report, "policies", keys.policy)
    assert len(found) == len(report["shards"]) == len(topology.primaries())
    assert (sum(each["keys"] for each in found), {each["marginBytes"] for each in found}) == (300, {0})
    assert sum(each["bytes"] for each in found) == pytest.approx(weight(topology, f"*key:{{{keys.policy}:*"), rel=0.05)
    [sink] = entries(report, "sinks", queue.sink)
    assert (sink["backlogMessages"], sink["deadLetters"]) == (950, 50)
    assert sink["bytes"] == pytest.approx(weight(topology, f"*sink:{{{queue.sink}}}*"), rel=0.2)
    assert sink["deadLetterBytes"] == pytest.approx(50 * 10_000, rel=0.3)
    assert sink["catalogBytes"] == pytest.approx(weight(topology, f"*{{{queue.sink}}}:ids*"), rel=0.1)


async def test_a_few_huge_messages_among_many_small_ones_count(topology, keys, usage):
    queue = Queue(keys.client, keys.policy)
    await queue.publish(*range(5000), *(row(f"huge-{n}", bytes(2**20)) for n in range(4)))
    [sink] = await eventually(lambda: entries(usage(), "sinks", queue.sink))
    assert sink["bytes"] == pytest.approx(weight(topology, f"*{{{queue.sink}}}*"), rel=0.4)


async def test_a_full_redis_is_searched_and_measured_and_foreign_keys_are_only_counted(topology, keys, usage):
    queue = Queue(keys.client, keys.policy)
    await queue.publish("unlisted")
    await eventually(lambda: entries(usage(), "sinks", queue.sink))
    for node in topology.primaries():
        if topology.ask(node, "KEYS", "*{all}"):
            topology.ask(node, "DEL", "semel:directory:{all}")
            topology.ask(node, "SET", "another-program:{all}", "x" * 2**22)
    on_primaries(topology, "CONFIG", "SET", "maxmemory", 2**19)
    try:
        report = await eventually(lambda: (found := usage())["complete"] and found)
    finally:
        on_primaries(topology, "CONFIG", "SET", "maxmemory", 0)
        await eventually(lambda: admits(keys))
    assert entries(report, "sinks", queue.sink)
    assert all(s["maxBytes"] == 2**19 and s["refusesMessages"] and s["refusesKeys"] for s in report["shards"])
    [shard] = [shard for shard in report["shards"] if shard["otherKeys"]]
    assert shard["otherKeys"] == 1
    assert shard["otherBytes"] > 2**21


async def admits(keys):
    return (await keys.call(keys.claim(os.urandom(8).hex()))).outcome is records.Outcome.CLAIMED


async def test_a_sample_is_scaled_and_given_a_margin(client, redis, name, monkeypatch):
    await fill(Keys(client, f"default/{name}"), 2000, 100)
    backend = Backend(redis.url, None)
    [shard] = backend.shards()
    total = await shard.command("DBSIZE")
    whole = await policies.sample_policies(shard, total, used_bytes=2**40, explained_bytes=2**40)
    monkeypatch.setattr(policies, "SAMPLE_SECONDS", 0)
    monkeypatch.setattr(policies, "KEYS_PER_SCRIPT", total // 4)
    part = await policies.sample_policies(shard, total, used_bytes=2**40, explained_bytes=2**40)
    doubted = await policies.sample_policies(shard, total, used_bytes=2**40, explained_bytes=0)
    await backend.close()
    [exact], [estimate] = ([p for p in sample.policies if p.name == f"default/{name}"] for sample in (whole, part))
    assert (exact.keys, exact.margin_bytes) == (2000, 0)
    assert part.keys < total / 2 < doubted.keys
    assert abs(estimate.bytes - exact.bytes) <= 3 * estimate.margin_bytes < exact.bytes / 3
