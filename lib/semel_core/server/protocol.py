"""The HTTP/1.1 server's side of one connection: limits on size and time, strict framing, and pipelining."""

import asyncio
from collections import deque
from typing import NoReturn, cast

import httptools

from semel_core.api.problems import Problem
from semel_core.http.headers import MAX_HEAD_BYTES, Header, ReceivedHeaders, encode_head, head_cost
from semel_core.http.sockets import WRITE_HIGH_WATER_BYTES, reset
from semel_core.runtime.memory import Share
from semel_core.server.flow import Flow
from semel_core.server.load import CONNECTION_BYTES, REQUEST_BYTES, SMALL_BODY_BYTES, Load, overloaded
from semel_core.server.request_cycle import Handler, RequestCycle
from semel_core.server.request_line import RequestLine, is_unfinished_line, replace_line, split_target
from semel_core.server.timeouts import Timeouts


def _malformed(reason: object) -> Problem:
    return Problem(400, "malformed-request", f"The request is not valid HTTP/1.1: {reason}.")


def _head_too_large() -> Problem:
    return Problem(431, "headers-too-large", f"The request's line and headers are over {MAX_HEAD_BYTES} bytes.")


class Protocol(asyncio.Protocol):
    """`_parsing` is the request being parsed, and `_answering` the one being answered. They differ under pipelining."""

    # An instance with this many attributes in a dictionary would be too large for Python's fast attribute access.
    __slots__ = (
        "_answering", "_body_due", "_elapsed", "_fault", "_handler", "_head_bytes", "_headers", "_ignoring_input",
        "_in_body", "_in_head", "_line_start", "_lingering", "_parse_again", "_parser", "_parsing", "_share",
        "_stalled", "_surplus", "_target", "_timeouts", "_unparsed_bytes", "_unsent_bytes", "_unusual_line", "_waiting",
        "flow", "load", "peer", "scheme", "transport",
    )  # fmt: skip

    transport: asyncio.Transport
    flow: Flow
    peer: tuple[str, int] | None
    scheme: str
    _parsing: RequestCycle

    def __init__(self, handler: Handler, timeouts: Timeouts, load: Load):
        self.load = load
        self._handler = handler
        self._timeouts = timeouts
        self._parser = self._new_parser()
        self._target = b""
        self._headers: list[Header] = []
        self._share = Share(load.budget)  # the connection itself, an unfinished head, and what waits to be sent
        self._surplus = False  # it was accepted beyond the limit on connections
        self._waiting: deque[RequestCycle] = deque()  # Their heads have been parsed, and their turn has not come.
        self._answering: RequestCycle | None = None
        self._in_head = self._in_body = self._parse_again = self._ignoring_input = self._lingering = False
        self._head_bytes = self._unparsed_bytes = self._unsent_bytes = self._body_due = 0
        # What earlier pieces held of a request line, or None once the parser is past that line.
        self._line_start: bytes | None = b""
        self._unusual_line: RequestLine | None = None  # the real one, while the parser reads a stand-in
        self._fault: Problem | None = None
        # Seconds, counted by `check_timeouts`: in the present head, idle spell or linger, and without progress.
        self._elapsed = self._stalled = 0.0

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport = cast(asyncio.Transport, transport)
        self.flow = Flow(transport)
        self.peer = (peer := transport.get_extra_info("peername")) and peer[:2]
        self.scheme = "https" if transport.get_extra_info("sslcontext") else "http"
        transport.set_write_buffer_limits(WRITE_HIGH_WATER_BYTES)
        self._share.take(CONNECTION_BYTES)
        connections, most = self.load.connections, self.load.capacity.connections
        connections.add(self)
        self._surplus = len(connections) > most
        if len(connections) > 2 * most:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self._stalled = start = 0
        while start < len(data) and not self._ignoring_input:
            end = self._next_cut(data, start)
            try:
                self._parse(data[start:end])
            except httptools.HttpParserUpgrade:
                self._parsing.early_data = data[end:]
                self._parsing.share.take(len(data) - end)
                self.flow.pause_reading()
                break
            start = end
        if self._in_head or self._share.size > CONNECTION_BYTES:
            self._count_memory()
            if self._in_head and not self.load.budget.fits(self._head_cost()):
                self._refuse(overloaded("Memory is full"))
        if self._waiting:
            self._answer_next()

    def pause_writing(self) -> None:
        self.flow.pause_writing()
        self._count_memory()

    def resume_writing(self) -> None:
        self.flow.resume_writing()
        self._count_memory()
        if self._waiting:
            self.load.loop.call_soon(self._answer_next)

    def eof_received(self) -> bool:
        """Stay open while whole requests await their answers: the client may have closed only its sending side."""
        if self._in_body or not (self._answering or self._waiting):
            return False
        self._parsing.half_close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.load.connections.discard(self)
        if self._answering is not None:
            self._answering.disconnect()
        self.flow.resume_writing()
        self._drop_waiting()
        self._share.close()
        # These refer back to this object, which would keep it and its buffers until a rare garbage collection.
        self._parser = self._parsing = self._answering = None  # type: ignore[assignment]

    def _count_memory(self) -> None:
        head = self._head_cost() if self._in_head else 0
        self._share.resize(CONNECTION_BYTES + head + self.transport.get_write_buffer_size())

    def _head_cost(self) -> int:
        return head_cost(max(self._unparsed_bytes, self._head_bytes), len(self._headers))

    def _drop_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop().share.close()

    # Feeding the parser.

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
        found = data.find(b"\r\n\r\n", max(0, start - 3) if self._in_head or self._in_body else start)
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
                self._refuse(self._fault or _malformed(error))
        else:
            if not self._in_head:
                self._line_start = None if self._in_body else b""
            elif self._line_start is not None:
                line = (self._line_start + piece).lstrip(b"\r\n")
                self._line_start = None if b"\n" in line else line
        if self._unparsed_bytes > MAX_HEAD_BYTES and not self._ignoring_input:
            self._refuse(_head_too_large())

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

    # Called by the parser.

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers = []
        self._in_head = True
        self._elapsed = self._head_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # else it is a trailer, which must not pass for a header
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
        size = REQUEST_BYTES + self._head_cost()
        self._unparsed_bytes = 0
        wants_upgrade = parser.should_upgrade()
        # A tunnel of HTTP/2 would carry requests that the app never sees one by one, so that offer is ignored too.
        if wants_upgrade and (length != 0 or not is_current or b"h2" in fields.get(b"upgrade", b"").lower()):
            self._parse_again = True
            return
        load = self.load
        has_room = load.budget.fits(size)
        if self._waiting and (len(self._waiting) - (not self._answering) >= load.capacity.requests or not has_room):
            self._stop_parser(overloaded("Too many requests are pipelined"))
        try:
            path, query = split_target(target)
        except httptools.HttpParserInvalidURLError:
            self._stop_parser(_malformed("its target is not a URL"))
        reuse = is_current and has_room and parser.should_keep_alive() and not (self._surplus or load.stopping)
        share = Share(load.budget, size)
        self._parsing = cycle = RequestCycle(
            self, self.transport, method, target, path, query, headers, version, reuse, length, share, wants_upgrade
        )
        if not has_room:
            cycle.overload = "Memory is full"
        if b"expect" in fields:
            cycle.waiting_for_100_continue = is_current and fields[b"expect"].lower() == b"100-continue"
        self._in_head, self._in_body = False, True
        self._headers = []  # or an idle connection would keep its last request's
        self._body_due, self._unusual_line = length or 0, None
        self._waiting.append(cycle)

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        cycle = self._parsing
        piling_up = len(cycle.body) + len(body) > SMALL_BODY_BYTES and not cycle.response_complete
        # A response that has begun can only be broken off, so that waits until the budget is spent.
        if piling_up and not (
            self.load.budget.free_bytes > 0 if cycle.response_started else self.load.has_room_for_unread(len(body))
        ):
            cycle.take_body()  # the app never gets the whole of it, so it is refused before any work
            self._stop_parser(overloaded("Too many request bodies are waiting to be read"))
        cycle.add_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body = False
            self._elapsed = self._unparsed_bytes = 0
            self._parsing.end_body()

    def _stop_parser(self, problem: Problem) -> NoReturn:
        self._fault = problem  # raised from here, its traceback would keep the bytes being parsed
        raise ValueError  # the parser raises an error of its own in place of this one

    # Answering requests in order.

    def _answer_next(self) -> None:
        """A client that does not read its answers gets no more, so that they do not pile up here."""
        if self._answering is not None or self.flow.write_paused or not self._waiting:
            if self._waiting:
                self.flow.pause_reading()
            return
        self._answering = cycle = self._waiting.popleft()
        if self._waiting:
            self.flow.pause_reading()
        elif self.flow.read_paused and not cycle.wants_upgrade and len(cycle.body) <= SMALL_BODY_BYTES:
            self.flow.resume_reading()
        load = self.load
        load.running.add(cycle)
        if self._surplus:
            cycle.overload = "Too many connections are open"
        elif len(load.unanswered) >= load.capacity.requests:
            cycle.overload = "Too many requests are in progress"
        else:
            load.unanswered.add(cycle)
        if cycle.refusal is not None:
            cycle.fail(cycle.refusal)
            return
        try:
            self._handler(cycle)
        except Exception as error:
            cycle.fail(error)

    def on_response_complete(self) -> None:
        answered, self._answering = self._answering, None
        if answered is None:  # the connection is lost
            return
        self._elapsed = 0
        if answered.upgraded:
            self.load.connections.discard(self)
            self._share.close()
        elif answered.half_closed:
            self.transport.close()
        elif not answered.keep_alive:
            self._linger()
        elif self._waiting:
            self.load.loop.call_soon(self._answer_next)  # A direct call could nest as deep as the pipeline is long.
        elif answered.early_data:
            self.load.loop.call_soon(self._parse_early_data, answered.early_data)
        elif self.flow.read_paused:
            self.flow.resume_reading()

    def _parse_early_data(self, data: bytes) -> None:
        """What followed an Upgrade request that was answered without one is the next request."""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            self.data_received(data)

    def _refuse(self, problem: Problem) -> None:
        """Stop parsing, and answer with `problem` once the whole requests before this one have their answers."""
        broken = self._parsing if self._in_body else None
        self._ignoring_input = True
        self._in_head = self._in_body = False
        self._headers = []
        self._count_memory()
        if broken is not None:
            if broken.response_complete:
                self._linger()
                return
            broken.disconnect()
            if broken.response_started:
                reset(self.transport)
                return
            if broken is self._answering:
                self._answering = None
            else:
                self._waiting.pop().share.close()
        # It has no path, or the log would name a request that nobody made.
        headers, share = broken.headers if broken else ReceivedHeaders([]), Share(self.load.budget)
        refusal = RequestCycle(self, self.transport, "GET", b"", b"", b"", headers, "1.1", False, 0, share)
        refusal.refusal, refusal.more_body = problem, False
        self._parsing = refusal
        self._waiting.append(refusal)

    def _linger(self) -> None:
        """Close in two steps: a reset, caused by bytes that we never read, could overtake the last response."""
        self._ignoring_input = self._lingering = True
        self._elapsed = self._stalled = 0
        self._drop_waiting()
        if not self.transport.can_write_eof():  # TLS has no half-close, but its own close takes two steps too.
            self.transport.close()
        elif not self.transport.is_closing():
            self.flow.resume_reading()
            self.transport.write_eof()

    # Called by the server.

    def close_after_response(self) -> None:
        if (last := self._waiting[-1] if self._waiting else self._answering) and not last.response_started:
            last.keep_alive = False

    def check_timeouts(self, seconds: float, stopping_for: float) -> None:
        """Act if the client has kept us waiting too long. `seconds` have passed since the last call."""
        limits, answering = self._timeouts, self._answering
        if stopping_for > limits.stop_streams and self._may_never_end():
            reset(self.transport)
            return
        if answering is not None and answering.upgraded:
            return
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent_bytes or (answering is not None and answering.progressed):
            self._unsent_bytes = unsent
            self._stalled = self._elapsed = 0
            if answering is not None:
                answering.progressed = False

        if unsent:
            if self._stalled > limits.stall:
                reset(self.transport)
        elif self._lingering:
            if self._stalled > (limits.stop_idle if stopping_for else limits.linger) or self._elapsed > limits.head:
                self.transport.close()
        elif self._in_body and not self.flow.read_paused and not self._parsing.waiting_for_100_continue:
            if self._stalled > limits.stall:
                self._refuse(Problem(408, "request-timeout", f"The body stopped for over {limits.stall:g} s."))
        elif answering is not None or self._waiting:
            self._stalled = self._elapsed = 0  # the wait is the app's, not the client's
        elif self._in_head:
            if self._elapsed > limits.head:
                self._refuse(Problem(408, "request-timeout", f"The headers took over {limits.head:g} s."))
        elif self._elapsed > limits.idle or min(stopping_for, self._elapsed) > limits.stop_idle:
            self.transport.close()
        self._stalled += seconds
        self._elapsed += seconds
        if self._waiting:  # It may have been refused just now.
            self._answer_next()

    def _may_never_end(self) -> bool:
        if self._answering is None:
            return self._in_head or self._in_body
        return self._answering.response_started or self._answering.more_body
