"""Operations on message queues and their catalogs.

The sink writes and reads envelopes and progress. The store looks only at the format with which progress begins.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

from semel_core.store.wire import Count, Digest, Operation, R, Resource, Result

MAX_SCRIPT_ROWS = 1000  # keeps a script to milliseconds, and far below the 8,000 values that Lua can unpack
LEASE_MS = 10_000  # how long a dead replica's messages wait for another one
NEWER_FORMAT_MS = 5000  # how long a message that cannot be read sleeps before it is offered to a replica again
LEASE_TOKEN_BYTES = 8
MESSAGE_HEADER_BYTES = 8
BUCKETS_PER_WINDOW = 16  # more would forget ids closer to the end of the window, but each is a filter to ask
MIN_BUCKET_MS = 2000

Rows = Meta(max_length=MAX_SCRIPT_ROWS)


class Fields(Struct, array_like=True, gc=False):
    pass


class QueueOperation(Operation[R]):
    resource: Resource  # the sink


class Row(Fields):
    id: Digest
    remember: bool  # whether the catalog takes part; a random id cannot come again
    first_sent_at: Count  # 0 when the producer did not say
    ordering_key: Annotated[bytes, Meta(max_length=16)]  # a digest, or empty
    envelope: bytes


def stored_size(row: Row) -> int:
    """What a row adds to the backlog's bytes."""
    return MESSAGE_HEADER_BYTES + len(row.ordering_key) + len(row.envelope)


class Admission(IntEnum):
    ACCEPTED = 0
    DUPLICATE = 1
    LATE = 2
    BACKLOG_FULL = 3
    STORE_FULL = 4


class Published(Result):
    admissions: list[Admission]
    sequences: list[int]  # 0 where the row is not in the queue


class Publish(QueueOperation[Published]):
    """Enqueue the new rows. Either all of them find room or none does."""

    rows: list[Row]
    max_backlog_bytes: Count
    window_ms: Count


class Settings(Struct, frozen=True):
    """What the store enforces across replicas. The newest (created, generation) that it has been shown wins."""

    created: Count
    generation: Count
    digest: str  # of the spec: another one is an edit
    suspended: bool
    max_in_flight: Count
    rate_interval_ms: float  # between attempts; 0 for no limit
    rate_burst: Count
    probe_interval_ms: Count  # between attempts while the receiver is down
    new_probe_interval_ms: Count  # how long retries may keep new messages from being probes


class Clock(Fields):
    now: int
    paused_ms: int  # how long the sink has ever been stopped, suspended or held
    epoch: int  # counts resumptions, each of which renews all budgets
    resumed_at: int = 0  # when the last one was asked for


class Fate(IntEnum):
    SLEEP = 0
    DEAD_LETTER = 1
    STOP = 2


class Undelivered(Fields):
    lease: bytes
    fate: Fate
    due: Count
    epoch: Count
    progress: bytes  # empty leaves it as it is
    unreadable: bool = False  # its format is newer than the replica, which made no attempt


class LeaseReport(Struct, array_like=True):
    """What a replica has to tell since its last exchange."""

    delivered: Annotated[list[bytes], Rows] = []
    undelivered: Annotated[list[Undelivered], Rows] = []
    renew: Annotated[list[bytes], Rows] = []
    hold_ms: Count = 0  # the receiver's Retry-After
    outages: Count = 0  # messages whose first attempt found the receiver down


class Leased(Result):
    clock: Clock
    leases: list[bytes]  # each begins with its message's id
    envelopes: list[bytes]
    progress: list[bytes]  # each is empty if its message was never attempted or redriven; the last may be left out
    lost: list[bytes]  # leases that could not be renewed
    wake_in_ms: int  # when more may be leased; -1 if that is not a matter of time
    failing: bool
    retime: bool  # sleeping retries still go by older settings
    last_sequence: int = 0  # of the messages that had been published by then
    from_ready: int = 0  # this many of the last messages have not been leased since they were published or redriven


class SettleAndLease(QueueOperation[Leased], tag="Exchange"):
    """Settle and renew leases, then take new ones. The last message may overshoot `max_bytes`."""

    # Random. Sent again after a lost answer, it brings the same leases, which would otherwise be stranded.
    token: Annotated[bytes, Meta(min_length=LEASE_TOKEN_BYTES, max_length=LEASE_TOKEN_BYTES)]
    settings: Settings
    report: LeaseReport
    max_messages: Annotated[int, Meta(ge=0, le=MAX_SCRIPT_ROWS)]
    max_bytes: Count


class Sleeper(Fields):
    id: Digest
    due: Count
    progress: bytes


class Retimed(Fields):
    id: Digest
    old_due: Count
    new_due: Count


class SleeperPage(Result):
    clock: Clock
    sleepers: list[Sleeper]
    bookmark: str  # empty when there is nothing left to do


class Retime(QueueOperation[SleeperPage]):
    """Apply the new times of the page with this bookmark, and get the next page."""

    digest: str
    bookmark: str
    retimed: Annotated[list[Retimed], Rows]


class Done(Result):
    pass


class Backlogs(Result):
    present: list[bool]


class FindBacklogs(Operation[Backlogs], tag="Survey"):
    """Which of these sinks have unacknowledged messages: the cheapest way to look for work."""

    resources: list[Resource]


