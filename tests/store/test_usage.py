"""`GET /v1/usage`, against what Redis's own count of its memory says."""

import asyncio
import json
import os
from contextlib import closing

import httpx
import pytest
from redis import Redis
from redis.exceptions import NoPermissionError

from semel_core.store import records
from semel_core.store.client import StoreClient
from semel_core.store.queues import Fate
from tests.store.keys import Keys
from tests.store.queue import Queue, row, undelivered
from tests.support.processes import eventually, redis_server, semel_service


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
    [whole] = [policy for policy in report["policies"] if policy["name"] == keys.policy]
    assert sum(each["keys"] for each in found) == whole["keys"] == 300
    assert sum(each["bytes"] for each in found) == whole["bytes"] > whole["bodyBytes"] > 300 * 2000
    assert (whole["shareBytes"], whole["bodiesFrom"], whole["shortOfRoom"]) == (None, None, False)
    assert sum(each["bytes"] for each in found) == pytest.approx(weight(topology, f"*key:{{{keys.policy}:*"), rel=0.05)
    [sink] = entries(report, "sinks", queue.sink)
    assert (sink["backlogMessages"], sink["deadLetters"]) == (950, 50)
    assert sink["bytes"] == pytest.approx(weight(topology, f"*sink:{{{queue.sink}}}*"), rel=0.2)
    assert sink["backlogBytes"] + sink["deadLetterBytes"] + sink["catalogBytes"] == sink["bytes"]
    assert sink["deadLetterBytes"] == pytest.approx(50 * 10_000, rel=0.3)
    assert (sink["shareBytes"], sink["shortOfRoom"]) == (None, False)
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
        report = await eventually(lambda: (found := usage())["complete"] and is_full(found) and found)
    finally:
        on_primaries(topology, "CONFIG", "SET", "maxmemory", 0)
        await eventually(lambda: admits(keys))
    [sink] = entries(report, "sinks", queue.sink)
    assert sink["shortOfRoom"]
    assert sink["shareBytes"] <= sink["bytes"] + sink["reservedBytes"]
    assert all(shard["refusesMessages"] and shard["refusesKeys"] for shard in report["shards"])
    assert max(shard["otherBytes"] for shard in report["shards"]) > 2**21


def is_full(report):
    return all(shard["maxBytes"] == 2**19 for shard in report["shards"])


async def admits(keys):
    return (await keys.call(keys.claim(os.urandom(8).hex()))).outcome is records.Outcome.CLAIMED


async def test_it_needs_no_memory_command(tmp_path):
    with (
        redis_server(tmp_path, "--user", "default", "on", "nopass", "~*", "+@all", "-memory") as redis,
        semel_service(tmp_path, "store", "--redis", redis.url) as store,
        closing(StoreClient(store.url, lambda: None)) as client,
    ):
        await fill(Keys(client, "shop/payments"), 10, 100)
        await Queue(client, "shop/orders").publish(1, 2)
        report = await client.get("/v1/usage", json.loads)
        with Redis.from_url(redis.url) as raw:
            assert raw.acl_log() == []
            with pytest.raises(NoPermissionError):
                raw.memory_usage("any")
    assert report["policies"][0]["keys"] == 10
    assert report["shards"][0]["sinks"][0]["backlogMessages"] == 2
