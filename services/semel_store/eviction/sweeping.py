"""Goes over a policy's records with SCAN. That needs no index, so it costs nothing until it is needed."""

import asyncio
from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec

from semel_store.backend.backend import Backend, Script
from semel_store.record_keys import SLOTS
from semel_store.records.ledgers import Ledgers
from semel_store.records.operations import LAYOUT, MUST_MIGRATE, migrate, script_keys

SWEEP = Script(*LAYOUT, "records/adopt.lua", "eviction/sweep.lua")
GENERATIONS = Script(*LAYOUT, "eviction/generations.lua", read_only=True)
KEYS_PER_SCAN = 500  # the scripts for these take a few milliseconds


class Sweep(msgspec.Struct):
    """`evict` takes the bodies of all failures, and of successes that finished by `until_ms`.

    `forget` removes the records that ended by `until_ms` and, if any `statuses` are given, got one of them from the
    app. `count` only counts those. `weigh` gives the size of each success's body. All of them migrate the keys that
    they meet, and pass over running claims.
    """

    action: Literal["weigh", "evict", "count", "forget"]
    until_ms: int = 2**48  # later than any record can end
    statuses: list[int] = []


class Bookmark(NamedTuple):
    """A sweep scans each shard for keys, and then visits the bodiless keys of each slot.

    In that order it cannot miss a key that gives up its body meanwhile.
    """

    shard: int = 0
    cursor: int = 0
    slot: int = 0


class Step(NamedTuple):
    acted_on: int
    weights: list[list[int]]  # when each success finished, and the bytes of its body
    next: Bookmark | None  # None at the end


class Sweeper:
    def __init__(self, backend: Backend, ledgers: Ledgers) -> None:
        self._backend = backend
        self._ledgers = ledgers

    async def step(self, policy: str, sweep: Sweep, at: Bookmark) -> Step:
        """Raises BackendError."""
        shards = self._backend.shards()
        if at.shard < len(shards):
            pattern = f"semel:key:{{{policy}:[0-9a-f][0-9a-f]}}:*"
            cursor, names = await shards[at.shard].command("SCAN", at.cursor, "MATCH", pattern, "COUNT", KEYS_PER_SCAN)
            following = Bookmark(at.shard, int(cursor)) if int(cursor) else Bookmark(at.shard + 1)
        elif at.slot in SLOTS and sweep.action in ("count", "forget"):
            names = await self._backend.run(GENERATIONS, script_keys(self._backend, policy, bytes([at.slot] * 16)), [])
            following = at._replace(slot=at.slot + 1)
        else:
            return Step(0, [], None)
        account, by_ledger = self._ledgers.account(policy), defaultdict(list)
        for name in map(bytes.decode, names):
            by_ledger[account.part_of(int(name.partition("}")[0][-2:], 16))].append(name)
        steps = await asyncio.gather(*(self._visit(policy, sweep, *group) for group in by_ledger.items()))
        weights = [weight for step in steps for weight in step.weights]
        return Step(sum(step.acted_on for step in steps), weights, following)

    async def _visit(self, policy: str, sweep: Sweep, part: int, names: list[str]) -> Step:
        account, acted_on, weights = self._ledgers.account(policy), 0, []
        pending = dict.fromkeys(names, b"")
        while pending:
            args = [msgspec.msgpack.encode(sweep), *pending.values()]
            count, weighed, cursors, report = await self._backend.run(SWEEP, [account.names[part], *pending], args)
            self._backend.room().settle(account.update(part, report))
            acted_on += count
            weights += weighed
            migrations = []
            for name, cursor in zip(list(pending), cursors, strict=False):  # a script may stop before the last key
                if cursor == MUST_MIGRATE:
                    migrations.append(migrate(self._backend, policy, bytes.fromhex(name[-32:])))
                elif cursor:
                    pending[name] = cursor
                else:
                    del pending[name]
            await asyncio.gather(*migrations)
        return Step(acted_on, weights, None)
