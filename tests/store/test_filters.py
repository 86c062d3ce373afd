"""Bloom filters save lookups in Redis, and never change whether a message is admitted."""

import asyncio
import itertools

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from semel_core.store.queues import Admission
from semel_store.api.batches import Store
from semel_store.backend.backend import Backend
from semel_store.catalog import catalogs as catalog
from semel_store.catalog.bloom_filters import Filters
from semel_store.catalog.layout import IDS_PER_SHARD, MIN_SHARDS, Bucket
from semel_store.sink_keys import sink_key
from tests.store.queue import DAY_MS, Queue, row
from tests.support.processes import eventually

SEALED = range(MIN_SHARDS * IDS_PER_SHARD)  # fills the first bucket


class Replica(Queue):
    """A store in this process, so that the test says when filters are built."""

    def __init__(self, backend, sink, filters=True):
        super().__init__(self, sink)
        self.store = Store(backend, filters)

    async def call(self, operation):
        return (await self.store.run([operation]))[0]

    async def verdicts(self, names):
        return set((await self.publish(*names)).admissions)

    async def probes_for_each(self, names):
        before = REGISTRY.get_sample_value("semel_store_catalog_probes_total")
        assert await self.verdicts(names) == {Admission.ACCEPTED}
        return round((REGISTRY.get_sample_value("semel_store_catalog_probes_total") - before) / len(names))


@pytest.fixture
async def backend(redis):
    backend = Backend(redis.url, None)
    yield backend
    await backend.close()


@pytest.fixture
async def replica(backend, name):
    """A replica whose catalog has one sealed bucket, the messages of which have left the queue."""
    replica = Replica(backend, f"default/{name}")
    await replica.publish(*SEALED)
    await replica.publish("opens the next bucket")
    await replica.drain()
    return replica


async def test_a_restarted_store_is_right_before_and_after_its_filters_are_built(backend, replica):
    await replica.store.catalogs.build_filters()
    restarted = Replica(backend, replica.sink)
    assert await restarted.verdicts(SEALED) == {Admission.DUPLICATE}
    assert await restarted.probes_for_each(range(-100, 0)) == 2
    await restarted.store.catalogs.build_filters()
    assert await restarted.verdicts(SEALED) == {Admission.DUPLICATE}
    assert await restarted.probes_for_each(range(-200, -100)) == 1


@pytest.mark.parametrize(("filters", "budget"), [(False, 2**20), (True, 1000)], ids=["off", "over the budget"])
async def test_a_bucket_without_a_filter_is_probed(backend, replica, monkeypatch, filters, budget):
    monkeypatch.setattr(catalog, "MAX_FILTER_BYTES", budget)
    other = Replica(backend, replica.sink, filters)
    await other.publish("makes the sink known")
    await other.store.catalogs.build_filters()
    assert await other.verdicts(SEALED) == {Admission.DUPLICATE}
    assert await other.probes_for_each(range(-100, 0)) == 2


async def test_a_bucket_that_filled_up_early_gets_its_filter_without_the_usual_wait(replica, monkeypatch):
    monkeypatch.setattr(catalog, "BUILD_SECONDS", 3600)
    keeping = asyncio.create_task(replica.store.catalogs.keep_filters())
    numbers = itertools.count(-1, -1)

    async def is_filtered():
        return await replica.probes_for_each([next(numbers)]) == 1

    await eventually(is_filtered)
    keeping.cancel()


async def test_a_filter_goes_when_its_seal_does(replica, raw):
    await replica.store.catalogs.build_filters()
    assert REGISTRY.get_sample_value("semel_store_filter_bytes") > 0
    raw.delete(sink_key(replica.sink, "catalog"))
    await replica.store.catalogs.build_filters()
    assert REGISTRY.get_sample_value("semel_store_filter_bytes") == 0


async def test_no_filter_is_built_for_a_seal_that_redis_no_longer_has(backend, replica):
    layout = await replica.store.catalogs._advance(replica.sink, DAY_MS)
    opened, sealed = layout.buckets
    lost = Bucket(sealed.number, sealed.shards, "from before a failover", sealed.ids)
    filters = Filters(backend, 2**20)
    await filters.match({replica.sink: replace(layout, buckets=(opened, sealed, lost))})
    assert filters.of(replica.sink, sealed) is not None
    assert filters.of(replica.sink, lost) is None


async def test_a_sealed_id_is_a_duplicate_in_every_row_that_has_it(replica):
    await replica.store.catalogs.build_filters()
    published = await replica.publish(0, row("random", remember=False), "new", 0, "new")
    duplicate, accepted = Admission.DUPLICATE, Admission.ACCEPTED
    assert published.admissions == [duplicate, accepted, accepted, duplicate, duplicate]
