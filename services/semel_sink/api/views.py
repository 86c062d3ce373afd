"""What the API shows of a sink and its messages. No I/O."""

import base64
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from semel_core.api.views import View, moment
from semel_core.store import queues
from semel_core.store.queues import MessageState
from semel_sink.api.diagnosis import Circumstances, Code, causes
from semel_sink.delivery.retry import FORMAT, NO_EPOCH, Progress, decode_progress
from semel_sink.messages import Envelope, NewerFormat, format_id, open_envelope

START_BYTES = 256  # of a payload in a list, which is enough to recognise it
SKIPPED = "skipped"  # the error of a dead letter that has not failed since it was published or redriven
_IF_READABLE = "Null if the message is in a newer format."
_HEADERS = "The other headers of its publish that go out with it, such as content-encoding."

StateName = Literal["ready", "in-flight", "sleeping", "behind", "queued", "dead"]
_STATES: dict[MessageState, StateName] = {
    MessageState.READY: "ready",
    MessageState.IN_FLIGHT: "in-flight",
    MessageState.ASLEEP: "sleeping",
    MessageState.BEHIND: "behind",
    MessageState.READY_OR_BEHIND: "queued",
    MessageState.DEAD: "dead",
}


class Cause(View):
    code: Code
    detail: str


class SinkStatus(View):
    state: Literal["Running", "Stopped", "Suspended"]
    backlog_messages: int = Field(description="Accepted, and neither delivered nor set aside.")
    backlog_bytes: int = Field(description="What counts towards maxBacklogBytes: the backlog and the dead letters.")
    in_flight: int
    dead_letters: int
    acknowledged_through: int = Field(description="Every sequence up to this one is delivered or set aside.")
    lag_seconds: float = Field(description="The age of the oldest message in the backlog.")
    error: str | None = Field(description="Of the oldest failing delivery.")
    failing_messages: int = Field(description="In the backlog, with a last attempt that failed.")
    next_attempt_at: datetime | None = Field(description="When the first sleeping retry is due.")
    held_until: datetime | None = Field(description="While the receiver's Retry-After holds every delivery.")
    receiver_down: bool = Field(description="Only one message at a time is tried, until one is delivered.")
    secret_error: str | None = Field(description="Why the sink's Secrets cannot be used.")
    causes: list[Cause] = Field(description="Why messages are not moving, the one to deal with first leading.")


class NamedSinkStatus(SinkStatus):
    namespace: str
    name: str


class Sinks(View):
    sinks: list[NamedSinkStatus]


class Attempt(View):
    at: datetime
    status: int | None
    error: str


class DeadLetter(View):
    message_id: str
    sequence: int
    published_at: datetime | None = Field(description=_IF_READABLE)
    content_type: str | None
    headers: dict[str, str] = Field(description=_HEADERS)
    payload_base64: str | None = Field(description=_IF_READABLE)
    error: str
    attempts: list[Attempt] = Field(description="The most recent ones, oldest first.")
    response: str = Field(description="The start of the last attempt's response body.")


class DeadLetters(View):
    dead_letters: list[DeadLetter]
    next_after: int | None = Field(description="Give it as `after` to get the next page.")


class Message(View):
    message_id: str
    sequence: int
    published_at: datetime | None = Field(description=_IF_READABLE)
    age_seconds: float | None = Field(description=_IF_READABLE)
    state: StateName = Field(description="`queued` is `ready` or `behind`, too deep in the backlog to tell which.")
    behind: str | None = Field(description="The message with its ordering key that it waits for.")
    blocks_others: bool = Field(description="Another message with its ordering key waits for it.")
    next_attempt_at: datetime | None = Field(description="Of a sleeping one, unless the sink is paused by then.")
    error: str | None
    attempts: list[Attempt] = Field(description="The most recent ones, oldest first.")
    response: str = Field(description="The start of the last attempt's response body.")
    content_type: str | None
    headers: dict[str, str] = Field(description=_HEADERS)
    payload_bytes: int | None = Field(description=_IF_READABLE)
    payload_start: str = Field(description=f"Its first {START_BYTES} bytes, read as UTF-8.")


class WholeMessage(Message):
    payload_base64: str | None = Field(description=_IF_READABLE)


class Messages(View):
    messages: list[Message]
    next_after: int | None = Field(description="Give it as `after` to get the next page.")


