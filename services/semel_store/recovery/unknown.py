"""Lists unknown outcomes, by merging the 256 sets of unfinished claims that each policy has."""

import asyncio
import time
from typing import Any, NamedTuple

from semel_core.store.recovery import KeyRecord, ListUnknown, UnknownPage
from semel_store.backend.backend import Backend, Script
from semel_store.record_keys import SLOTS, ledger_key, slot_key
from semel_store.records.operations import LAYOUT, MUST_MIGRATE, migrate
from semel_store.recovery.views import read_record
from semel_store.resource_index.index import POLICY, ResourceIndex

UNFINISHED = Script(*LAYOUT, "recovery/shown.lua", "recovery/unfinished.lua", read_only=True)
ADOPT = Script("records/adopt.lua", "recovery/adopt_all.lua")
ENTRIES_PER_SET = 4  # in each step, which so reads a thousand at most
SETS_PER_SCRIPT = 64  # where they need not share a slot
SEARCH_SECONDS = 1.0  # to wait for a search for policies
PAGE_SECONDS = 1.5  # then a page ends, however short: with the above, well within a batch's time


class Position(NamedTuple):
    """In the order of a policy's unfinished claims, which are read from the greatest down."""

    expiry: int
    entry: bytes  # the key's digest and the caller


START = Position(2**48, b"")


async def list_unknown(index: ResourceIndex, backend: Backend, operation: ListUnknown) -> UnknownPage:
    if operation.resource:
        policies, complete = [operation.resource], True
    else:
        listing = await index.read(SEARCH_SECONDS)
        policies, complete = listing.names[POLICY], listing.complete
    first_policy, first_position = _read_cursor(operation.after)
    page = UnknownPage([], "", 0, complete)
    ends_at = time.monotonic() + PAGE_SECONDS
    for policy in (policy for policy in policies if policy >= first_policy):
        position: Position | None = first_position if policy == first_policy else START
        while position:
            if time.monotonic() > ends_at:
                page.next = _cursor(policy, position)
                return page
            page.now, found, reached = await _step(backend, policy, position)
            for at, record in found:
                if len(page.records) == operation.limit:
                    page.next = _cursor(policy, position)
                    return page
                page.records.append(record)
                position = at
            position = reached
    return page


async def _step(
    backend: Backend, policy: str, after: Position
) -> tuple[int, list[tuple[Position, KeyRecord]], Position | None]:
    """Redis's time, the next unknown outcomes, and the position up to which those are all, unless that is the end."""
    size = 1 if backend.clustered else SETS_PER_SCRIPT

    async def read(slots: range) -> Any:
        old = [slot_key("unfinished", policy, slot) for slot in slots]
        if after == START and await backend.command("EXISTS", *old):
            await backend.run(ADOPT, old, [])
        keys = [ledger_key(policy, slots[0]), *(slot_key("claims", policy, slot) for slot in slots)]
        prefixes = [f"{slot_key('key', policy, slot)}:" for slot in slots]
        return await backend.run(UNFINISHED, keys, [after.expiry, ENTRIES_PER_SET, *prefixes])

    replies = await asyncio.gather(*(read(SLOTS[start : start + size]) for start in SLOTS[::size]))
    sets = [one for _, some in replies for one in some]
    if old := {entry[:16] for _, entries in sets for _, entry, shown in entries if shown == MUST_MIGRATE}:
        await asyncio.gather(*(migrate(backend, policy, digest) for digest in old))
        return replies[0][0], [], after
    # Below the greatest position at which a set was cut short, that set may have entries that were not read.
    reached = max((Position(*entries[-1][:2]) for cut_short, entries in sets if cut_short), default=None)
    found = [
        (position, read_record(policy, entry[:16], shown))
        for _, entries in sets
        for expiry, entry, shown in entries
        if shown and (position := Position(expiry, entry)) < after and (reached is None or position >= reached)
    ]
    return replies[0][0], sorted(found, key=lambda pair: pair[0], reverse=True), reached


def _cursor(policy: str, position: Position) -> str:
    return policy if position == START else f"{policy}_{position.expiry}_{position.entry.hex()}"


def _read_cursor(cursor: str) -> tuple[str, Position]:
    policy, *position = cursor.split("_")
    return policy, Position(int(position[0]), bytes.fromhex(position[1])) if position else START
