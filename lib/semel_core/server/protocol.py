"""uvicorn's httptools protocol, with limits on size and time, strict framing, and Upgrade requests left to the app."""

import asyncio
from typing import Any, NoReturn, cast
from urllib.parse import unquote

import httptools
from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from semel_core.api.asgi import App, Receive, Scope, Send
from semel_core.api.problems import Problem
from semel_core.http.headers import MAX_HEAD_BYTES, ReceivedHeaders, encode_head, head_cost
from semel_core.http.sockets import WRITE_HIGH_WATER_BYTES, reset
from semel_core.runtime.memory import Share
from semel_core.server.load import CONNECTION_BYTES, REQUEST_BYTES, SMALL_BODY_BYTES, Load, overloaded
from semel_core.server.request_cycle import RequestCycle
from semel_core.server.request_line import RequestLine, is_unfinished_line, replace_line, split_target
from semel_core.server.timeouts import Timeouts

_ASGI = {"version": "3.0", "spec_version": "2.3"}


def _malformed(reason: object) -> Problem:
    return Problem(400, "malformed-request", f"The request is not valid HTTP/1.1: {reason}.")


def _head_too_large() -> Problem:
    return Problem(431, "headers-too-large", f"The request's line and headers are over {MAX_HEAD_BYTES} bytes.")