class Redriven(View):
    redriven: int
    newer_format: int | None = Field(default=None, description="Only if so many stay, for a newer Semel to redrive.")
    bookmark: str | None = Field(default=None, description="Only if there is more to do.")


class Skipped(View):
    skipped: list[str] = Field(description="The named messages that are dead letters now.")
    were_in_flight: list[str] = Field(description="Those whose attempt was under way, and may reach the receiver.")
    not_found: list[str] = Field(description="Delivered or purged, or never published.")
    bookmark: str | None = Field(description="Null unless there is more to do.")


class Purged(View):
    purged: int
    left: int
    sink_exists: bool = Field(description="If not, purging everything also deletes its catalog and its sequence.")
    bookmark: str | None = Field(description="Null unless there is more to do.")


def sink_status(queue: queues.QueueStatus, sink: Circumstances) -> SinkStatus:
    error = None
    if queue.failing_id:
        # Only a message that cannot be read is failing without an error of its own.
        error = f"message {format_id(queue.failing_id)}: {_progress(queue.failing_progress).error or NewerFormat()}"
    return SinkStatus(
        state="Suspended" if sink.suspended else "Stopped" if queue.stopped else "Running",
        backlog_messages=queue.backlog_messages,
        backlog_bytes=queue.backlog_bytes,
        in_flight=queue.in_flight,
        dead_letters=queue.dead_letters,
        acknowledged_through=queue.acknowledged_through,
        lag_seconds=queue.lag_ms / 1000,
        error=sink.fault or error,
        failing_messages=queue.failing,
        next_attempt_at=moment(max(queue.first_due, queue.now)) if queue.first_due >= 0 else None,
        held_until=moment(queue.held_until) if queue.held_until > queue.now else None,
        receiver_down=queue.receiver_down,
        secret_error=sink.fault,
        causes=[Cause(code=code, detail=detail) for code, detail in causes(queue, sink).items()],
    )


def dead_letter(letter: queues.DeadLetter) -> DeadLetter:
    envelope, progress = _envelope(letter), _progress(letter.progress)
    return DeadLetter(
        **_common(letter, envelope, progress),
        payload_base64=_base64(envelope),
        error=(progress.error or SKIPPED) if envelope else str(NewerFormat()),
    )


def message(stored: queues.StoredMessage, now: int) -> Message:
    envelope, progress = _envelope(stored), _progress(stored.progress)
    error = progress.error or (SKIPPED if stored.place is MessageState.DEAD else None)
    return Message(
        **_common(stored, envelope, progress),
        age_seconds=max(now - stored.published_at, 0) / 1000 if stored.published_at else None,
        state=_STATES[stored.place],
        behind=format_id(stored.behind) or None,
        blocks_others=stored.blocks,
        next_attempt_at=moment(max(stored.due, now)) if stored.place is MessageState.ASLEEP else None,
        error=error if envelope else str(NewerFormat()),
        payload_bytes=len(envelope.payload) if envelope else None,
        payload_start=envelope.payload[:START_BYTES].decode(errors="replace") if envelope else "",
    )


def whole_message(stored: queues.StoredMessage, now: int) -> WholeMessage:
    return WholeMessage(**vars(message(stored, now)), payload_base64=_base64(_envelope(stored)))


def _common(stored: queues.DeadLetter, envelope: Envelope | None, progress: Progress) -> dict[str, Any]:
    envelope = envelope or Envelope(b"")
    return {
        "message_id": format_id(stored.id),
        "sequence": stored.sequence,
        "published_at": moment(stored.published_at) if stored.published_at else None,
        "content_type": envelope.content_type.decode("latin-1") or None,
        "headers": {name.decode(): value.decode("latin-1") for name, value in envelope.headers},
        "attempts": [
            Attempt(at=moment(one.at), status=one.status or None, error=one.error) for one in progress.history
        ],
        "response": progress.response.decode(errors="replace"),
    }


def _envelope(stored: queues.DeadLetter) -> Envelope | None:
    try:
        return open_envelope(stored.envelope)
    except NewerFormat:
        return None


def _progress(stored: bytes) -> Progress:
    try:
        return decode_progress(stored) if stored else Progress(FORMAT, NO_EPOCH)
    except NewerFormat as error:
        return Progress(FORMAT, NO_EPOCH, error=str(error))


def _base64(envelope: Envelope | None) -> str | None:
    return base64.b64encode(envelope.payload).decode() if envelope else None
