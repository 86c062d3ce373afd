"""Bloom filters of sealed buckets, which spare Redis the lookups that would find nothing.

A filter belongs to one seal, and a sealed bucket never changes. So a filter is right for any layout that has its seal,
and a publish runs only if its layout is the one in Redis.
"""

import math
from collections.abc import Mapping

from prometheus_client import Gauge
from rbloom import Bloom

from semel_core.runtime.memory import MemoryBudget, Share
from semel_store.backend.backend import Backend, Script
from semel_store.catalog.layout import Bucket, Layout
from semel_store.memory import new_budget
from semel_store.sink_keys import shard_key, sink_key

FILTER_BYTES = Gauge("semel_store_filter_bytes", "Memory that the Bloom filters of sealed buckets take.")
UNFILTERED = Gauge("semel_store_unfiltered_buckets", "Sealed buckets that have no filter, and so are always probed.")

READ_SEALED = Script("catalog/read_sealed.lua", read_only=True)
# This is the rate for each bucket. With a full window, one new id in 60 costs a second lookup in Redis.
FALSE_POSITIVE_RATE = 0.001
BYTES_PER_ID = -math.log(FALSE_POSITIVE_RATE) / math.log(2) ** 2 / 8
MIN_IDS = 256  # A seal's count can miss the last publishes before it, and those ids would saturate a tiny filter.
SHARDS_PER_STEP = 64  # That is about 4,000 ids, which block Redis and then the store's loop for a millisecond or so.

Name = tuple[str, int, str]  # A filter is named by the sink, the bucket's number and its seal.


class Filters:
    def __init__(self, backend: Backend, max_bytes: int, budget: MemoryBudget | None = None) -> None:
        self._backend = backend
        self._max_bytes = max_bytes
        self._share = Share(budget or new_budget())
        self._built: dict[Name, Bloom] = {}

    def of(self, sink: str, bucket: Bucket) -> Bloom | None:
        return self._built.get(_name(sink, bucket))

    async def match(self, layouts: Mapping[str, Layout]) -> None:
        """Drop the filters that these layouts have no seal for, and build the missing ones that fit the budget."""
        sealed = {_name(sink, bucket): bucket for sink, layout in layouts.items() for bucket in layout.buckets[1:]}
        self._built = {name: bloom for name, bloom in self._built.items() if name in sealed}
        used = sum(_size(sealed[name]) for name in self._built)
        self._share.resize(used)
        # Each filter saves one lookup for every id whatever its size, so the smallest are built first.
        for name in sorted(sealed.keys() - self._built.keys(), key=lambda name: sealed[name].ids):
            bucket = sealed[name]
            if used + _size(bucket) > self._max_bytes or not self._share.budget.fits(_size(bucket)):
                break
            self._share.resize(used + _size(bucket))
            if (bloom := await self._build(name[0], bucket)) is not None:
                self._built[name] = bloom
                used += _size(bucket)
        self._share.resize(used)
        FILTER_BYTES.set(used)
        UNFILTERED.set(len(sealed) - len(self._built))

    async def _build(self, sink: str, bucket: Bucket) -> Bloom | None:
        """Build a bucket's filter. Returns None if the layout lacked the bucket's seal at any step."""
        bloom = Bloom(max(bucket.ids, MIN_IDS), FALSE_POSITIVE_RATE)
        for shards in bucket.shards_in_steps(SHARDS_PER_STEP):
            keys = [sink_key(sink, "catalog"), *(shard_key(sink, bucket.number, shard) for shard in shards)]
            ids_by_shard = await self._backend.run(READ_SEALED, keys, [bucket.number, bucket.seal])
            if ids_by_shard is None:
                return None
            bloom.update(*ids_by_shard)
        return bloom


def _name(sink: str, bucket: Bucket) -> Name:
    return sink, bucket.number, bucket.seal


def _size(bucket: Bucket) -> int:
    return math.ceil(max(bucket.ids, MIN_IDS) * BYTES_PER_ID)
