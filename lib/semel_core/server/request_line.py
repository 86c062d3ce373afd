"""Request lines that the parser refuses and apps accept: a method that it does not know, or a target beyond ASCII.

The parser gets a stand-in for such a line, so it still checks all the rest. There is no I/O here.
"""

import re
from typing import NamedTuple

import httptools

from semel_core.http.headers import is_token

MAX_METHOD_BYTES = 64

_LINE = re.compile(rb"([^ ]++) ++([^ ]++) ++(HTTP/1\.[01]\r\n)")
# Some frameworks raise a method to upper case, so `post` would run as a POST that no rule had matched.
_is_served = re.compile(r"[-_A-Z0-9]+").fullmatch
_HIGH_BYTES_TO_LETTERS = bytes(range(128)) + b"x" * 128


class RequestLine(NamedTuple):
    method: str
    target: bytes

    @property
    def is_served(self) -> bool:
        return _is_served(self.method) is not None


def is_unfinished_line(start: bytes) -> bool:
    """Whether these first bytes of a request may yet become a request line."""
    return b"\n" not in start and _is_method(start[: MAX_METHOD_BYTES + 1].partition(b" ")[0])


def replace_line(start: bytes) -> tuple[RequestLine, bytes] | None:
    """The line that a request's first bytes hold, and those bytes with its stand-in. None if they hold no line."""
    if (line := _LINE.match(start)) is None or not _is_method(line[1]):
        return None
    method, target, version = line.groups()
    stand_in = b"PUT %b %b" % (target.translate(_HIGH_BYTES_TO_LETTERS), version)
    return RequestLine(method.decode(), target), stand_in + start[line.end() :]


def split_target(target: bytes) -> tuple[bytes, bytes]:
    """The path and the query, as they were sent. Raises HttpParserInvalidURLError."""
    if target.isascii():
        url = httptools.parse_url(target)
        return url.path or b"/", url.query or b""
    path = httptools.parse_url(target.translate(_HIGH_BYTES_TO_LETTERS)).path
    before_query, _, query = target.partition(b"#")[0].partition(b"?")
    return before_query[-len(path) :] if path else b"/", query


def _is_method(text: bytes) -> bool:
    return len(text) <= MAX_METHOD_BYTES and is_token(text)
