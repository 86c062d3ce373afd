"""Weighs a sink's keys by name: they are few and may be huge, so a sample of all keys would miss them."""

import msgspec

from semel_core.api.answers.usage import SinkUsage
from semel_store.backend.backend import Backend, Script
from semel_store.catalog.layout import Layout
from semel_store.sink_keys import queue_keys, shard_key, sink_key

QUEUE = Script("queues/queue.lua", "usage/queue.lua", read_only=True)
CATALOG = Script("usage/catalog.lua", read_only=True)
TABLE_BYTES = 12
SHARDS_TO_WEIGH = 32  # of each bucket, over which ids spread evenly


async def weigh_sink(backend: Backend, sink: str) -> SinkUsage:
    backlog, backlog_bytes, dead, dead_bytes = await backend.run(QUEUE, queue_keys(sink), [])
    catalog_bytes = await _weigh_catalog(backend, sink)
    return SinkUsage(
        name=sink,
        bytes=backlog_bytes + dead_bytes + catalog_bytes,
        backlog_messages=backlog,
        backlog_bytes=backlog_bytes,
        dead_letters=dead,
        dead_letter_bytes=dead_bytes,
        catalog_bytes=catalog_bytes,
    )


async def _weigh_catalog(backend: Backend, sink: str) -> int:
    if (stored := await backend.command("HGET", sink_key(sink, "catalog"), "layout")) is None:
        return 0
    layout, total = msgspec.json.decode(stored, type=Layout), 0
    for bucket in (*layout.buckets, *layout.garbage):
        shards = range(0, bucket.shards, max(1, bucket.shards // SHARDS_TO_WEIGH))
        size, present = await backend.run(CATALOG, [shard_key(sink, bucket.number, shard) for shard in shards], [])
        total += (size + present * TABLE_BYTES) * bucket.shards // len(shards)
    return total
