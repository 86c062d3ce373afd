"""Operations on key records.

The store sees digests only. A key has one record for each caller, and beside them one for each request,
which holds that request back when it comes again with other credentials.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta

from semel_core.store.wire import Count, Digest, Operation, R, Resource, Result

MAX_RESPONSE_BYTES = 32 * 2**20
UNIDENTIFIED = bytes(8)


class Outcome(IntEnum):
    CLAIMED = 0  # the owner may run the request
    REPLAY = 1  # finished: `status`, and `response` unless it was not stored
    KEY_REUSED = 2  # this caller used the key for another request
    IN_FLIGHT = 3
    UNKNOWN = 4  # claimed, and never completed in time
    CALLER_CHANGED = 5  # finished for other credentials: `status`
    RELEASED = 6  # this owner has released the claim already
    FULL = 7  # Redis has no room for a new claim


class Verdict(Result):
    outcome: Outcome
    status: int = 0
    response: bytes = b""


class ResentVerdict(Verdict):
    """The client's mark on the verdict of a claim that it sent more than once: an earlier copy may yet land."""


class Held(Result):
    """Whether the record was this owner's. It is not once it has been freed, taken over or has expired."""

    held: bool


class RecordOperation(Operation[R]):
    resource: Resource  # the policy
    key: Digest
    caller: Digest
    owner: Digest  # random, and new for each claim


class Claim(RecordOperation[Verdict]):
    request: Digest
    # Names the scope setting that identified the caller. Callers that the same one tells apart may send the
    # same request; with UNIDENTIFIED (mere credentials) the request is held back.
    identified_by: Annotated[bytes, Meta(min_length=8, max_length=8)]
    run_ms: Count  # in flight for this long unless renewed, then unknown
    retention_ms: Count  # counted from the completion, or from the end of the run
    reexecute: bool  # take over a claim whose outcome is unknown
    note: Annotated[bytes, Meta(max_length=4096)]  # a MessagePack [key, method, path], kept until completion


class Renew(RecordOperation[Held]):
    """Keep the claim in flight for at least `run_ms` from now. It never recreates a record."""

    run_ms: Count


class Complete(RecordOperation[Held]):
    """Store the answer, even a late one. `response` is opaque, begins with its format, and is empty if too large."""

    status: Annotated[int, Meta(ge=100, le=999)]
    response: Annotated[bytes, Meta(max_length=MAX_RESPONSE_BYTES)]


class Abandon(RecordOperation[Held]):
    """The request was written and no whole answer came: the outcome is unknown from now on."""


class Release(RecordOperation[Held]):
    """Free the key, and refuse this owner's claim should a stalled copy of it still land."""


AnyRecordOperation = Claim | Renew | Complete | Abandon | Release
AnyRecordResult = Verdict | Held
