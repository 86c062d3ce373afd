"""Reads what producers publish: one message's headers, or a batch of rows. No I/O."""

import codecs
import re
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

import msgspec

from semel.limits import MAX_KEY_CHARACTERS, MAX_PAYLOAD_BYTES
from semel_core.api.asgi import Header
from semel_core.api.problems import Problem
from semel_sink.messages import PAYLOAD_HEADERS, Envelope, Submission

MAX_BATCH_ROWS = 10_000
MAX_BATCH_BYTES = 16 * 2**20
MAX_HEADER_BYTES = 1024  # for the headers that are stored with a message

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_CHARACTERS)]
OrderingKey = Annotated[str, msgspec.Meta(max_length=MAX_KEY_CHARACTERS)]

_MESSAGE_HEADERS = (b"idempotency-key", b"ordering-key", b"first-sent-at", b"content-type", b"traceparent")
_LINE = re.compile(rb"\S[^\r\n]*")
_ARRAY_START = re.compile(rb"\s*\[")
_ROW_IN_PATH = re.compile(r" - at `\$(\[\d+\])?\.?([^`]*)`$")
_decode_binary = msgspec.msgpack.Decoder(bytes | None).decode
_decode_moment = msgspec.json.Decoder[datetime](Moment).decode
_decode_text = msgspec.msgpack.Decoder(str).decode


def read_message(fields: dict[bytes, bytes], payload: bytes) -> Submission:
    """In `fields`, a repeated header has its values a line each."""
    given: dict[bytes, bytes] = {}
    for name in _MESSAGE_HEADERS:
        if (value := fields.get(name)) is not None:
            if b"\n" in value or len(value) > MAX_HEADER_BYTES:
                raise _bad_header(name, f"must be sent once, with at most {MAX_HEADER_BYTES} bytes")
            given[name] = value.strip()
    traceparent = given.get(b"traceparent", b"")
    headers = _trace_state(fields) if traceparent else ()
    for name in PAYLOAD_HEADERS:
        if name in fields and (value := _list_header(fields, name)):
            if len(value) > MAX_HEADER_BYTES:
                raise _bad_header(name, f"must have at most {MAX_HEADER_BYTES} bytes")
            headers += ((name, value),)
    submission = Submission(Envelope(payload, given.get(b"content-type", b""), traceparent, headers), None, None, None)
    if b"idempotency-key" in given:
        submission.producer_id = _text_header(given, b"idempotency-key", shortest=1)
    if b"ordering-key" in given:
        submission.ordering_key = _text_header(given, b"ordering-key", shortest=0)
    if b"first-sent-at" in given:
        submission.first_sent_at = _time_header(given, b"first-sent-at")
    return submission


def _list_header(fields: dict[bytes, bytes], name: bytes) -> bytes:
    """A list may come on several lines, which mean the same as one with commas."""
    return b", ".join(filter(None, map(bytes.strip, fields.get(name, b"").split(b"\n"))))


def _trace_state(fields: dict[bytes, bytes]) -> tuple[Header, ...]:
    """Proxies add to it, so a long one loses its last entries, as Trace Context says, and refuses no message."""
    value = _list_header(fields, b"tracestate")
    if len(value) > MAX_HEADER_BYTES:
        value = value[: MAX_HEADER_BYTES + 1].rpartition(b",")[0].strip()
    return ((b"tracestate", value),) if value else ()


def _text_header(given: dict[bytes, bytes], name: bytes, shortest: int) -> str:
    try:
        if shortest <= len(text := given[name].decode()) <= MAX_KEY_CHARACTERS:
            return text
    except UnicodeDecodeError:
        pass
    raise _bad_header(name, f"must be {shortest} to {MAX_KEY_CHARACTERS} characters of UTF-8")


def _time_header(given: dict[bytes, bytes], name: bytes) -> datetime:
    try:
        return _decode_moment(msgspec.json.encode(given[name].decode()))
    except (UnicodeDecodeError, msgspec.ValidationError):
        raise _bad_header(name, "must be an RFC 3339 time such as 2030-01-31T12:00:00Z") from None


def _bad_header(name: bytes, text: str) -> Problem:
    return Problem(400, "header-invalid", f"The header {name.decode().title()} {text}.")


