"""Publishing: a batch's publishes to one sink share scripts, and a large one is spread over several."""

import struct
from collections.abc import Iterator
from typing import Any

from semel_core.store.queues import MAX_SCRIPT_ROWS, Publish, Published, Row, stored_size
from semel_store.backend import Argument, Backend, BackendError, Script
from semel_store.catalog import Catalogs
from semel_store.catalog.layout import Layout
from semel_store.keys import queue_keys, shard_key, sink_key

PUBLISH = Script("queues/queue.lua", "queues/publish.lua")
TARGET_SCRIPT_BYTES = 2**20
MAX_TRIES = 8  # a try is lost only to a change of the catalog's shape, and those are far apart

_head = struct.Struct(">16sQQB").pack
_place = struct.Struct(">I").pack

# A row, and for the first row of a publish the bytes of all its rows.
Entry = tuple[Row, int]


async def publish(backend: Backend, catalogs: Catalogs, operations: list[Publish]) -> list[Published]:
    """The operations must agree in everything but their rows."""
    admissions: list[Any] = []
    sequences: list[int] = []
    needed = 0
    for entries, size in _scripts_worth(operations):
        admitted, numbered, needed = await _run(backend, catalogs, operations[0], entries, size, needed)
        admissions += admitted
        sequences += numbered
    results, start = [], 0
    for operation in operations:
        end = start + len(operation.rows)
        results.append(Published(admissions[start:end], sequences[start:end]))
        start = end
    return results


def _scripts_worth(operations: list[Publish]) -> Iterator[tuple[list[Entry], int]]:
    entries: list[Entry] = []
    size = 0
    for operation in operations:
        publish_bytes = sum(map(stored_size, operation.rows))
        for row in operation.rows:
            entries.append((row, publish_bytes))
            publish_bytes = 0
            size += len(row.envelope)
            if len(entries) == MAX_SCRIPT_ROWS or size >= TARGET_SCRIPT_BYTES:
                yield entries, size
                entries, size = [], 0
    if entries:
        yield entries, size


async def _run(backend: Backend, catalogs: Catalogs, op: Publish, entries: list[Entry], size: int, needed: int) -> Any:
    remembers = any(row.remember for row, _ in entries)
    for _ in range(MAX_TRIES):
        layout = await catalogs.layout(op.resource, op.window_ms) if remembers else None
        keys, rows = _pack(op.resource, layout, entries)
        terms: list[Argument] = [layout.shape if layout else "", int(backend.admits_publishes), op.max_backlog_bytes]
        if reply := await backend.run(PUBLISH, keys, [*terms, needed, *rows], size):
            return reply
        catalogs.forget(op.resource)
    raise BackendError("the catalog kept changing under this publish")


def _pack(sink: str, layout: Layout | None, entries: list[Entry]) -> tuple[list[str], list[bytes]]:
    keys = [*queue_keys(sink), sink_key(sink, "catalog")]
    places: dict[tuple[int, int], bytes] = {}
    args: list[bytes] = []
    for row, publish_bytes in entries:
        shards = layout.shards_to_probe(row.id) if layout and row.remember else []
        head = _head(row.id, row.first_sent_at, publish_bytes, len(row.ordering_key)) + row.ordering_key
        for shard in shards:
            if shard not in places:
                keys.append(shard_key(sink, *shard))
                places[shard] = _place(len(keys))
            head += places[shard]
        args += head, row.envelope
    return keys, args
