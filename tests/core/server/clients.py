"""A server in the test's own loop, and clients that write raw bytes and read with h11."""

import asyncio
import dataclasses
import json

import h11

from semel_core.api.asgi import respond
from semel_core.server import BodyBudget, Capacity, Listen, Timeouts, serve
from tests.support.processes import eventually, free_port, listening

GET = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"
BODY_LIMIT = 1024 * 1024


def post(body=b"", *, length=None, extra=b"", target=b"/"):
    length = len(body) if length is None else length
    return b"POST %b HTTP/1.1\r\nHost: test\r\n%bContent-Length: %d\r\n\r\n%b" % (target, extra, length, body)


async def start_response(send, status=200, *headers):
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def send_part(send, body, more=True):
    await send({"type": "http.response.body", "body": body, "more_body": more})


@dataclasses.dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def problem(self):
        assert self.headers[b"content-type"] == b"application/problem+json"
        return self.status, json.loads(self.body)["code"]

    @property
    def closes(self):
        return self.headers.get(b"connection") == b"close"


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.write = writer.write
        self._left_over = b""

    async def head(self):
        return await self.reader.readuntil(b"\r\n\r\n")

    async def answer(self, method="GET"):
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "test")]))
        if self._left_over:
            parser.receive_data(self._left_over)
        body = b""
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await self.reader.read(BODY_LIMIT))
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                head = event
        self._left_over = parser.trailing_data[0]
        return Answer(head.status_code, dict(head.headers), body)

    async def rest(self):
        """All that comes until the server closes."""
        return self._left_over + await self.reader.read()


class Service:
    """Unless given another app, it echoes bodies and records the scopes of whole requests."""

    def __init__(self, logs):
        self.logs = logs
        self.scopes = []
        self.budget = BodyBudget(BODY_LIMIT)
        self.listen = Listen("127.0.0.1", free_port(), free_port())
        self.stop = asyncio.Event()
        self.task = None
        self._clients = []

    async def echo(self, scope, receive, send):
        async with self.budget.read(scope["cycle"], BODY_LIMIT) as body:
            self.scopes.append(dict(scope))
            await respond(send, 200, [], body)

    async def start(self, app=None, *, ready=None, capacity=None, **timeouts):
        self.task = asyncio.create_task(
            serve(
                app or self.echo,
                self.listen,
                stop=self.stop,
                ready=ready,
                config=lambda: {"name": "test"},
                timeouts=Timeouts(**{"sweep": 0.01, **timeouts}),
                capacity=capacity or Capacity(),
            )
        )
        await eventually(lambda: listening(self.listen.port))

    async def connect(self, data=b"", port=None):
        client = Client(*await asyncio.open_connection("127.0.0.1", port or self.listen.port))
        self._clients.append(client)
        client.write(data)
        return client

    async def ask(self, data, port=None):
        return await (await self.connect(data, port)).answer()

    async def admin(self, path, method=b"GET"):
        return await self.ask(b"%b %b HTTP/1.1\r\nHost: test\r\n\r\n" % (method, path), self.listen.admin_port)

    async def close(self):
        for client in self._clients:
            client.writer.transport.abort()
        self.stop.set()
        if self.task and not self.task.cancelled():
            await asyncio.wait_for(self.task, 30)
