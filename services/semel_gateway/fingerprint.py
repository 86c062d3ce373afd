"""When two requests are the same. Stored digests depend on these forms.

A request's head is [method, target, media type, [[parameter, value], ...], [[header, value], ...], form], where
parameters and headers are sorted by name. The headers are Content-Encoding, those that override the method, and the
policy's `fingerprintHeaders`. `form` says what stands for the body:

    "json"       the text without spacing, members sorted, strings escaped only where they must be, numbers as written
                 (but -0 as 0)
    "multipart"  the SHA-256 of each stretch between the boundaries, one after the other
    "bytes"      the body itself. Whatever cannot be made canonical safely and quickly has this form.
"""

import gc
from collections.abc import Iterable
from hashlib import sha256
from itertools import accumulate

import msgspec

from semel_core.api.asgi import Header
from semel_gateway.rules import OVERRIDE_HEADERS

MAX_JSON_BYTES = 2**20  # parsing holds the interpreter's lock, and takes many times the text's memory
MAX_JSON_DEPTH = 128  # far below the parser's own limit, which varies with the Python version
MAX_PARTS = 1000  # each costs a step in Python
MAX_CONTENT_TYPE_BYTES = 1024  # Each parameter costs a step in Python too.

_decode_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_encode_json = msgspec.json.Encoder(order="sorted").encode
_NOT_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_COLONS = bytes(set(range(256)) - set(b'":'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes


class Fingerprinter:
    def __init__(self, fingerprint_headers: Iterable[str]) -> None:
        self._names = sorted(
            {b"content-encoding", *OVERRIDE_HEADERS, *(name.lower().encode() for name in fingerprint_headers)}
        )

    def describe(self, method: str, target: bytes, fields: dict[bytes, bytes], body: bytes) -> tuple[object, bytes]:
        """The head and the body to hash."""
        media_type, parameters, boundary = _parse_content_type(fields.get(b"content-type", b""))
        form, canonical = "bytes", None
        if b"content-encoding" not in fields:
            if media_type.endswith((b"/json", b"+json")):
                form, canonical = "json", canonical_json(body)
            elif boundary:
                form, canonical = "multipart", digest_parts(body, boundary)
        if canonical is None:
            form, canonical = "bytes", body
            if boundary:  # The boundary decides what these bytes mean.
                parameters = sorted([*parameters, (b"boundary", boundary)])
        headers = [(name, fields[name]) for name in self._names if name in fields]
        return (method, target, media_type, parameters, headers, form), canonical


def _parse_content_type(value: bytes) -> tuple[bytes, list[Header], bytes]:
    """The media type, the parameters that change its meaning, and the boundary of a multipart type."""
    if b";" not in value or len(value) > MAX_CONTENT_TYPE_BYTES:
        return value.lower(), [], b""
    # It is imported here to save memory in the many sidecars that never need it.
    from python_multipart.multipart import parse_options_header

    media_type, parameters = parse_options_header(value)
    boundary = parameters.pop(b"boundary", b"") if media_type.startswith(b"multipart/") else b""
    if (charset := parameters.pop(b"charset", b"utf-8").lower()) != b"utf-8":
        parameters[b"charset"] = charset
    return media_type.strip(), sorted(parameters.items()), boundary


def canonical_json(text: bytes) -> bytes | None:
    """The canonical form of a JSON text. None if it is huge, deep or malformed, or repeats a member."""
    if len(text) > MAX_JSON_BYTES:
        return None
    if text.count(b"{") + text.count(b"[") > MAX_JSON_DEPTH and _is_too_deep(text):
        return None
    gc.disable()  # a parsed text has no cycles, and searching its many lists for them would double the time
    try:
        canonical = _encode_json(_decode_json(text))
    except ValueError:
        return None
    finally:
        gc.enable()
    # Parsing keeps the last of a repeated member, where the app may take the first. Its colon is then missing.
    if b"\\u003" not in text:  # no colon is escaped, so those inside strings are the same on both sides
        return canonical if canonical.count(b":") == text.count(b":") else None
    return canonical if _outside_strings(canonical, _NOT_COLONS) == _outside_strings(text, _NOT_COLONS) else None


def _is_too_deep(text: bytes) -> bool:
    steps = _outside_strings(text, _NOT_BRACKETS).translate(_DEPTH_STEPS)
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_JSON_DEPTH


def _outside_strings(text: bytes, ignored: bytes) -> bytes:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Removing two adjacent quotes moves no other byte into or out of a string, and leaves the split few pieces.
    return b"".join(text.translate(None, ignored).replace(b'""', b"").split(b'"')[::2])


def digest_parts(body: bytes, boundary: bytes) -> bytes | None:
    """Digests of the preamble, each part and the epilogue; None unless every parser would split the body there."""
    delimiter, view = b"--" + boundary, memoryview(body)
    digests, start = [], 0
    for _ in range(MAX_PARTS + 1):
        found = body.find(delimiter, start)
        if found < 0 or (found > 0 and not body.endswith(b"\r\n", start, found)):
            return None
        digests.append(sha256(view[start:found]).digest())
        start = found + len(delimiter)
        if body.startswith(b"--", start):
            epilogue = body[start + 2 :].removesuffix(b"\r\n")
            return None if delimiter in epilogue else b"".join([*digests, sha256(epilogue).digest()])
        if not body.startswith(b"\r\n", start):
            return None
    return None
