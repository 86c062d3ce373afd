"""Key records: claims, and the responses that complete them."""

import asyncio
import struct
from collections import defaultdict
from typing import Any

from semel_core.store.records import (
    Abandon,
    AnyRecordOperation,
    Claim,
    Complete,
    Held,
    Outcome,
    Release,
    Renew,
    Verdict,
)
from semel_core.store.wire import Deferred, Failure, Result
from semel_store.backend import Argument, Backend, BackendError, Script
from semel_store.failures import failures

APPLY = Script("records/record.lua", "records/apply.lua")
MAX_REPLY_BYTES = 4 * 2**20  # of replayed responses in one batch; the rest wait for the next
ANY_REPLY_BYTES = 2**31

_head = struct.Struct(">B16s16s16s16s8sQQ?H").pack
_KINDS = {Claim: 1, Renew: 2, Complete: 3, Abandon: 4, Release: 5}
_DEFERRED = Deferred()
_VERDICTS: dict[int, Result] = {-1: _DEFERRED, **{outcome: Verdict(outcome) for outcome in Outcome}}
_HELD = (Held(False), Held(True))


def record_keys(policy: str, key: bytes) -> tuple[str, str]:
    """The key's hash and its set of unfinished claims. The first byte spreads a policy over 256 hash slots."""
    digest = key.hex()
    return f"semel:key:{{{policy}:{digest[:2]}}}:{digest}", f"semel:unfinished:{{{policy}:{digest[:2]}}}"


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
    keys: list[str] = []
    args: list[Argument] = [int(backend.admits_claims), reply_bytes]
    size = 0
    for operation in operations:
        head, tail = _pack(operation)
        keys += record_keys(operation.resource, operation.key)
        args += head, tail
        size += len(tail)
    try:
        replies = await backend.run(APPLY, keys, args, size)
    except BackendError as error:
        return failures(error, len(operations))
    return list(map(_result, operations, replies))


def _pack(op: AnyRecordOperation) -> tuple[bytes, bytes]:
    kind = _KINDS[type(op)]
    if type(op) is Claim:
        terms = (op.request, op.identified_by, op.run_ms, op.retention_ms, op.reexecute)
        return _head(kind, op.key, op.caller, op.owner, *terms, 0), op.note
    if type(op) is Complete:
        return _head(kind, op.key, op.caller, op.owner, b"", b"", 0, 0, False, op.status), op.response
    run_ms = op.run_ms if type(op) is Renew else 0
    return _head(kind, op.key, op.caller, op.owner, b"", b"", run_ms, 0, False, 0), b""


def _result(operation: AnyRecordOperation, reply: Any) -> Result:
    if type(reply) is int:
        return _VERDICTS[reply] if type(operation) is Claim else _HELD[reply]
    if type(reply) is list:
        return Verdict(*reply)
    return Failure(reply.decode(errors="replace"))