class Protocol(HttpToolsProtocol):
    """`cycle` is the request being parsed, and `_answering` the one being answered. They differ under pipelining."""

    # With these in its dictionary too, an instance would be too large for Python's fast attribute access.
    __slots__ = (
        "_answering",
        "_body_due",
        "_elapsed",
        "_fault",
        "_head_bytes",
        "_ignoring_input",
        "_in_body",
        "_in_head",
        "_line_start",
        "_lingering",
        "_load",
        "_parse_again",
        "_share",
        "_stalled",
        "_surplus",
        "_timeouts",
        "_unparsed_bytes",
        "_unsent_bytes",
        "_unusual_line",
    )

    cycle: RequestCycle  # type: ignore[assignment]

    def __init__(self, config: Config, state: ServerState, timeouts: Timeouts, load: Load):
        super().__init__(config, state, app_state={})
        self._timeouts = timeouts
        self._load = load
        self._share = Share(load.budget)  # the connection itself, an unfinished head, and what waits to be sent
        self._surplus = False  # it was accepted beyond the limit on connections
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

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(WRITE_HIGH_WATER_BYTES)
        self._share.take(CONNECTION_BYTES)
        self._surplus = len(self.connections) > self._load.capacity.connections
        if len(self.connections) > 2 * self._load.capacity.connections:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self._stalled = 0
        start = 0
        while start < len(data) and not self._ignoring_input:
            end = self._next_cut(data, start)
            try:
                self._parse(data[start:end])
            except httptools.HttpParserUpgrade:
                self.cycle.early_data = data[end:]
                self.cycle.share.take(len(data) - end)
                self.flow.pause_reading()
                break
            start = end
        if self._in_head or self._share.size > CONNECTION_BYTES:
            self._count_memory()
            if self._in_head and not self._load.budget.fits(self._head_cost()):
                self._refuse(overloaded("Memory is full"))

    def pause_writing(self) -> None:
        super().pause_writing()
        self._count_memory()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._count_memory()

    def _count_memory(self) -> None:
        head = self._head_cost() if self._in_head else 0
        self._share.resize(CONNECTION_BYTES + head + self.transport.get_write_buffer_size())

    def _head_cost(self) -> int:
        return head_cost(max(self._unparsed_bytes, self._head_bytes), len(self.headers))

    def _drop_pipeline(self) -> None:
        while self.pipeline:
            cast(RequestCycle, self.pipeline.pop()[0]).share.close()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stay open while whole requests await their answers: the client may have closed only its sending side."""
        if self._answering is None or self._in_body:
            return False
        self.cycle.half_close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering is not None:
            self._answering.disconnect()
        self._drop_pipeline()
        self._share.close()
        # Both refer back to this object, which would keep it and its buffers until a rare garbage collection.
        self.cycle = self._answering = None  # type: ignore[assignment]
        super().connection_lost(exc)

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
            self.parser.feed_data(piece)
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
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = ReceivedHeaders(self.headers).without({b"upgrade", b"http2-settings"}).original
        self._parse_anew(encode_head(line, headers))

    def _parse_anew(self, head: bytes) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self._line_start = None
        self._unparsed_bytes = 0
        self._parse(head)

    # Called by the parser.

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self._in_head = True
        self._elapsed = self._head_bytes = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # else it is a trailer, which must not pass for a header
            self._head_bytes += len(name) + len(value) + 4
            self.headers.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self.parser
        self._line_start = None
        method, target = self._unusual_line or (parser.get_method().decode(), self.url)
        version = parser.get_http_version()
        if self._head_bytes + len(self.url) > MAX_HEAD_BYTES:
            self._stop_parser(_head_too_large())
        headers = ReceivedHeaders(self.headers)
        fields = headers.fields
        if len(fields) < len(self.headers) and b"\n" in fields.get(b"host", b""):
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
        has_room = self._load.budget.fits(size)
        if self.pipeline and (len(self.pipeline) >= self._load.capacity.requests or not has_room):
            self._stop_parser(overloaded("Too many requests are pipelined"))
        keep_alive = is_current and parser.should_keep_alive() and not (self._surplus or self.server_state.lame_duck)
        cycle = self._new_cycle(method, version, target, headers, keep_alive, size)
        if not has_room:
            cycle.overload, cycle.keep_alive = "Memory is full", False
        if b"expect" in fields:
            cycle.waiting_for_100_continue = is_current and fields[b"expect"].lower() == b"100-continue"
        cycle.request_length = length
        cycle.wants_upgrade = wants_upgrade
        self._in_head, self._in_body = False, True
        self.headers = []  # or an idle connection would keep its last request's
        self._body_due, self._unusual_line = length or 0, None
        self._enqueue(cycle, self.app)

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        cycle = self.cycle
        piling_up = len(cycle.body) + len(body) > SMALL_BODY_BYTES and not cycle.response_complete
        # A response that has begun can only be broken off, so that waits until the budget is spent.
        if piling_up and not (
            self._load.budget.free_bytes > 0 if cycle.response_started else self._load.has_room_for_unread(len(body))
        ):
            cycle.take_body()  # the app never gets the whole of it, so it is refused before any work
            self._stop_parser(overloaded("Too many request bodies are waiting to be read"))
        cycle.add_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body = False
            self._elapsed = self._unparsed_bytes = 0
            self.cycle.end_body()

    def _stop_parser(self, problem: Problem) -> NoReturn:
        self._fault = problem  # raised from here, its traceback would keep the bytes being parsed
        raise ValueError  # the parser raises an error of its own in place of this one

    # Answering requests in order.

    def _new_cycle(
        self, method: str, version: str, target: bytes, headers: ReceivedHeaders, reuse: bool, size: int = 0
    ) -> RequestCycle:
        try:
            raw_path, query = split_target(target)
        except httptools.HttpParserInvalidURLError:
            self._stop_parser(_malformed("its target is not a URL"))
        path = raw_path.decode("utf-8", "replace")
        scope: Any = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "server": self.server,
            "client": self.client,
            "scheme": self.scheme,
            "method": method,
            "root_path": "",
            "path": unquote(path) if "%" in path else path,
            "raw_path": raw_path,
            "query_string": query,
            "headers": headers,
            "target": target,
        }
        cycle = RequestCycle(scope, self.transport, self.flow, reuse, self.on_response_complete, self._load, size)
        scope["cycle"] = cycle
        return cycle

    def _enqueue(self, cycle: RequestCycle, app: Any) -> None:
        self.cycle = cycle
        if self._answering is None:
            self._start_asgi_task(cycle, app)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((cycle, app))  # type: ignore[arg-type]

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._answering = cycle
        load = self._load
        if self._surplus:
            cycle.overload = "Too many connections are open"
        elif len(load.unanswered) >= load.capacity.requests:
            cycle.overload = "Too many requests are in progress"
        else:
            load.unanswered.add(cycle)
        load.running[cycle] = self.loop.create_task(cycle.run(app))

    def on_response_complete(self) -> None:
        answered, self._answering = self._answering, None
        if answered is None:  # the connection is lost
            return
        self._elapsed = 0
        if answered.upgraded:
            self.connections.discard(self)
            self._share.close()
        elif answered.half_closed:
            self.transport.close()
        elif not answered.keep_alive:
            self._linger()
        elif self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
            if not self.pipeline and not self.cycle.wants_upgrade:
                self.flow.resume_reading()
        else:
            self.flow.resume_reading()
            if answered.early_data:
                self.data_received(answered.early_data)

    def _refuse(self, problem: Problem) -> None:
        """Stop parsing, and answer with `problem` once the whole requests before this one have their answers."""
        broken = self.cycle if self._in_body else None
        self._ignoring_input = True
        self._in_head = self._in_body = False
        self.headers = []
        self._count_memory()
        if broken is not None:
            if broken.response_complete:
                self._linger()
                return
            if broken.response_started:
                broken.disconnect()
                reset(self.transport)
                return
            broken.disconnect()
            if broken is self._answering:
                self._answering = None
            else:
                self.pipeline.popleft()
                broken.share.close()
        refusal = self._new_cycle("GET", "1.1", b"/", ReceivedHeaders([]), reuse=False)
        refusal.scope["raw_path"] = b""  # or the log would name a request that nobody made
        if broken is not None and "problem_style" in broken.scope:
            refusal.scope |= {name: broken.scope[name] for name in ("headers", "problem_style")}
        refusal.end_body()
        self._enqueue(refusal, _raising(problem))

    def _linger(self) -> None:
        """Close in two steps: a reset, caused by bytes that we never read, could overtake the last response."""
        self._ignoring_input = self._lingering = True
        self._elapsed = self._stalled = 0
        self._drop_pipeline()
        if not self.transport.is_closing():
            self.flow.resume_reading()
            self.transport.write_eof()

    # Called by the server.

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
        elif self._in_body and not self.flow.read_paused and not self.cycle.waiting_for_100_continue:
            if self._stalled > limits.stall:
                self._refuse(Problem(408, "request-timeout", f"The body stopped for over {limits.stall:g} s."))
        elif answering is not None:
            self._stalled = self._elapsed = 0  # the wait is the app's, not the client's
        elif self._in_head:
            if self._elapsed > limits.head:
                self._refuse(Problem(408, "request-timeout", f"The headers took over {limits.head:g} s."))
        elif self._elapsed > limits.idle or min(stopping_for, self._elapsed) > limits.stop_idle:
            self.transport.close()
        self._stalled += seconds
        self._elapsed += seconds

    def _may_never_end(self) -> bool:
        if self._answering is None:
            return self._in_head or self._in_body
        return self._answering.response_started or self._answering.more_body


def _raising(problem: Problem) -> App:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        raise problem

    return app
