"""Rewriting a response that the strict parser refused, if it can mean only one thing. There is no I/O here."""

import re
from collections.abc import Callable

from semel_core.http.headers import Header, encode_head, is_token

_HEAD_END = re.compile(rb"\n\r{0,2}\n")
_LONGEST_HEAD_END = 4  # bytes
_STATUS_LINE = re.compile(rb"HTTP/1\.(\d)[ \t]+(\d{3})(?:[ \t].*)?", re.IGNORECASE)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r]*)?")
_CONTROLS_TO_SPACES = bytes.maketrans(bytes([*range(9), *range(10, 32), 127]), b" " * 32)
_LENGTH, _CODING = b"content-length", b"transfer-encoding"
_CHUNKED = (b"Transfer-Encoding", b"chunked")


class Repairer:
    """A filter for the bytes of one response. It drops interim responses, and tidies the final head and any chunks."""

    def __init__(self) -> None:
        self._waiting = bytearray()
        self._filter_body: Callable[[bytes], bytes] | None = None

    def feed(self, data: bytes) -> bytes:
        """What the parser may have now. Raises ValueError if the head is not HTTP, or is ambiguous."""
        if self._filter_body is not None:
            return self._filter_body(data)
        waiting = self._waiting
        searched = max(0, len(waiting) - _LONGEST_HEAD_END)
        waiting += data
        while True:
            while waiting.startswith((b"\r", b"\n")):
                del waiting[0]
            if not b"HTTP/".startswith(waiting[:5].upper()):
                raise ValueError("it does not begin with a status line")
            if (end := _HEAD_END.search(waiting, searched)) is None:
                return b""
            version, status, headers = _read_head(bytes(waiting[: end.start()]))
            del waiting[: end.end()]
            searched = 0
            if status == 101 or not 100 <= status < 200:
                break
        self._waiting = bytearray()
        self._filter_body = _ChunkTidier().feed if _CHUNKED in headers and status != 101 else bytes
        return encode_head(b"HTTP/%b %03d " % (version, status), headers) + self._filter_body(bytes(waiting))


class _ChunkTidier:
    """Ends each line of a chunked body with CRLF, and drops extensions and trailers. The parser still judges it."""

    def __init__(self) -> None:
        self._waiting = bytearray()
        self._data_due = 0
        self._in_trailers = False

    def feed(self, data: bytes) -> bytes:
        waiting, tidied = self._waiting, bytearray()
        waiting += data
        while waiting:
            if self._data_due:
                size = min(self._data_due, len(waiting))
                self._data_due -= size
                tidied += waiting[:size]
            elif size := waiting.find(b"\n") + 1:
                tidied += self._tidy_line(bytes(waiting[:size]).rstrip(b"\r\n"))
            else:
                break
            del waiting[:size]
        return bytes(tidied)

    def _tidy_line(self, line: bytes) -> bytes:
        if self._in_trailers:
            return b"" if line else b"\r\n"
        if size := _CHUNK_SIZE.fullmatch(line):
            line = size[1]
            self._data_due = int(line, 16)
            self._in_trailers = not self._data_due
        return line + b"\r\n"


def _read_head(head: bytes) -> tuple[bytes, int, list[Header]]:
    """The version, status and headers of a head that comes without its empty last line."""
    lines = [line.rstrip(b"\r") for line in head.split(b"\n")]
    if any(b"\r" in line or b"\0" in line for line in lines):
        raise ValueError("its head holds a NUL or a lone CR")
    if (start := _STATUS_LINE.fullmatch(lines[0])) is None:
        raise ValueError("its status line is malformed")
    version = b"1.0" if start[1] == b"0" else b"1.1"
    return version, int(start[2]), _with_one_framing(_read_headers(lines[1:]))


def _read_headers(lines: list[bytes]) -> list[Header]:
    """Folded lines are joined. A line that is no header is dropped, as browsers do, unless it speaks of framing."""
    folded: list[list[bytes]] = []
    for line in lines:
        if folded and line.startswith((b" ", b"\t")):
            folded[-1].append(line.strip(b" \t"))
        else:
            folded.append([line.rstrip(b" \t")])
    headers = []
    for line in map(b" ".join, folded):
        name, colon, value = line.partition(b":")
        name = name.rstrip(b" \t")
        if colon and is_token(name):
            headers.append((name, value.translate(_CONTROLS_TO_SPACES).strip(b" \t")))
        elif _LENGTH in name.lower() or _CODING in name.lower():
            raise ValueError("a header that frames its body is malformed")
    return headers


def _with_one_framing(headers: list[Header]) -> list[Header]:
    """Chunking overrides a length (RFC 9112, section 6.3), and a length may be repeated (RFC 9110, section 8.6)."""
    others = [header for header in headers if header[0].lower() not in (_LENGTH, _CODING)]
    if codings := set(_list_items(headers, _CODING)) - {b"identity", b""}:
        if codings != {b"chunked"}:
            raise ValueError("its Transfer-Encoding is not just chunked")
        return [*others, _CHUNKED]
    if not (lengths := _list_items(headers, _LENGTH)):
        return others
    if not all(map(bytes.isdigit, lengths)) or len({length.lstrip(b"0") for length in lengths}) > 1:
        raise ValueError("its Content-Length is not one whole number")
    return [*others, (b"Content-Length", lengths[0])]


def _list_items(headers: list[Header], wanted: bytes) -> list[bytes]:
    return [item.strip().lower() for name, value in headers if name.lower() == wanted for item in value.split(b",")]
