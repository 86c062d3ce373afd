"""Runs publishes. Those of one batch to one sink share scripts, and a large one is split over several."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from msgspec.msgpack import decode, encode

from semel_core.store.queues import MAX_SCRIPT_ROWS, Publish, Published, Row, stored_size
from semel_store.backend.backend import Argument, Backend
from semel_store.catalog.catalogs import Catalogs
from semel_store.queues.scripts import counting_script
from semel_store.sink_keys import queue_keys

PUBLISH = counting_script("catalog/ids.lua", "queues/publish.lua")
TARGET_SCRIPT_BYTES = 2**20


async def publish(backend: Backend, catalogs: Catalogs, operations: list[Publish]) -> list[Published]:
    """Run several publishes together. They must be equal in everything but their rows."""
    rows = [row for operation in operations for row in operation.rows]
    bytes_before = [0, *accumulate(map(stored_size, rows))]
    ends = list(accumulate([len(operation.rows) for operation in operations]))
    spans = list(zip([0, *ends], ends, strict=False))
    # The entry for a publish's first row is the size of all its rows. The other entries are 0.
    publish_bytes = [0] * (len(rows) + 1)
    for start, end in spans:
        publish_bytes[start] = bytes_before[end] - bytes_before[start]

    admissions: list[Any] = []
    sequences: list[int] = []
    needed = 0
    for start, end in _script_ranges(bytes_before):
        size = bytes_before[end] - bytes_before[start]
        reply = await _run(backend, catalogs, operations[0], rows[start:end], publish_bytes[start:end], size, needed)
        admitted, numbered, needed = decode(reply)
        admissions += admitted
        sequences += numbered
    return [Published(admissions[start:end], sequences[start:end]) for start, end in spans]


def _script_ranges(bytes_before: list[int]) -> Iterator[tuple[int, int]]:
    """Split the rows into ranges that each fit one script, and yield their starts and ends."""
    start, count = 0, len(bytes_before) - 1
    while start < count:
        end = min(bisect_left(bytes_before, bytes_before[start] + TARGET_SCRIPT_BYTES), start + MAX_SCRIPT_ROWS, count)
        yield start, end
        start = end


async def _run(
    backend: Backend, catalogs: Catalogs, op: Publish, rows: list[Row], publish_bytes: list[int], size: int, needed: int
) -> Any:
    ordering_keys = [row.ordering_key for row in rows]
    args: list[Argument] = [
        int(backend.admits_publishes),
        op.max_backlog_bytes,
        needed,
        encode([row.first_sent_at for row in rows]) + encode(list(map(len, ordering_keys))) + encode(publish_bytes),
        b"".join([row.id for row in rows]),
        b"".join(ordering_keys),
        *[row.envelope for row in rows],
    ]
    keys = queue_keys(op.resource)
    numbers = [number for number, row in enumerate(rows, 1) if row.remember]
    if not numbers:
        return await backend.run(PUBLISH, keys, args, size)
    ids = [row.id for row in rows if row.remember]
    return await catalogs.run(
        PUBLISH, keys, args, sink=op.resource, window_ms=op.window_ms, ids=ids, rows=numbers, size=size
    )
