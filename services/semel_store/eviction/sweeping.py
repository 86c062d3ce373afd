"""Goes over a policy's records with SCAN. That needs no index, so it costs nothing until it is needed."""

import asyncio
from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec

from semel_store.backend.backend import Backend, Script
from semel_store.records.ledgers import Ledgers
from semel_store.records.operations import LAYOUT, MUST_MIGRATE, migrate

SWEEP = Script(*LAYOUT, "records/adopt.lua", "eviction/sweep.lua")
KEYS_PER_SCAN = 500  # the scripts for these take a few milliseconds


class Sweep(msgspec.Struct):
    """`evict` takes the bodies of all failures, and of successes that finished by `until_ms`.

    `forget` removes the records that have one of `statuses`, if any are given, and ended `older_than_ms` ago. `count`
    only counts them. `weigh` gives the size of each success's body. All of them migrate the keys that they meet.
    """

    action: Literal["weigh", "evict", "count", "forget"]
    until_ms: int = 0
    older_than_ms: int = 0
    statuses: list[int] = []


class Bookmark(NamedTuple):
    shard: int = 0
    cursor: int = 0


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
        if at.shard >= len(shards):
            return Step(0, [], None)
        # This pattern leaves out `semel:records`, and takes in `semel:bodiless` only where there is work to do in it.
        kinds = "[kb]" if sweep.action in ("count", "forget") else "k"
        pattern = f"semel:{kinds}*:{{{policy}:??}}:*"
        cursor, names = await shards[at.shard].command("SCAN", at.cursor, "MATCH", pattern, "COUNT", KEYS_PER_SCAN)
        account, by_ledger = self._ledgers.account(policy), defaultdict(list)
        for name in map(bytes.decode, names):
            by_ledger[account.part_of(int(name.partition("}")[0][-2:], 16))].append(name)
        steps = await asyncio.gather(*(self._visit(policy, sweep, *group) for group in by_ledger.items()))
        following = Bookmark(at.shard, int(cursor)) if int(cursor) else Bookmark(at.shard + 1)
        return Step(
            sum(step.acted_on for step in steps),
            [weight for step in steps for weight in step.weights],
            following if following.shard < len(shards) else None,
        )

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
