"""Runs operations on key records.

A claim on an unused key takes one script. Otherwise the script returns the records that may stand in its way, and
`decisions.py` judges them. If they let it run, it is sent again, and lands only if they have not changed.
"""

import asyncio
from collections import defaultdict
from typing import Any

from semel_core.store.records import AnyRecordOperation, Claim, Held, Outcome, Verdict
from semel_core.store.wire import Deferred, Failure, Result
from semel_store.backend.backend import Argument, Backend, BackendError, Script
from semel_store.failures import failures
from semel_store.records.decisions import decide
from semel_store.records.packing import pack_operation, pack_passed, read_rival

LAYOUT = ("records/record.lua", "records/key.lua")
APPLY = Script(*LAYOUT, "records/apply.lua")
MIGRATE = Script(*LAYOUT, "records/migrate.lua")
MAX_REPLY_BYTES = 4 * 2**20  # of replayed responses in one batch; the rest wait for the next
ANY_REPLY_BYTES = 2**31
MUST_MIGRATE, ASK_AGAIN = -2, -3

_DEFERRED = Deferred()
_VERDICTS: dict[int, Result] = {-1: _DEFERRED, **{outcome: Verdict(outcome) for outcome in Outcome}}
_HELD: dict[int, Result] = {0: Held(False), 1: Held(True)}


def record_keys(policy: str, key: bytes) -> tuple[str, str]:
    """The key and its set of unfinished claims. The first byte spreads a policy over 256 hash slots."""
    digest = key.hex()
    return f"semel:key:{{{policy}:{digest[:2]}}}:{digest}", f"semel:unfinished:{{{policy}:{digest[:2]}}}"


async def migrate(backend: Backend, policy: str, key: bytes) -> None:
    while not await backend.run(MIGRATE, record_keys(policy, key)[:1], []):
        pass


async def apply(backend: Backend, operations: list[AnyRecordOperation]) -> list[Result]:
    if backend.clustered:
        results = await _apply_by_slot(backend, operations)
    else:
        results = await _apply_together(backend, operations, MAX_REPLY_BYTES)
    # One replay goes out whatever its size, or a response larger than the limit never would.
    for index, result in enumerate(results):
        if result is _DEFERRED:
            [results[index]] = await _apply_together(backend, [operations[index]], ANY_REPLY_BYTES)
            break
    return results


async def _apply_by_slot(backend: Backend, operations: list[AnyRecordOperation]) -> list[Result]:
    tags = [(operation.resource, operation.key[0]) for operation in operations]
    groups: dict[tuple[str, int], list[AnyRecordOperation]] = defaultdict(list)
    for tag, operation in zip(tags, operations, strict=True):
        groups[tag].append(operation)
    share = MAX_REPLY_BYTES // len(operations)
    answers = await asyncio.gather(*(_apply_together(backend, group, share * len(group)) for group in groups.values()))
    remaining = dict(zip(groups, map(iter, answers), strict=True))
    return [next(remaining[tag]) for tag in tags]


async def _apply_together(backend: Backend, operations: list[AnyRecordOperation], reply_bytes: int) -> list[Result]:
    results: list[Result] = [_DEFERRED] * len(operations)
    pending = dict.fromkeys(range(len(operations)), b"")  # by index, the records that each has been let past
    while pending:
        try:
            replies = await _run(backend, [(operations[n], passed) for n, passed in pending.items()], reply_bytes)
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
        if unmigrated:
            errors = await asyncio.gather(*(_try_to_migrate(backend, operations[n]) for n in unmigrated))
            for n, failure in zip(unmigrated, errors, strict=True):
                if failure:
                    results[n] = failure
                    del again[n]
        pending = again
    return results


async def _run(backend: Backend, operations: list[tuple[AnyRecordOperation, bytes]], reply_bytes: int) -> Any:
    keys: list[str] = []
    args: list[Argument] = [int(backend.admits_claims), reply_bytes]
    size = 0
    for operation, passed in operations:
        head, tail = pack_operation(operation)
        keys += record_keys(operation.resource, operation.key)
        args += head + passed, tail
        size += len(tail)
    return await backend.run(APPLY, keys, args, size)


async def _try_to_migrate(backend: Backend, operation: AnyRecordOperation) -> Result | None:
    try:
        await migrate(backend, operation.resource, operation.key)
    except BackendError as error:
        return failures(error, 1)[0]
    return None


def _read_reply(operation: AnyRecordOperation, reply: Any, passed: bytes) -> Result | bytes:
    """The operation's result, or the records to let it past when it is sent again."""
    if type(reply) is int:
        return passed if reply == ASK_AGAIN else (_VERDICTS if type(operation) is Claim else _HELD)[reply]
    if type(reply) is list:
        assert type(operation) is Claim
        if verdict := decide(operation, map(read_rival, reply)):
            return verdict
        now_passed = pack_passed(operation, reply)
        # The script shows the same records twice only when there are too many to see them all, which leaves doubt.
        return now_passed if now_passed != passed else _VERDICTS[Outcome.KEY_REUSED]
    return reply if type(reply) is Failure else Failure(reply.decode(errors="replace"))
