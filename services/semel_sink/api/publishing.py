"""Stores a producer's messages, and builds their receipts."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import msgspec

from semel_core.api.fastapi_app import store_problem
from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.endpoints import NO_ENDPOINT, PublishToTenants
from semel_core.store.queues import Admission, Inspect, Publish, Published, Row, publish_operation, stored_size
from semel_sink.delivery.worker import Worker
from semel_sink.messages import Submission, fanned_out_id, format_id, make_row, make_tenant_row, message_id

SHOWN_TENANTS = 3  # A problem's detail names this many. Its `tenants` has all of them.

AnyRow = TypeVar("AnyRow", bound=Row)
Status = Literal["accepted", "duplicate", "skipped", "late"]
_STATUSES: dict[Admission, Status] = {
    Admission.UNSUBSCRIBED: "skipped",
    Admission.ACCEPTED: "accepted",
    Admission.DUPLICATE: "duplicate",
    Admission.LATE: "late",
}
# A random id is a duplicate only if this publish was resent to the store, which counts as accepted.
_STATUSES_WITHOUT_ID: dict[Admission, Status] = _STATUSES | {
    Admission.DUPLICATE: "accepted",
    Admission.LATE: "accepted",
}


class Receipt(msgspec.Struct, rename="camel", gc=False):
    message_id: str | None
    status: Status
    sequence: int | None  # None where the message is not in the queue, or no longer


class TenantReceipt(Receipt):
    deliveries: int  # This many of the tenant's endpoints subscribe to the event type.


async def publish(store: StoreClient, worker: Worker, submissions: list[Submission]) -> Sequence[Receipt]:
    if worker.intake.has_endpoints:
        return await _publish_to_tenants(store, worker, submissions)
    sink, deduplicate = worker.intake.sink, worker.intake.deduplicate
    rows = [make_row(sink, one, deduplicate=deduplicate) for one in submissions if one.envelope is not None]
    published = await _store_rows(store, worker, publish_operation, rows)
    receipts, at = [], 0
    for one in submissions:
        if one.envelope is None:
            receipts.append(Receipt(one.producer_id and format_id(message_id(sink, one.producer_id)), "skipped", None))
            continue
        status = (_STATUSES if one.producer_id else _STATUSES_WITHOUT_ID)[published.admissions[at]]
        receipts.append(Receipt(format_id(rows[at].id), status, published.sequences[at] or None))
        at += 1
    return receipts


async def _publish_to_tenants(store: StoreClient, worker: Worker, submissions: list[Submission]) -> list[TenantReceipt]:
    sink, deduplicate = worker.intake.sink, worker.intake.deduplicate
    rows = [make_tenant_row(sink, one, deduplicate=deduplicate) for one in submissions if one.envelope is not None]
    published = await _store_rows(store, worker, PublishToTenants, rows)
    results = zip(rows, published.admissions, published.sequences, published.deliveries, strict=True)
    receipts = []
    for one in submissions:
        if one.envelope is None:
            id = one.producer_id and format_id(fanned_out_id(sink, one.producer_id))
            receipts.append(TenantReceipt(id, "skipped", None, 0))
            continue
        row, admission, sequence, deliveries = next(results)
        status = (_STATUSES if one.producer_id else _STATUSES_WITHOUT_ID)[admission]
        receipts.append(TenantReceipt(format_id(row.stem + NO_ENDPOINT), status, sequence or None, deliveries))
    return receipts


async def _store_rows(
    store: StoreClient, worker: Worker, operation: Callable[[str, list[AnyRow], int, int], Publish], rows: list[AnyRow]
) -> Published:
    if not rows:
        return Published([], [])
    intake = worker.intake
    sink, limit, size = intake.sink, intake.max_backlog_bytes, sum(map(stored_size, rows))
    worker.expect_messages()
    worker.publishes.begin()
    try:
        published = await store.call(operation(sink, rows, limit, intake.window_ms), size)
    except StoreUnavailable as error:
        raise store_problem(error) from error
    finally:
        worker.publishes.end()
    if max(published.admissions) not in _STATUSES:
        if published.deliveries:
            size = sum(stored_size(row) * copies for row, copies in zip(rows, published.deliveries, strict=True))
        raise await _refusal(store, sink, published, size, limit)
    worker.notify_published(max(published.sequences))
    return published


async def _refusal(store: StoreClient, sink: str, published: Published, size: int, limit: int) -> Problem:
    admission = max(published.admissions)
    if admission == Admission.HAS_ENDPOINTS:
        detail = (
            f"{sink} has a url now, but still has endpoints or their messages. Nothing was published. Put `endpoints` "
            f"back, or delete the endpoints and discard their messages with `semel sinks purge {sink}`."
        )
        return Problem(409, "wrong-sink-kind", detail)
    if size > limit:
        copies = ", with a copy for each endpoint" if published.deliveries else ""
        detail = f"This takes {size} bytes{copies}, more than the sink's whole maxBacklogBytes of {limit}."
        return Problem(413, "request-too-large", detail)
    if admission == Admission.TENANT_FULL:
        return _tenant_full(published.full_tenants)
    if admission == Admission.STORE_FULL:
        detail = (
            "This sink's share of Redis has no room for these messages. Nothing was published: try again. Room comes "
            "back as its backlog is delivered, its dead letters are redriven or purged and its ids leave the "
            "deduplication window, or when Redis gets more memory."
        )
        return Problem(429, "store-full", detail, retry_after=RETRY_AFTER_SECONDS)
    detail = f"Nothing was published. {await backlog_full_detail(store, sink, limit)}"
    return Problem(429, "backlog-full", detail, retry_after=RETRY_AFTER_SECONDS)


def _tenant_full(tenants: list[str]) -> Problem:
    named = ", ".join(tenants[:SHOWN_TENANTS]) + (" and others" if len(tenants) > SHOWN_TENANTS else "")
    detail = (
        f"A tenant may hold no more than the sink has left, and there is no room for more of {named}. Nothing was "
        "published: send other tenants' messages apart, and try these again. Room comes back as the tenant's backlog "
        "is delivered and its dead letters are redriven or purged, or with more maxBacklogBytes or memory for Redis."
    )
    return Problem(429, "tenant-full", detail, retry_after=RETRY_AFTER_SECONDS, tenants=tenants)


async def backlog_full_detail(store: StoreClient, sink: str, limit: int) -> str:
    """Say what fills the backlog and what makes room. Waiting does not help against dead letters."""
    full = f"The sink's backlog has no room within its maxBacklogBytes of {limit}"
    try:
        queue = await store.call(Inspect(sink))
    except StoreUnavailable:
        return f"{full}, which counts dead letters and scheduled messages too."
    dead, total = queue.dead_letters, queue.dead_letters + queue.backlog_messages + queue.scheduled
    clear = f"redrive or purge them, with `semel sinks redrive {sink}` or `semel sinks purge {sink} --dead-letters`"
    if dead > total / 2:
        return f"{full}. Dead letters make up {dead:,} of its {total:,} messages, and do not drain: {clear}."
    if queue.scheduled > total / 2:
        advice = f"{queue.scheduled:,} of its {total:,} messages are scheduled for later: raise maxBacklogBytes."
    else:
        advice = "Try again as it drains."
    # A few large dead letters can take more room than many waiting messages.
    return f"{full}. {advice}" + (f" Its dead letters ({dead:,}) take room too: {clear}." if dead else "")
