"""A message's id, and the envelope in which it is stored. No I/O."""

import hashlib
import os
from datetime import datetime

import msgspec

from semel.errors import SemelError
from semel_core.api.asgi import Header
from semel_core.store.queues import Row

ID_BYTES = 16
# To the store 0 is no time at all, and a time far past the year 4000 spoils the batch that carries it.
EARLIEST_MS, LATEST_MS = 1, 2**46
# The payload cannot be understood without these, so a message's own take the place of the spec's.
PAYLOAD_HEADERS = (b"content-encoding", b"content-language")
_FORMAT_2 = b"\x02"


class NewerFormat(SemelError):
    def __init__(self) -> None:
        super().__init__("it is stored in a format that a newer Semel wrote, and is kept until one can deliver it")


class Envelope(msgspec.Struct, array_like=True, gc=False):
    """Stored as a MessagePack array: a new field goes at the end, with a default.

    A replica passes over the fields that it does not know. Where that would mislabel the payload, the array follows a
    byte with a format's number, which makes older replicas refuse it. Format 2 may have PAYLOAD_HEADERS.
    """

    payload: bytes
    content_type: bytes = b""
    traceparent: bytes = b""
    headers: tuple[Header, ...] = ()  # the others that go out with it, with names in lower case


class Submission(msgspec.Struct, gc=False):
    """A message as its producer gave it."""

    envelope: Envelope | None  # None for a null payload
    producer_id: str | None
    ordering_key: str | None
    first_sent_at: datetime | None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


def encode_envelope(envelope: Envelope) -> bytes:
    if not envelope.headers:  # most have none, and take no byte to say so
        return _encode((envelope.payload, envelope.content_type, envelope.traceparent))
    if any(name in PAYLOAD_HEADERS for name, _ in envelope.headers):
        return _FORMAT_2 + _encode(envelope)
    return _encode(envelope)


def open_envelope(stored: bytes) -> Envelope:
    try:
        return _decode(stored.removeprefix(_FORMAT_2))
    except msgspec.DecodeError:
        raise NewerFormat from None


def message_id(sink: str, producer_id: str) -> bytes:
    """Receivers deduplicate by this, and catalogs store it: it must never change."""
    return hashlib.sha256(f"semel.message.1\n{sink}\n{producer_id}".encode()).digest()[:ID_BYTES]


def format_id(message_id: bytes) -> str:
    return message_id.hex().upper()


def make_row(sink: str, submission: Submission, *, deduplicate: bool) -> Row:
    assert submission.envelope is not None
    producer_id, ordering_key, first_sent_at = submission.producer_id, submission.ordering_key, submission.first_sent_at
    return Row(
        os.urandom(ID_BYTES) if producer_id is None else message_id(sink, producer_id),
        deduplicate and producer_id is not None,
        min(max(int(first_sent_at.timestamp() * 1000), EARLIEST_MS), LATEST_MS) if first_sent_at else 0,
        hashlib.sha256(ordering_key.encode()).digest()[:ID_BYTES] if ordering_key else b"",
        encode_envelope(submission.envelope),
    )
