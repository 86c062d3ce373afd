"""Message heads: which fields belong to one hop, how a body is framed, and how a head is written safely."""

import string

Header = tuple[bytes, bytes]

# Fields that describe one connection, so a proxy never passes them on. So are any that `Connection` names.
HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
)

# Twice what common ingresses let through, and small enough that a thousand unfinished heads fit in memory.
MAX_HEAD_BYTES = 64 * 1024

LAST_CHUNK = b"0\r\n\r\n"

_TOKEN = (string.ascii_letters + string.digits + "!#$%&'*+-.^_`|~").encode()
# One pass of `bytes.translate` lower-cases a name and turns each byte that no name may hold into NUL.
_FOLD_NAME = bytes(byte if byte in _TOKEN else 0 for byte in range(256)).lower()


class ReceivedHeaders(list[Header]):
    """Headers with lower-case names. `spellings` has each name as its sender wrote it, for a proxy to pass on."""

    __slots__ = ("spellings",)

    def __init__(self) -> None:
        self.spellings: list[bytes] = []

    def as_spelled(self) -> list[Header]:
        return [(spelling, value) for spelling, (_, value) in zip(self.spellings, self, strict=True)]


def read_framing(headers: list[Header]) -> tuple[int | None, bool, bool]:
    """The Content-Length of a head about to be sent, whether its body is chunked, and whether it closes the connection.

    Raises ValueError for an invalid name, or for framing that a peer could read in two ways.
    """
    length = None
    chunked = closes = False
    for name, value in headers:
        name = name.translate(_FOLD_NAME)
        if name == b"content-length":
            if length is not None or not value.isdigit():
                raise ValueError("Content-Length is not one whole number")
            length = int(value)
        elif name == b"transfer-encoding":
            if chunked or value.lower() != b"chunked":
                raise ValueError("Transfer-Encoding is not just chunked")
            chunked = True
        elif name == b"connection":
            closes = closes or b"close" in value.lower()
        elif not name or 0 in name:
            raise ValueError("a header name is empty or holds a character that names may not")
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
    """Nothing for no data, because an empty chunk would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
