"""Publishing: a batch's publishes to one sink share scripts, and a large one is spread over several."""

from collections.abc import Iterator
from typing import Any

from msgspec.msgpack import encode

from semel_core.store.queues import MAX_SCRIPT_ROWS, Publish, Published, Row, stored_size
from semel_store.backend import Argument, Backend, Script
from semel_store.catalog import Catalogs
from semel_store.keys import queue_keys

PUBLISH = Script("queues/queue.lua", "catalog/ids.lua", "queues/publish.lua")
TARGET_SCRIPT_BYTES = 2**20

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
    rows = [row for row, _ in entries]
    args: list[Argument] = [int(backend.admits_publishes), op.max_backlog_bytes, needed]
    args.append(encode([row.first_sent_at for row in rows]) + encode([publish_bytes for _, publish_bytes in entries]))
    args += [row.id for row in rows]
    args += [row.ordering_key for row in rows]
    args += [row.envelope for row in rows]
    keys = queue_keys(op.resource)
    numbers = [number for number, row in enumerate(rows, 1) if row.remember]
    if not numbers:
        return await backend.run(PUBLISH, keys, args, size)
    ids = [row.id for row in rows if row.remember]
    return await catalogs.run(
        PUBLISH, keys, args, sink=op.resource, window_ms=op.window_ms, ids=ids, rows=numbers, size=size
    )
