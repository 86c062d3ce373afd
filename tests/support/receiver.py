"""A real HTTP or HTTPS server that answers as it is told and records what it gets.

    with Receiver(503, Reply(200, body=b"thanks")) as receiver:
        ...
        first, second = receiver.wait_for(2)

It runs in threads, so it serves plain and async tests alike.
"""

import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from tests.support.processes import wait_until


@dataclass
class Request:
    method: str
    path: str
    headers: Message  # looks names up in any case, and gives None for a missing one
    body: bytes
    at: float  # on the monotonic clock
    connection: int  # the client's port

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


@dataclass
class Reply:
    status: int | None = 200  # None hangs up with no answer
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    after: threading.Event | None = None  # nothing is sent until this is set
    body_after: threading.Event | None = None  # the same for the body's last byte
    truncated: bool = False  # hangs up in place of the body's last byte


class Receiver(ThreadingTCPServer):
    """Gives each reply in turn, and the last one for ever. A reply is a Reply, a status, or a function of the request.

    `tls` is a server's SSLContext.
    """

    daemon_threads = allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, *replies, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.requests = []
        self.open_connections = set()
        self.closed = False
        self._tls = tls
        self._lock = threading.Lock()
        self.script(*replies)

    def script(self, *replies):
        with self._lock:
            self._replies = list(replies) or [200]

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def wait_for(self, count):
        """All requests so far, once there are at least `count`."""
        wait_until(lambda: len(self.requests) >= count)
        return list(self.requests)

    def reply_to(self, request):
        with self._lock:
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
            self.requests.append(request)
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)

    def finish_request(self, connection, address):
        self.open_connections.add(connection)
        with suppress(ConnectionError, ssl.SSLError), self._secured(connection) as stream:
            super().finish_request(stream, address)
        self.open_connections.discard(connection)

    def _secured(self, connection):
        return self._tls.wrap_socket(connection, server_side=True) if self._tls else connection

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"] or 0)
        body = self.rfile.read(length)
        if len(body) < length or self.server.closed:
            self.close_connection = True
            return
        request = Request(self.command, self.path, self.headers, body, time.monotonic(), self.client_address[1])
        reply = self.server.reply_to(request)
        self._wait(reply.after)
        if reply.status is None or reply.truncated:
            self.close_connection = True
        if reply.status is not None:
            self._send(reply)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _send(self, reply):
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if reply.body:
            self.wfile.write(reply.body[:-1])
            self._wait(reply.body_after)
            if not reply.truncated:
                self.wfile.write(reply.body[-1:])

    def _wait(self, event):
        while event and not event.wait(0.5) and not self.server.closed:
            pass