def bucket_span(window_ms: int) -> int:
    """How long a catalog's bucket stays open. It must be tidied at least this often to age at the true rate."""
    return max(window_ms // BUCKETS_PER_WINDOW, MIN_BUCKET_MS)


class ExpireDedupIds(QueueOperation[Done], tag="Tidy"):
    """Let the catalog age: seal its open bucket when due, and collect those behind the watermark."""

    window_ms: Count


class QueueStatus(Result):
    stopped: bool
    backlog_messages: int
    backlog_bytes: int
    in_flight: int
    dead_letters: int
    acknowledged_through: int
    lag_ms: int
    failing_id: bytes  # the oldest failing message, or empty
    failing_progress: bytes
    now: int = 0
    held_until: int = 0  # by a Retry-After
    receiver_down: bool = False
    failing: int = 0
    ready: int = 0  # messages that wait only for their turn
    first_due: int = -1  # of the sleeping retries, if there are any


class Inspect(QueueOperation[QueueStatus]):
    pass


class Resume(QueueOperation[Done]):
    """End a stop or a hold, renew all budgets and wake the sleeping retries."""

    asked_at: Count = 0  # stays the same if the operation is repeated; 0 for now


class DeadLetter(Fields):
    id: bytes
    sequence: int
    published_at: int  # 0 if the message is in a newer format
    envelope: bytes  # then empty
    progress: bytes


class DeadLetterPage(Result):
    letters: list[DeadLetter]
    more: bool


class ListDeadLetters(QueueOperation[DeadLetterPage]):
    after_sequence: Count
    limit: Annotated[int, Meta(ge=1, le=MAX_SCRIPT_ROWS)]


class Redriven(Result):
    count: int
    looked_at: int  # how many of the named ids
    through_sequence: int  # to ask for the next page with; 0 when there is none
    refused: int = 0  # letters in a newer format, which stay where they are
    after_sequence: int = 0  # also for the next page, which starts behind the refused ones


class Redrive(QueueOperation[Redriven]):
    """Queue dead letters again: those named, or else a page of those up to a sequence (0 for all there are)."""

    ids: Annotated[list[Digest], Rows]
    through_sequence: Count = 0
    progress: bytes = b""  # takes the place of each letter's own
    after_sequence: Count = 0


class MessageState(IntEnum):
    READY = 0
    IN_FLIGHT = 1
    ASLEEP = 2
    BEHIND = 3  # another with its ordering key
    READY_OR_BEHIND = 4  # only a search of the backlog could tell
    DEAD = 5


class StoredMessage(DeadLetter):
    place: MessageState
    due: int  # if it is asleep
    behind: bytes  # the id ahead of it, or empty
    blocks: bool  # another waits behind it


class MessagePage(Result):
    now: int
    messages: list[StoredMessage]
    more: bool


class ListMessages(QueueOperation[MessagePage]):
    after_sequence: Count
    limit: Annotated[int, Meta(ge=1, le=MAX_SCRIPT_ROWS)]
    only_failing: bool


class FindMessage(QueueOperation[MessagePage]):
    """In the backlog or among the dead letters."""

    id: Digest


class Skipping(IntEnum):
    SEARCHING = 0
    SET_ASIDE = 1  # by now or earlier
    CUT_SHORT = 2  # set aside while it was leased
    NOT_FOUND = 3


class Skipped(Result):
    outcomes: list[Skipping]
    cursors: tuple[int, int]


class Skip(QueueOperation[Skipped]):
    """One step of setting messages aside as dead letters. Send those still searched for again, with the cursors."""

    ids: Annotated[list[Digest], Rows]
    progress: bytes  # for those that have none
    cursors: tuple[Count, Count] = (0, 0)


class PurgePlan(Result):
    count: int
    through_sequence: int


class PlanPurge(QueueOperation[PurgePlan]):
    backlog_too: bool
    ids: Annotated[list[Digest], Rows]  # of dead letters; none for all


class Purged(Result):
    count: int
    left: int


class Purge(QueueOperation[Purged]):
    """One step of discarding what was planned."""

    backlog_too: bool
    ids: Annotated[list[Digest], Rows]
    through_sequence: Count


class Forgetting(IntEnum):
    GONE = 0
    IN_USE = 1  # it has taken a message since the purge began, and stays
    DRAINING = 2  # a replica has yet to notice that its lease is gone
    CATALOG_LEFT = 3


class Forgotten(Result):
    outcome: Forgetting


class Forget(QueueOperation[Forgotten]):
    """One step of deleting the catalog and the state of a deleted sink, once it is purged up to this sequence."""

    through_sequence: Count


AnyQueueOperation = (
    Publish | SettleAndLease | Retime | FindBacklogs | ExpireDedupIds | Inspect | Resume | ListDeadLetters | Redrive
    | ListMessages | FindMessage | Skip | PlanPurge | Purge | Forget
)  # fmt: skip
AnyQueueResult = (
    Published | Leased | SleeperPage | Done | Backlogs | QueueStatus | DeadLetterPage | Redriven
    | MessagePage | Skipped | PurgePlan | Purged | Forgotten
)  # fmt: skip
