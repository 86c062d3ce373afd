"""A policy's ledger against the memory that Redis really takes."""

import asyncio
from types import SimpleNamespace

import pytest
from redis import Redis

from semel_core.store.records import Abandon, Release
from semel_store.api.batches import Store
from semel_store.backend.backend import Backend
from semel_store.backend.target import RedisOptions
from semel_store.eviction.sweeping import Bookmark, Sweep, Sweeper
from tests.store.flood import Flood
from tests.support.processes import eventually, redis_server

POLICY, KEYS = "shop/payments", 6000


@pytest.fixture
async def site(tmp_path):
    with redis_server(tmp_path, "--appendfsync", "no") as redis, Redis.from_url(redis.url) as raw:
        backend = Backend(redis.url, None, RedisOptions(disposable=True))
        await backend.check()
        store = Store(backend)

        async def call(operation, size=0):
            return (await store.run([operation]))[0]

        def used():
            return raw.info("memory")["used_memory"]

        async def sweep(*args, **options):
            at = Bookmark()
            while at:
                at = (await Sweeper(backend, store.ledgers).step(POLICY, Sweep(*args, **options), at)).next

        async def counted():
            await store.records.register()
            return (await store.ledgers.read(POLICY)).totals

        client = SimpleNamespace(call=call)
        # Redis takes memory for each command and script when it is first used.
        await retried(Flood(client, POLICY), 100, keys=30)
        await answers(Flood(client, POLICY), 1, keys=60)
        await sweep("evict", until_ms=2**46)
        await sweep("forget")
        raw.flushall()
        yield SimpleNamespace(client=client, used=used, sweep=sweep, counted=counted, raw=raw)
        await backend.close()


async def answers(flood, size, keys=KEYS):
    await flood.send(keys if size < 10_000 else min(keys, 300), size)


async def running(flood, _):
    for key in range(KEYS):
        await flood.client.call(flood.claim(key))


async def ended(flood, kind, key):
    claim = flood.claim(key)
    await flood.client.call(claim)
    await flood.client.call(kind(claim.resource, claim.key, claim.caller, claim.owner))


async def unknown(flood, _):
    await asyncio.gather(*(ended(flood, Abandon, key) for key in range(KEYS)))


async def released(flood, _, keys=KEYS):
    await asyncio.gather(*(ended(flood, Release, key) for key in range(keys)))


async def retried(flood, size, keys=KEYS):
    await released(flood, size, keys)
    await answers(flood, size, keys)


async def shared(flood, size):
    await asyncio.gather(*(flood.run(number % 3, size, caller=b"%d" % number) for number in range(KEYS // 3)))


@pytest.mark.parametrize(
    ("fill", "size"), [*((answers, size) for size in (0, 150, 1000, 70_000)), (running, 0), (unknown, 0), (released, 0)]
)
async def test_the_count_is_within_a_tenth(site, fill, size):
    before = site.used()
    await fill(Flood(site.client, POLICY), size)
    assert (await site.counted()).bytes == pytest.approx(site.used() - before, rel=0.1)


@pytest.mark.parametrize("fill", [retried, shared])
async def test_keys_with_several_records_are_counted_roughly(site, fill):
    """Redis packs a small index tightly and a large one loosely, and one figure stands for both."""
    before = site.used()
    await fill(Flood(site.client, POLICY), 150)
    assert (await site.counted()).bytes == pytest.approx(site.used() - before, rel=0.15)


@pytest.mark.parametrize("user", [b"", b"jwt     12345678"])
async def test_giving_up_bodies_and_forgetting_are_counted(site, user):
    before, flood = site.used(), Flood(site.client, POLICY, user=user)
    await flood.send(2 * KEYS, 300)
    await site.sweep("evict", until_ms=2**46)
    totals = await site.counted()
    assert (totals.keys, totals.body_bytes) == (2 * KEYS, 0)
    await eventually(lambda: totals.bytes == pytest.approx(site.used() - before, rel=0.1), 5)
    assert not any(await flood.bodies(range(0, 2 * KEYS, 50)))
    await site.sweep("forget")
    assert (await site.counted())[:4] == (0, 0, 0, 0)


async def test_what_expires_is_no_longer_counted_and_leaves_nothing(site):
    lasting, brief = Flood(site.client, POLICY), Flood(site.client, POLICY, retention_ms=1500)
    await lasting.run("lasting", 100)
    expected = (await site.counted())[:4]
    await brief.send(200, 100)
    await site.sweep("evict", until_ms=2**46)
    await lasting.run("later", 100)
    await site.sweep("forget", statuses=[500])

    async def only_two_are_left():
        return (await site.counted()).keys == 2 and len(site.raw.keys(f"semel:[kb]*{POLICY}*")) == 2

    await eventually(only_two_are_left)
    assert (await site.counted()).body_bytes == expected[2]