class BatchReader:
    """Reads the batches of a sink whose rows hold their payload in `column`."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._rows_read = 0
        json_row, binary_row = self._row_type(str | None), self._row_type(msgspec.Raw)
        self._decode_lines = msgspec.json.Decoder(json_row).decode_lines
        self._decode_array = msgspec.json.Decoder(list[json_row]).decode  # type: ignore[valid-type]
        self._decode_msgpack = msgspec.msgpack.Decoder(list[binary_row]).decode  # type: ignore[valid-type]

    def read(self, body: bytes, fields: dict[bytes, bytes]) -> list[Submission]:
        """`fields` are the request's headers, as for `read_message`."""
        if _list_header(fields, b"content-encoding").lower() not in (b"", b"identity"):
            raise _bad_header(b"content-encoding", "is not supported on a batch: send the batch uncompressed")
        self._rows_read = 0
        binary = b"msgpack" in fields.get(b"content-type", b"").lower()
        try:
            rows: list[Any] = self._decode_msgpack(body) if binary else self._decode_json(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._bad_row(self._rows_read + 1, error) from None
        traceparent = fields.get(b"traceparent", b"").partition(b"\n")[0]
        traceparent = traceparent if len(traceparent) <= MAX_HEADER_BYTES else b""
        headers = _trace_state(fields) if traceparent else ()
        submissions = []
        for number, row in enumerate(rows, 1):
            payload = self._binary_payload(number, row.payload) if binary else row.payload
            if isinstance(payload, str):
                payload = payload.encode()
            if payload and len(payload) > MAX_PAYLOAD_BYTES:
                detail = f"Row {number}: the payload is over the limit of {MAX_PAYLOAD_BYTES} bytes."
                raise Problem(413, "request-too-large", detail, row=number)
            envelope = None if payload is None else Envelope(payload, b"", traceparent, headers)
            producer_id = None if row.id is None else str(row.id)
            ordering_key = None if row.ordering_key is None else str(row.ordering_key)
            submissions.append(Submission(envelope, producer_id, ordering_key, row.first_sent_at))
        return submissions

    def _row_type(self, payload_type: Any) -> type[msgspec.Struct]:
        return msgspec.defstruct(
            "Row",
            [
                ("payload", payload_type),
                ("id", Id | int | None, None),
                ("ordering_key", OrderingKey | int | None, None),
                ("first_sent_at", Moment | None, None),
            ],
            rename={"payload": self._column, "ordering_key": "orderingKey", "first_sent_at": "firstSentAt"},
            forbid_unknown_fields=True,
            namespace={"__post_init__": staticmethod(self._count_row)},
            gc=False,
        )

    def _count_row(self, _: object) -> None:
        # Counting as they are decoded stops an overlong batch early, and tells which row an error is in.
        self._rows_read += 1
        if self._rows_read > MAX_BATCH_ROWS:
            raise Problem(413, "request-too-large", f"A batch may have {MAX_BATCH_ROWS} rows at most: split this one.")

    def _decode_json(self, body: bytes) -> list[Any]:
        body = body.removeprefix(codecs.BOM_UTF8)
        if _ARRAY_START.match(body):
            return self._decode_array(body)
        try:
            return self._decode_lines(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            line = next(islice(_LINE.finditer(body), self._rows_read, None), None)
            number = len(body[: line.end()].splitlines()) if line else None
            raise self._bad_row(self._rows_read + 1, error, line=number) from None

    def _binary_payload(self, number: int, raw: msgspec.Raw) -> bytes | str | None:
        try:
            return _decode_text(raw) if _is_msgpack_text(raw) else _decode_binary(raw)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._bad_row(number, error) from None

    def _bad_row(self, number: int, error: Exception, line: int | None = None) -> Problem:
        place = f"Row {number}" + (f" (line {line})" if line not in (None, number) else "")
        cause = _ROW_IN_PATH.sub(lambda path: f" in `{path[2]}`" if path[2] else "", str(error))
        return Problem(
            400,
            "batch-invalid",
            f"{place}: {cause[:MAX_HEADER_BYTES]}. Nothing was published. A batch is JSON Lines or a JSON array in "
            f"UTF-8, or a MessagePack array. A row is an object with `{self._column}` (a string, or null to skip it) "
            "and optionally `id`, `orderingKey` and `firstSentAt`.",
            row=number,
        )


def _is_msgpack_text(raw: msgspec.Raw) -> bool:
    marker = memoryview(raw)[0]
    return 0xA0 <= marker <= 0xBF or 0xD9 <= marker <= 0xDB


batch_reader = lru_cache(BatchReader)  # Making a reader's decoders is slow, and sinks have few column names.
