"""Turns a connection's bytes into requests, with strict framing and a limit on heads. No I/O."""

from typing import NoReturn, Protocol

import httptools

from semel_core.api.problems import Problem
from semel_core.http.headers import MAX_HEAD_BYTES, Header, ReceivedHeaders, encode_head, head_cost
from semel_core.server.request_line import RequestLine, is_unfinished_line, replace_line, split_target


class Reader(Protocol):
    """Takes what is parsed. A problem that it returns stops the parser, and comes back to `refuse`."""

    def on_head(
        self,
        method: str,
        target: bytes,
        path: bytes,
        query: bytes,
        headers: ReceivedHeaders,
        version: str,
        keep_alive: bool,
        length: int | None,
        wants_upgrade: bool,
        size: int,
    ) -> Problem | None: ...
    def on_body(self, body: bytes) -> Problem | None: ...
    def on_end(self) -> None: ...
    def refuse(self, problem: Problem) -> None: ...


def _malformed(reason: object) -> Problem:
    return Problem(400, "malformed-request", f"The request is not valid HTTP/1.1: {reason}.")


def _head_too_large() -> Problem:
    return Problem(431, "headers-too-large", f"The request's line and headers are over {MAX_HEAD_BYTES} bytes.")


class RequestParser:
    def __init__(self, reader: Reader) -> None:
        self.in_head = self.in_body = False
        self.seconds_in_head = 0.0  # The reader counts them, and each head starts again from zero.
        self._reader = reader
        self._parser = self._new_parser()
        self._target = b""
        self._headers: list[Header] = []
        self._parse_again = self._stopped = False
        self._head_bytes = self._unparsed_bytes = self._body_due = 0
        # What earlier pieces held of a request line, or None once the parser is past that line.
        self._line_start: bytes | None = b""
        self._unusual_line: RequestLine | None = None  # the real one, while the parser reads a stand-in
        self._fault: Problem | None = None

    def feed(self, data: bytes) -> bytes | None:
        """After the head of a request that the app may upgrade, this returns the rest of `data` unparsed."""
        start, size = 0, len(data)
        while start < size and not self._stopped:
            end = self._next_cut(data, start)
            try:
                self._parse(data[start:end])
            except httptools.HttpParserUpgrade:
                return data[end:]
            start = end
        return None

    def head_cost(self) -> int:
        return head_cost(max(self._unparsed_bytes, self._head_bytes), len(self._headers))

    def stop(self) -> None:
        """Ignore all further input."""
        self._stopped = True
        self.in_head = self.in_body = False
        self._headers = []

    def close(self) -> None:
        """Drop the reference cycles, which would keep a connection's buffers until a rare garbage collection."""
        self.stop()
        self._parser = self._reader = None  # type: ignore[assignment]

    def _next_cut(self, data: bytes, start: int) -> int:
        """The next place where a head or a request may end.

        The parser does not say where it failed. With these cuts, each request begins a piece, and can be read again.
        """
        if self._body_due:
            end = min(len(data), start + self._body_due)
            self._body_due -= end - start
            return end
        if start < 3 and data[start] in b"\r\n":  # an empty line may have begun in the last read
            return start + 1
        # In a head or in chunks, the four bytes may overlap the last cut.
        found = data.find(b"\r\n\r\n", max(0, start - 3) if self.in_head or self.in_body else start)
        return len(data) if found < 0 else found + 4

    def _parse(self, piece: bytes) -> None:
        """Raises HttpParserUpgrade after the head of a request that the app may upgrade."""
        # The parser gathers an unfinished header, trailer or chunk extension without calling back.
        self._unparsed_bytes += len(piece)
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            if not self._parse_again:
                self._line_start = b""
                raise
            self._parse_without_upgrade()
        except httptools.HttpParserError as error:
            if self._line_start is None or not self._parse_unusual_line(self._line_start + piece):
                self._reader.refuse(self._fault or _malformed(error))
        else:
            if not self.in_head:
                self._line_start = None if self.in_body else b""
            elif self._line_start is not None:
                line = (self._line_start + piece).lstrip(b"\r\n")
                self._line_start = None if b"\n" in line else line
        if self._unparsed_bytes > MAX_HEAD_BYTES and not self._stopped:
            self._reader.refuse(_head_too_large())

    def _parse_unusual_line(self, start: bytes) -> bool:
        """Try a request again with a stand-in for its line. Returns False if that cannot help."""
        start = start.lstrip(b"\r\n")
        if is_unfinished_line(start):
            self._line_start = start  # the parser fails again at each piece, which leads back here
        elif replaced := replace_line(start):
            self._unusual_line, head = replaced
            self._parse_anew(head)
        else:
            return False
        return True

    def _parse_without_upgrade(self) -> None:
        """The parser stops after any Upgrade head, as if it had no body."""
        self._parse_again = False
        line = b"%b %b HTTP/%b" % (self._parser.get_method(), self._target, self._parser.get_http_version().encode())
        headers = ReceivedHeaders(self._headers).without({b"upgrade", b"http2-settings"}).original
        self._parse_anew(encode_head(line, headers))

    def _parse_anew(self, head: bytes) -> None:
        self._parser = self._new_parser()
        self._line_start = None
        self._unparsed_bytes = 0
        self._parse(head)

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # A request that asks to close the connection is answered, whatever follows it.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    # Called by httptools.

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers = []
        self.in_head = True
        self.seconds_in_head = self._head_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.in_head:  # else it is a trailer, which must not pass for a header
            self._head_bytes += len(name) + len(value) + 4
            self._headers.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        self._line_start = None
        method, target = self._unusual_line or (parser.get_method().decode(), self._target)
        version = parser.get_http_version()
        if self._head_bytes + len(self._target) > MAX_HEAD_BYTES:
            self._stop_parser(_head_too_large())
        headers = ReceivedHeaders(self._headers)
        fields = headers.fields
        if len(fields) < len(self._headers) and b"\n" in fields.get(b"host", b""):
            self._stop_parser(_malformed("it has two Host headers"))
        length: int | None = int(fields.get(b"content-length", 0))  # the parser has checked it
        if b"transfer-encoding" in fields:
            if fields[b"transfer-encoding"].lower() != b"chunked" or length or version != "1.1":
                self._stop_parser(_malformed("its Transfer-Encoding is not plain HTTP/1.1 chunking"))
            length = None
        is_current = version == "1.1"
        if not is_current and version != "1.0":
            self._stop_parser(Problem(505, "malformed-request", "Only HTTP/1.1 and HTTP/1.0 are served."))
        if method == "CONNECT":
            self._stop_parser(Problem(501, "malformed-request", "CONNECT is not served."))
        if self._unusual_line and not self._unusual_line.is_served:
            detail = f"The method {method} is not served: a method has only upper-case letters, digits, - and _."
            self._stop_parser(Problem(501, "malformed-request", detail))
        size = self.head_cost()
        self._unparsed_bytes = 0
        wants_upgrade = parser.should_upgrade()
        # A tunnel of HTTP/2 would carry requests that the app never sees one by one, so that offer is ignored too.
        if wants_upgrade and (length != 0 or not is_current or b"h2" in fields.get(b"upgrade", b"").lower()):
            self._parse_again = True
            return
        try:
            path, query = split_target(target)
        except httptools.HttpParserInvalidURLError:
            self._stop_parser(_malformed("its target is not a URL"))
        reuse = is_current and parser.should_keep_alive()
        if problem := self._reader.on_head(
            method, target, path, query, headers, version, reuse, length, wants_upgrade, size
        ):
            self._stop_parser(problem)
        self.in_head, self.in_body = False, True
        self._headers = []  # or an idle connection would keep its last request's
        self._body_due, self._unusual_line = length or 0, None

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        if problem := self._reader.on_body(body):
            self._stop_parser(problem)

    def on_message_complete(self) -> None:
        if self.in_body:
            self.in_body, self._unparsed_bytes = False, 0
            self._reader.on_end()

    def _stop_parser(self, problem: Problem) -> NoReturn:
        self._fault = problem  # raised from here, its traceback would keep the bytes being parsed
        raise ValueError  # the parser raises an error of its own in place of this one
