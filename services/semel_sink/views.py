"""What the API shows of a sink and its dead letters. No I/O."""

import base64
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from semel_core.store import queues
from semel_sink.messages import open_envelope, show_id
from semel_sink.retry import decode_progress

MAX_REDRIVE_IDS = 1000


class View(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class SinkStatus(View):
    state: Literal["Running", "Stopped", "Suspended"]
    backlog_messages: int = Field(description="Accepted, and neither delivered nor set aside.")
    backlog_bytes: int = Field(description="What counts towards maxBacklogBytes: the backlog and the dead letters.")
    in_flight: int
    dead_letters: int
    acknowledged_through: int = Field(description="Every sequence up to this one is delivered or set aside.")
    lag_seconds: float = Field(description="The age of the oldest message in the backlog.")
    error: str | None = Field(description="Of the oldest failing delivery.")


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
    published_at: datetime
    content_type: str | None
    payload_base64: str
    error: str
    attempts: list[Attempt] = Field(description="The most recent ones, oldest first.")
    response: str = Field(description="The start of the last attempt's response body.")


class DeadLetters(View):
    dead_letters: list[DeadLetter]
    next_after: int | None = Field(description="Give it as `after` to get the next page.")


class RedriveRequest(BaseModel):
    # A misspelt or null field must not turn into "all of them".
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    message_ids: list[Annotated[str, Field(pattern=r"^[0-9A-Fa-f]{32}$")]] = Field(
        default_factory=list, max_length=MAX_REDRIVE_IDS, description="Leave it out to redrive every dead letter."
    )


class Redriven(View):
    redriven: int


def sink_status(queue: queues.QueueStatus, *, suspended: bool, fault: str | None) -> SinkStatus:
    error = None
    if queue.failing_id:
        error = f"message {show_id(queue.failing_id)}: {decode_progress(queue.failing_progress).error}"
    return SinkStatus(
        state="Suspended" if suspended else "Stopped" if queue.stopped else "Running",
        backlog_messages=queue.backlog_messages,
        backlog_bytes=queue.backlog_bytes,
        in_flight=queue.in_flight,
        dead_letters=queue.dead_letters,
        acknowledged_through=queue.acknowledged_through,
        lag_seconds=queue.lag_ms / 1000,
        error=fault or error,
    )


def dead_letter(letter: queues.DeadLetter) -> DeadLetter:
    envelope, progress = open_envelope(letter.envelope), decode_progress(letter.progress)
    return DeadLetter(
        message_id=show_id(letter.id),
        sequence=letter.sequence,
        published_at=_moment(letter.published_at),
        content_type=envelope.content_type.decode("latin-1") or None,
        payload_base64=base64.b64encode(envelope.payload).decode(),
        error=progress.error,
        attempts=[Attempt(at=_moment(one.at), status=one.status or None, error=one.error) for one in progress.history],
        response=progress.response.decode(errors="replace"),
    )


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
