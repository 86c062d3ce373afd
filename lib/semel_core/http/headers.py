"""Message heads: which fields belong to one hop, how a body is framed, and how a head is written safely."""

import string
from collections import defaultdict
from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from functools import lru_cache
from typing import TypeVar

Header = tuple[bytes, bytes]
T = TypeVar("T")

# Fields that describe one connection, so a proxy never passes them on. So are any that `Connection` names.
HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)

# This is twice what common ingresses let through, and small enough that a thousand unfinished heads fit in memory.
MAX_HEAD_BYTES = 64 * 1024

LAST_CHUNK = b"0\r\n\r\n"

# Clients choose the names, so the memory for them is bounded.
MAX_CACHED_NAMES = 1024
MAX_CACHED_NAME_BYTES = 256

_TOKEN = (string.ascii_letters + string.digits + "!#$%&'*+-.^_`|~").encode()
_FRAMING = frozenset({b"content-length", b"transfer-encoding", b"connection"})


def cached_by_name(function: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Cache a function of a header's, host's or cookie's name. Traffic has few names, and a look-up is cheap."""

    @lru_cache(MAX_CACHED_NAMES)
    def cached(name: bytes) -> T:
        if len(name) > MAX_CACHED_NAME_BYTES:  # a name can take 64 KiB, so at most one long one is kept
            cached.cache_clear()
        return function(name)

    return cached


class ReceivedHeaders:
    """The headers of a parsed head. Iterating gives them as ASGI has them, with names in lower case."""

    __slots__ = ("fields", "original")

    def __init__(self, original: list[Header]) -> None:
        # In order, and as their sender wrote them, for a proxy to pass on.
        self.original = original
        # By lower-case name. A repeated header has its values a line each.
        self.fields: dict[bytes, bytes] = {}
        fields = self.fields
        for name, value in original:  # A comprehension would cost a call of its own.
            fields[name.lower()] = value
        if len(fields) < len(original):
            values = defaultdict(list)
            for name, value in self:
                values[name].append(value)
            self.fields = {name: b"\n".join(lines) for name, lines in values.items()}

    def __iter__(self) -> Iterator[Header]:
        return ((name.lower(), value) for name, value in self.original)

    def without(self, names: AbstractSet[bytes]) -> "ReceivedHeaders":
        if names.isdisjoint(self.fields):
            return self
        return ReceivedHeaders([header for header in self.original if header[0].lower() not in names])


def head_cost(head_bytes: int, header_count: int) -> int:
    """The memory of a parsed head, which is kept as it came, by lower-case name, and as it is passed on."""
    return 3 * head_bytes + 256 * header_count


def is_token(text: bytes) -> bool:
    return bool(text) and not text.translate(None, _TOKEN)


@cached_by_name
def _framing_name(given: bytes) -> bytes | None:
    if not is_token(given):
        raise ValueError("a header name is empty or holds a character that names may not")
    return name if (name := given.lower()) in _FRAMING else None


def read_framing(headers: list[Header]) -> tuple[int | None, bool, bool]:
    """The Content-Length of a head about to be sent, whether its body is chunked, and whether it closes the connection.

    Raises ValueError for an invalid name, or for framing that a peer could read in two ways.
    """
    length = None
    chunked = closes = False
    for given, value in headers:
        if (name := _framing_name(given)) is None:
            continue
        if name == b"content-length":
            if length is not None or not value.isdigit():
                raise ValueError("Content-Length is not one whole number")
            length = int(value)
        elif name == b"transfer-encoding":
            if chunked or value.lower() != b"chunked":
                raise ValueError("Transfer-Encoding is not just chunked")
            chunked = True
        else:
            closes = closes or b"close" in value.lower()
    if chunked and length is not None:
        raise ValueError("Content-Length and Transfer-Encoding are both present")
    return length, chunked, closes


def encode_head(start_line: bytes, headers: list[Header]) -> bytes:
    """The head as it goes on the wire. Raises ValueError if any part of it could start a line of its own."""
    head = b"\r\n".join([start_line, *map(b": ".join, headers), b"\r\n"])
    line_ends = len(headers) + 2
    if len(head) - len(head.translate(None, b"\r\n\0")) != 2 * line_ends:
        raise ValueError("the target or a header holds CR, LF or NUL")
    return head


def encode_chunk(data: bytes) -> bytes:
    """Frame data as a chunk. No data gives no chunk, because an empty one would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
