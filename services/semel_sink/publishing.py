"""Publishing: from what a producer sent to what it is told."""

from typing import Literal

import msgspec

from semel_core.json_api import RETRY_AFTER_SECONDS, store_problem
from semel_core.problems import Problem
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.queues import Admission, Publish, Published, Row, stored_size
from semel_sink.messages import make_row, message_id, show_id
from semel_sink.rows import Submission
from semel_sink.worker import Worker

Status = Literal["accepted", "duplicate", "skipped", "late"]
_STATUSES: dict[Admission, Status] = {
    Admission.ACCEPTED: "accepted",
    Admission.DUPLICATE: "duplicate",
    Admission.LATE: "late",
}


class Receipt(msgspec.Struct, rename="camel", gc=False):
    message_id: str | None
    status: Status
    sequence: int | None  # None where the message is not in the queue, or no longer


async def publish(store: StoreClient, worker: Worker, submissions: list[Submission]) -> list[Receipt]:
    sink, dynamic = worker.config.resource, worker.config.dynamic
    deduplicate = dynamic.deduplication.enabled
    rows = [
        make_row(sink, envelope, producer_id, ordering_key, first_sent_at, deduplicate=deduplicate)
        for envelope, producer_id, ordering_key, first_sent_at in submissions
        if envelope is not None
    ]
    published = await _enqueue(store, worker, rows) if rows else Published([], [])
    outcomes = zip(rows, published.admissions, published.sequences, strict=True)
    receipts = []
    for envelope, producer_id, _, _ in submissions:
        if envelope is None:
            receipts.append(Receipt(producer_id and show_id(message_id(sink, producer_id)), "skipped", None))
            continue
        row, admission, sequence = next(outcomes)
        # A random id can only meet itself, when this very publish was sent to the store twice.
        status = _STATUSES[admission] if producer_id else "accepted"
        receipts.append(Receipt(show_id(row.id), status, sequence or None))
    return receipts


async def _enqueue(store: StoreClient, worker: Worker, rows: list[Row]) -> Published:
    dynamic = worker.config.dynamic
    limit, size = dynamic.max_backlog_bytes, sum(map(stored_size, rows))
    window_ms = round(dynamic.deduplication.window * 1000)
    try:
        published = await store.call(Publish(worker.config.resource, rows, limit, window_ms), size)
    except StoreUnavailable as error:
        raise store_problem(error) from error
    worst = max(published.admissions)
    if worst == Admission.STORE_FULL:
        detail = "Redis is too full to take more messages. Nothing was published: try again as backlogs drain."
        raise Problem(429, "store-full", detail, retry_after=RETRY_AFTER_SECONDS)
    if worst == Admission.BACKLOG_FULL and size > limit:
        detail = f"This takes {size} bytes, more than the sink's whole maxBacklogBytes of {limit}."
        raise Problem(413, "request-too-large", detail)
    if worst == Admission.BACKLOG_FULL:
        detail = (
            f"The sink's backlog, dead letters included, has no room within its maxBacklogBytes of {limit}. "
            "Nothing was published: try again as it drains."
        )
        raise Problem(429, "backlog-full", detail, retry_after=RETRY_AFTER_SECONDS)
    worker.wake.set()
    return published
