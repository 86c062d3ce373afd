"""Runs operations on key records.

The usual claim is one plain command. For any other, a script returns the records that may stand in its way, and
`decisions.py` judges them. If they let it run, it is sent again, and lands only if they have not changed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from semel_core.store.records import AnyRecordOperation, Claim, Held, Outcome, Renew, Verdict
from semel_core.store.wire import MAX_BATCH_OPERATIONS, Deferred, Failure, Result
from semel_store.backend.backend import Argument, Backend, BackendError, Script
from semel_store.failures import failures
from semel_store.memory import NeedsRoom
from semel_store.record_keys import ledger_key, record_key
from semel_store.records.decisions import decide
from semel_store.records.ledgers import LEDGER, Ledgers
from semel_store.records.packing import pack_operation, pack_passed, read_rival
from semel_store.records.plain_claims import SHORTEST_RUN_MS, claim_command, generation_lists, read_reply

LAYOUT = (*LEDGER, "records/record.lua", "records/key.lua")
APPLY = Script(*LAYOUT, "records/apply.lua")
MIGRATE = Script(*LAYOUT, "records/migrate.lua")
ANY_REPLY_BYTES = 2**31
TYPICAL_REPLY_BYTES = 2048  # of a plain claim; `key.lua` keeps the largest to four times this
REGISTER_SECONDS = 0.1  # A plain claim is registered once it has lasted for one or two of these.
MUST_MIGRATE, ASK_AGAIN, NEEDS_ROOM = -2, -3, -16

_DEFERRED = Deferred()
_VERDICTS: dict[int, Result] = {outcome: Verdict(outcome) for outcome in Outcome}
_HELD: dict[int, Result] = {0: Held(False), 1: Held(True), 2: Held(True, body_dropped=True)}


def script_keys(backend: Backend, policy: str, key: bytes) -> list[str]:
    """The KEYS of a script that works on one idempotency key."""
    return [ledger_key(policy, key[0] if backend.clustered else None), record_key(policy, key)]


async def migrate(backend: Backend, policy: str, key: bytes) -> None:
    while not await backend.run(MIGRATE, script_keys(backend, policy, key), []):
        pass


class Records:
    def __init__(self, backend: Backend, ledgers: Ledgers) -> None:
        self._backend = backend
        self._ledgers = ledgers
        self._unregistered: dict[bytes, Claim] = {}  # These are plain claims that have not ended, by owner.

    async def apply(self, operations: list[AnyRecordOperation], reply_bytes: int = ANY_REPLY_BYTES) -> list[Result]:
        """The operations must all be for one policy. Replays beyond `reply_bytes` in all get NeedsRoom."""
        if self._backend.clustered:
            return await self._apply_by_slot(operations, reply_bytes)
        return await self._apply_plainly_first(operations, reply_bytes)

    async def keep_registering(self) -> None:
        """Register plain claims that last, so that they are counted, and listed if their outcome becomes unknown."""
        while True:
            owners = list(self._unregistered)
            await asyncio.sleep(REGISTER_SECONDS)
            await self.register(owners)

    async def register(self, owners: Iterable[bytes] | None = None) -> None:
        """Without `owners`, it registers all."""
        by_policy: dict[str, list[AnyRecordOperation]] = defaultdict(list)
        for owner in self._unregistered if owners is None else owners:
            if claim := self._unregistered.get(owner):
                by_policy[claim.resource].append(Renew(claim.resource, claim.key, claim.caller, owner, run_ms=0))
        for renewals in by_policy.values():
            for start in range(0, len(renewals), MAX_BATCH_OPERATIONS):
                await self._apply_together(renewals[start : start + MAX_BATCH_OPERATIONS], 0)

    async def _apply_plainly_first(self, operations: list[AnyRecordOperation], reply_bytes: int) -> list[Result]:
        policy = operations[0].resource
        account = self._ledgers.account(policy)
        limits = (None, account.totals.limit)
        claims: dict[int, Claim] = {}
        # A plain command's reply cannot be cut short, so a store that is short of memory uses the script.
        if account.has_room_to_spare and len(operations) * TYPICAL_REPLY_BYTES <= reply_bytes:
            claims = {
                n: op
                for n, op in enumerate(operations)
                if type(op) is Claim and op.run_ms >= SHORTEST_RUN_MS and op.max_stored_bytes in limits
            }
        if not claims:
            return await self._apply_together(operations, reply_bytes)
        results: list[Any] = [None] * len(operations)
        lists = generation_lists(policy)
        # The lists are read after the claims, so a key that moves in between is seen in one place or the other.
        commands = [*map(claim_command, claims.values()), ("MGET", *[lists[op.key[0]] for op in claims.values()])]
        try:
            claiming = self._backend.run_plain(commands)
            if len(claims) < len(operations):  # These go out in the same pipeline.
                await self._apply_some(
                    operations, [n for n in range(len(operations)) if n not in claims], results, reply_bytes
                )
            *replies, generations = await claiming
        except BackendError as error:
            if error.sent:
                self._unregistered.update((claim.owner, claim) for claim in claims.values())
            return [result or failures(error, 1)[0] for result in results]
        undecided = []
        generations = generations if type(generations) is list else [generations] * len(claims)
        for (n, claim), stored, listed in zip(claims.items(), replies, generations, strict=True):
            results[n] = verdict = read_reply(claim, stored, listed)
            if verdict is None:
                undecided.append(n)
            if stored is None:
                self._unregistered[claim.owner] = claim
        if undecided:
            await self._apply_some(operations, undecided, results, reply_bytes)
            for n in undecided:
                if type(results[n]) is Failure:  # The plain command was sent, whatever became of the script.
                    results[n] = Failure(results[n].detail, results[n].interrupted)
        return results

    async def _apply_some(
        self, operations: list[AnyRecordOperation], places: list[int], results: list[Any], reply_bytes: int
    ) -> None:
        some = await self._apply_together([operations[n] for n in places], reply_bytes)
        for n, result in zip(places, some, strict=True):
            results[n] = result

    async def _apply_by_slot(self, operations: list[AnyRecordOperation], reply_bytes: int) -> list[Result]:
        groups: dict[int, list[AnyRecordOperation]] = defaultdict(list)
        for operation in operations:
            groups[operation.key[0]].append(operation)
        share = reply_bytes // len(operations)
        answers = await asyncio.gather(*(self._apply_together(group, share * len(group)) for group in groups.values()))
        remaining = dict(zip(groups, map(iter, answers), strict=True))
        return [next(remaining[operation.key[0]]) for operation in operations]

    async def _apply_together(self, operations: list[AnyRecordOperation], reply_bytes: int) -> list[Result]:
        results: list[Result] = [_DEFERRED] * len(operations)
        pending = dict.fromkeys(range(len(operations)), b"")  # by index, the records that each has been let past
        while pending:
            try:
                replies = await self._run([(operations[n], passed) for n, passed in pending.items()], reply_bytes)
            except BackendError as error:
                replies = failures(error, len(pending))
            again, unmigrated = {}, []
            for (n, passed), reply in zip(pending.items(), replies, strict=True):
                if reply == MUST_MIGRATE:
                    again[n] = passed
                    unmigrated.append(n)
                elif isinstance(result := _read_reply(operations[n], reply, passed), bytes):
                    again[n] = result
                else:
                    results[n] = result
                    if type(result) is Held:
                        self._unregistered.pop(operations[n].owner, None)
            if unmigrated:
                errors = await asyncio.gather(*(self._try_to_migrate(operations[n]) for n in unmigrated))
                for n, failure in zip(unmigrated, errors, strict=True):
                    if failure:
                        results[n] = failure
                        del again[n]
            pending = again
        return results

    async def _run(self, operations: list[tuple[AnyRecordOperation, bytes]], reply_bytes: int) -> Any:
        first, room = operations[0][0], self._backend.room()
        policy, account = first.resource, self._ledgers.account(first.resource)
        part = account.part_of(first.key[0])
        keys, packed, size = [account.names[part]], list[Argument](), 0
        # Only a gateway's claim tells the limit. In a cluster, the ledger of another slot may have heard it last.
        limit = account.totals.limit if self._backend.clustered and account.totals.limit_at else -1
        for operation, passed in operations:
            head, tail = pack_operation(operation)
            keys.append(record_key(policy, operation.key))
            packed += head + passed, tail
            size += len(tail)
            if type(operation) is Claim and operation.max_stored_bytes is not None:
                limit = operation.max_stored_bytes
        args = [
            room.threshold,
            room.small_bytes,
            int(room.is_critical),
            *account.elsewhere(part),
            limit,
            reply_bytes,
            *packed,
        ]
        room.reserve(size)
        try:
            *replies, report = await self._backend.run(APPLY, keys, args, size)
            size = account.update(part, report)
        finally:
            room.settle(size)
        self._ledgers.check(policy, room)
        return replies

    async def _try_to_migrate(self, operation: AnyRecordOperation) -> Result | None:
        try:
            await migrate(self._backend, operation.resource, operation.key)
        except BackendError as error:
            return failures(error, 1)[0]
        return None


def _read_reply(operation: AnyRecordOperation, reply: Any, passed: bytes) -> Result | bytes:
    """The operation's result, or the records to let it past when it is sent again."""
    if type(reply) is int:
        if reply < NEEDS_ROOM:
            return NeedsRoom(NEEDS_ROOM - reply)
        return passed if reply == ASK_AGAIN else (_VERDICTS if type(operation) is Claim else _HELD)[reply]
    if type(reply) is list:
        assert type(operation) is Claim
        if verdict := decide(operation, map(read_rival, reply)):
            return verdict
        now_passed = pack_passed(operation, reply)
        # The script shows the same records twice only when there are too many to see them all, which leaves doubt.
        return now_passed if now_passed != passed else _VERDICTS[Outcome.KEY_REUSED]
    return reply if type(reply) is Failure else Failure(reply.decode(errors="replace"))
