"""Operations as `apply.lua` takes them, and records as it gives them. No I/O."""

import struct
from collections.abc import Iterable
from typing import Any

from semel_core.store.records import Abandon, AnyRecordOperation, Claim, Complete, Release, Renew
from semel_store.records.decisions import StoredRecord, Terms, is_replaced, terms_of

# The kind, key, owner, terms, run, retention, status and where a redirect came from.
_head = struct.Struct(">B16s16s16s16s8s16sQQQH8s").pack
_KINDS = {Claim: 1, Renew: 2, Complete: 3, Abandon: 4, Release: 5}
_HEADER = struct.Struct(">2x?xH18x16s16s16s8s16sQ8s")  # that of `record.lua`, less its times


def pack_operation(op: AnyRecordOperation) -> tuple[bytes, bytes]:
    """Its head and its tail."""
    kind = _KINDS[type(op)]
    if type(op) is Claim:
        return _head(kind, op.key, op.owner, *terms_of(op), op.run_ms, op.retention_ms, 0, b""), op.note
    if type(op) is Complete:
        return _head(
            kind, op.key, op.owner, op.caller, b"", b"", b"", 0, 0, 0, op.status, op.redirected_from
        ), op.response
    run_ms = op.run_ms if type(op) is Renew else 0
    return _head(kind, op.key, op.owner, op.caller, b"", b"", b"", 0, run_ms, 0, 0, b""), b""


def read_rival(rival: list[Any]) -> StoredRecord:
    state, header, response = rival
    resolved, status, owner, *terms, redirected_from = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    return StoredRecord(state, resolved, status, redirected_from, owner, Terms(*terms), response)


def pack_passed(claim: Claim, rivals: Iterable[list[Any]]) -> bytes:
    """The headers of records that let the claim run, each after R if the claim replaces it and K if it is kept."""
    return b"".join((b"R" if is_replaced(read_rival(rival), claim) else b"K") + rival[1] for rival in rivals)
