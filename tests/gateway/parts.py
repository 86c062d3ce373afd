"""What stands around a gateway under test: an app that counts its requests, and a link that can be cut."""

import asyncio
import base64
import contextlib
import json
from dataclasses import dataclass

import h11


class Listener:
    async def __aenter__(self):
        self.tasks = set()
        self.server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.server.close()
        self.drop_connections()

    def drop_connections(self):
        for task in self.tasks:
            task.cancel()

    async def _accept(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
            await self.converse(reader, writer)


@dataclass
class Seen:
    method: bytes
    target: bytes
    headers: list
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    body: bytes = b""


def http_response(status, body=b"", *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", f"content-length: {len(body)}", *headers, "", ""]).encode() + body


class App(Listener):
    """Answers 201 with the request's number while `gate` is open.

    `answer` replaces that: bytes, or an async function of the request. If it gives None, the connection closes.
    """

    def __init__(self):
        self.requests = []
        self.answer = None
        self.gate = asyncio.Event()
        self.gate.set()

    async def converse(self, reader, writer):
        while True:
            parser = h11.Connection(h11.SERVER)
            while type(event := parser.next_event()) is not h11.EndOfMessage:
                if event is h11.NEED_DATA:
                    parser.receive_data(await reader.read(2**16))
                elif type(event) is h11.Request:
                    seen = Seen(event.method, event.target, list(event.headers), reader, writer)
                    self.requests.append(seen)
                    usual = http_response(201, b"run %d" % len(self.requests))
                elif type(event) is h11.Data:
                    seen.body += event.data
                else:
                    return
            await self.gate.wait()
            answer = await self.answer(seen) if callable(self.answer) else self.answer or usual
            if answer is None:
                return
            writer.write(answer)


async def hang_up(_):
    return None


class Link(Listener):
    """Relays to a port. While `cut`, nothing passes; while `deaf`, requests arrive and their replies are lost."""

    def __init__(self, port):
        self.port = port
        self.cut = self.deaf = False

    async def converse(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def replies():
            while (data := await far_reader.read(2**16)) and not self.deaf:
                writer.write(data)
            writer.close()

        replying = asyncio.create_task(replies())
        with contextlib.closing(far_writer):
            while (data := await reader.read(2**16)) and not self.cut:
                far_writer.write(data)
            replying.cancel()


def jwt(scheme="Bearer ", **claims):
    """A token whose signature nobody could verify."""
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, {"iss": "https://login.example"} | claims)]
    return scheme + b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in [*parts, b"signed"]).decode()


def basic(user, password="secret"):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    return response.status_code, response.json()["code"]


def replayed(response):
    return response.headers.get("idempotent-replayed") == "true"
