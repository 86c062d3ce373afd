"""The usual claim as one plain Redis command, `SET ... NX GET`, with no script. No I/O.

If the key is unused, the command claims it. If it holds this very request's success, the reply is the replay. Every
other case goes on to `apply.lua`.

A plain command cannot read Redis's clock, count, or index. So the record has no claimed_at, and its length of run in
place of ends_at; scripts work both out from when the key expires. The first script that meets such a record, other than
to complete it, *registers* it: it enters the ledger and the set of unfinished claims.
"""

import struct
from functools import lru_cache
from typing import Any

from semel_core.store.records import Claim, Outcome, Verdict
from semel_store.backend.calls import Command
from semel_store.record_keys import SLOTS, record_key, slot_key
from semel_store.records.decisions import State, terms_of

SHORTEST_RUN_MS = 1000  # A shorter claim could lapse before it has been registered.

_FORMAT, _HEADER_BYTES = 2, 112
_CLAIMED = Verdict(Outcome.CLAIMED)
_REPLAY = Outcome.REPLAY
_FINISHED = bytes([_FORMAT, State.DONE])
_CALLER_AND_REQUEST = slice(40, 72)
_pack_terms = struct.Struct(">16s16s16s8s16sQ8x").pack


@lru_cache(maxsize=1024)
def _start(run_ms: int, retention_ms: int) -> bytes:
    """The header of `record.lua` up to its owner."""
    return bytes([_FORMAT, State.RUNNING, 0, _HEADER_BYTES]) + bytes(8) + run_ms.to_bytes(6) + retention_ms.to_bytes(6)


def claim_command(claim: Claim) -> Command:
    run_ms, retention_ms = claim.run_ms, claim.retention_ms
    terms = _pack_terms(claim.owner, *terms_of(claim))
    value = b"".join((_start(run_ms, retention_ms), terms, claim.note))
    return "SET", record_key(claim.resource, claim.key), value, "NX", "GET", "PX", run_ms + retention_ms


@lru_cache(maxsize=1024)
def generation_lists(policy: str) -> list[str]:
    """By slot, the key that exists if some of its keys have moved to where a plain command does not look."""
    return [slot_key("unfinished", policy, slot) for slot in SLOTS]


def read_reply(claim: Claim, stored: Any, generations: Any) -> Verdict | None:
    """The verdict, or None if it takes a script. A stored success of the same caller and request overrules all else."""
    if stored is None:
        return _CLAIMED if generations is None else None
    if type(stored) is not bytes or not stored.startswith(_FINISHED):
        return None
    status = stored[4] << 8 | stored[5]
    if 200 <= status < 300 and stored[_CALLER_AND_REQUEST] == claim.caller + claim.request:
        return Verdict(_REPLAY, status, stored[stored[3] :])
    return None
