"""One request and its response: an ASGI cycle for uvicorn's protocol, with a proxy's needs and exact framing."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl

from semel_core.api.problems import Problem, log_problem, send_problem
from semel_core.http import RawConnection
from semel_core.http.headers import LAST_CHUNK, Header, encode_chunk, encode_head, read_framing
from semel_core.http.sockets import reset
from semel_core.runtime.memory import Share
from semel_core.server.load import Load

# After an early answer, a body up to this size is read and dropped, which is cheaper than a new connection.
MAX_DISCARD_BYTES = 256 * 1024

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = {status: b"HTTP/1.1 %d %b" % (status, _PHRASES.get(status, b"")) for status in range(100, 1000)}


class ClientGone(Exception):
    """The client left before its request was whole. An app need not catch this: nothing is logged or sent."""


class RequestCycle:
    """An app may read `disconnected`, `more_body`, `wants_upgrade` and `request_length`, and set `on_disconnect`.

    The head of a response with a Content-Length leaves in one write with the first body message, even an empty one.
    """

    def __init__(
        self,
        scope: Any,
        transport: asyncio.Transport,
        flow: FlowControl,
        keep_alive: bool,
        on_response: Callable[[], None],
        load: Load,
        size: int,
    ):
        # The request's head and unread body. An app may add to it, and all is given back when the app returns.
        self.share = Share(load.budget, size)
        self.scope = scope
        self.transport = transport
        self.flow = flow
        self.keep_alive = keep_alive
        self._on_response = on_response
        self.disconnected = self.waiting_for_100_continue = self.response_started = self.response_complete = False
        # What has come of the request's body, and the app has not taken yet.
        self.body: bytes | bytearray = b""
        self.more_body = True
        self._has_input = False  # for `receive`
        self._input_arrived: asyncio.Event | None = None  # made only if the app has to wait
        # Called once if the client leaves before the response is complete.
        self.on_disconnect: Callable[[], object] | None = None
        # The client sends no more. It may be waiting or gone, and only a write to it can tell which.
        self.half_closed = False
        self._on_half_close: Callable[[], object] | None = None
        # The request asks for another protocol, such as WebSocket, and `upgrade` may grant it.
        self.wants_upgrade = False
        # The size of the request's body: 0 if it has none, None if it is chunked.
        self.request_length: int | None = 0
        self.upgraded = False
        # Why the server had no room for this request, if it had none.
        self.overload = ""
        self._load = load
        # The response moved since the last check for a stall.
        self.progressed = False
        # What the client sent after the head of an Upgrade request.
        self.early_data = b""
        self._unsent_head = b""
        self._has_body = True
        self._chunked = False
        self._bytes_due: int | None = None

    def send_interim(self, status: int, headers: list[Header]) -> None:
        """Send a 1xx response, if this client can take one now. They are advice, so dropping one is harmless."""
        if self.response_started or self.disconnected or self.flow.write_paused or self.transport.is_closing():
            return
        if status == 100:
            if not self.waiting_for_100_continue:
                return
            self.waiting_for_100_continue = False
        if self.scope["http_version"] == "1.1":
            self.transport.write(encode_head(_STATUS_LINES[status], headers))

    def upgrade(self, headers: list[Header]) -> RawConnection:
        """Answer 101 and take the connection, which is closed when the app returns."""
        if not self.wants_upgrade or self.response_started:
            raise RuntimeError("this request cannot be upgraded")
        if not self.transport.is_closing():
            self.transport.write(encode_head(_STATUS_LINES[101], headers))
        self.response_started = self.response_complete = self.upgraded = True
        self._load.unanswered.discard(self)
        received, self.early_data = bytearray(self.early_data), b""
        return RawConnection(self.transport, received)

    async def wait_until_sent(self) -> None:
        """Return once the kernel has taken nearly all that was written, or the client has gone."""
        if self.flow.write_paused and not self.disconnected:
            await self.flow.drain()

    def abort(self) -> None:
        """Break off an unfinished response, in such a way that the client cannot take it for a whole one."""
        if self.response_complete or self.disconnected:
            return
        self.on_disconnect = None
        self.disconnect()
        if self.transport.is_closing():
            return
        if self.response_started and self._bytes_due is None and not self._chunked:
            reset(self.transport)  # to an HTTP/1.0 client, an orderly close would say that the body is whole
        else:
            self.transport.write(self._unsent_head)
            self.transport.close()

    def when_half_closed(self, callback: Callable[[], object]) -> None:
        if self.half_closed:
            callback()
        else:
            self._on_half_close = callback

    def half_close(self) -> None:
        self.half_closed = True
        callback, self._on_half_close = self._on_half_close, None
        if callback is not None:
            callback()

    def disconnect(self) -> None:
        if not self.response_complete and not self.disconnected:
            self.disconnected = True
            self._announce()
            if self.on_disconnect is not None:
                self.on_disconnect()

    def add_body(self, part: bytes) -> None:
        if self.response_complete:
            return
        self.share.take(len(part))
        if not self.body:
            self.body = part  # most bodies are one part, and are never copied
        elif isinstance(self.body, bytearray):
            self.body += part
        else:
            self.body = bytearray(self.body) + part
        if len(self.body) > HIGH_WATER_LIMIT:
            self.flow.pause_reading()
        self._announce()

    def end_body(self) -> None:
        self.more_body = False
        self._announce()

    def take_body(self) -> bytes:
        """As much of the body as has come. Without `more_body`, that is all of it, and `receive` is not needed."""
        body, self.body, self._has_input = bytes(self.body), b"", False
        self.share.give_back(len(body))
        return body

    def _announce(self) -> None:
        self._has_input = True
        if self._input_arrived is not None:
            self._input_arrived.set()

    async def run(self, app: Any) -> None:
        try:
            await app(self.scope, self.receive, self.send)
            if not self.response_complete and not self.disconnected:
                raise RuntimeError("the app returned without finishing its response")
        except ClientGone:
            pass
        except Problem as problem:
            await self._send_problem(problem)
        except Exception as error:
            detail = "The request failed. The log has the cause."
            await self._send_problem(Problem(500, "internal-error", detail).because(error))
        finally:
            # This is done here, because a done callback would cost each request another step of the loop.
            del self._load.running[self]
            self._load.unanswered.discard(self)
            self.body = b""  # what was never read would stay for as long as the connection
            self.share.close()
            if self.upgraded:
                self.transport.close()
                self._on_response()
            elif not self.response_complete:
                self.abort()
            # Without these references back, memory is freed at once and not by the garbage collector.
            self.on_disconnect = self._on_half_close = None
            self.scope.pop("cycle", None)

    async def _send_problem(self, problem: Problem) -> None:
        if self.response_started:
            log_problem(problem, self.scope)
        else:
            await send_problem(self.scope, self.send, problem)

    async def receive(self) -> Any:
        if self.waiting_for_100_continue:
            self.send_interim(100, [])
        if not self.disconnected and not self.response_complete:
            # Once the body is whole, reading is paused only to hold back pipelined requests.
            if self.more_body:
                self.flow.resume_reading()
            elif not self._has_input:
                # The app has the whole body, so it waits for the client to leave, and this is the only sign of that.
                self.when_half_closed(self.transport.close)
            if not self._has_input:
                self._input_arrived = self._input_arrived or asyncio.Event()
                self._input_arrived.clear()
                await self._input_arrived.wait()
        if self.disconnected or self.response_complete:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": self.take_body(), "more_body": self.more_body}

    async def send(self, message: Any) -> None:
        if self.flow.write_paused and not self.disconnected:
            await self.flow.drain()
        if self.disconnected:
            return
        if self.transport.is_closing():
            self.disconnect()
        elif message["type"] == "http.response.start" and not self.response_started:
            self._start_response(message["status"], list(message.get("headers", ())))
        elif message["type"] == "http.response.body" and self.response_started and not self.response_complete:
            self._send_body(message.get("body", b""), message.get("more_body", False))
        else:
            raise RuntimeError(f"{message['type']} is out of turn")

    async def respond(self, status: int, headers: list[Header], body: bytes, more: bool = False) -> None:
        """Send the head and the first part of the body in one step."""
        if self.flow.write_paused and not self.disconnected:
            await self.flow.drain()
        if self.transport.is_closing():
            self.disconnect()
        elif not self.disconnected:
            self._start_response(status, headers)
            self._send_body(body, more)

    def _start_response(self, status: int, headers: list[Header]) -> None:
        length, chunked, closes = read_framing(headers)
        if chunked or (status == 204 and length):
            headers = [pair for pair in headers if pair[0].lower() not in (b"transfer-encoding", b"content-length")]
        has_body = status not in (204, 304) and self.scope["method"] != "HEAD"
        chunked = has_body and length is None and self.scope["http_version"] == "1.1"
        if chunked:
            headers = [*headers, (b"transfer-encoding", b"chunked")]
        if closes or (self.more_body and not self._can_discard_body()):
            self.keep_alive = False
        if not self.keep_alive and not closes:
            headers = [*headers, (b"connection", b"close")]
        head = encode_head(_STATUS_LINES[status], headers)

        self.response_started = True
        self._load.unanswered.discard(self)
        self.waiting_for_100_continue = False
        self._chunked = chunked
        self._has_body = has_body
        self._bytes_due = length if has_body else 0
        if self._bytes_due is None:
            self.transport.write(head)  # a stream's first event may be a long time coming
        else:
            self._unsent_head = head

    def _can_discard_body(self) -> bool:
        # A client that was never told to continue may send its body, or its next request.
        if self.waiting_for_100_continue or self.request_length is None:
            return False
        return self.request_length <= MAX_DISCARD_BYTES

    def _send_body(self, data: bytes, more: bool) -> None:
        if not self._has_body:
            data = b""
        elif self._bytes_due is not None:
            self._bytes_due -= len(data)
            if self._bytes_due < 0 or (self._bytes_due and not more):
                raise RuntimeError("the response's body does not match its Content-Length")
        elif self._chunked:
            data = encode_chunk(data) if more else encode_chunk(data) + LAST_CHUNK
        data, self._unsent_head = self._unsent_head + data, b""
        self.progressed = True
        if more:
            self.transport.write(data)
            return
        self.response_complete = True
        self._announce()
        if len(self._load.running) > 1 and not self.more_body:
            # A store batch finishes many requests at once, and their writes cost less when they are made together.
            self._load.loop.call_soon(self._write_last, data)
        else:
            self._write_last(data)

    def _write_last(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
        self._on_response()
