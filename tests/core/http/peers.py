"""Scripted servers for the pool's contract, on h11 and plain streams: they share no code with it."""

import asyncio
import contextlib
import socket
import struct

import h11

from semel_core.http import Origin, Pool

HOST = [(b"Host", b"test")]
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
MEBIBYTE = 1024 * 1024
# Far more than the socket buffers of both ends hold, so that a sender which ignores back-pressure shows.
FLOOD_BYTES = 128 * MEBIBYTE


@contextlib.contextmanager
def no_loop_errors():
    """An exception in a protocol's callback is only logged, which would hide it from a test."""
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    yield
    assert not errors


async def settled(measure):
    """The value of a growing count, once it has stopped growing."""
    previous = None
    while not (current := measure()) or current != previous:
        previous = current
        await asyncio.sleep(0.1)
    return current


class Wire:
    """The server's end of one connection."""

    def __init__(self, server, reader, writer):
        self.server, self.reader, self.writer = server, reader, writer
        self.write = writer.write

    async def head(self):
        return await self.reader.readuntil(b"\r\n\r\n")

    async def request(self):
        """Read a whole request, and record its head and body."""
        parser = h11.Connection(h11.SERVER)
        head, body = await self.head(), bytearray()
        parser.receive_data(head)
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await self.reader.read(MEBIBYTE))
            elif isinstance(event, h11.Data):
                body += event.data
        self.server.requests.append((head, bytes(body)))
        return head

    def reset(self):
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.writer.transport.abort()


class Server:
    def __init__(self, script):
        self.script = script
        self.requests = []
        self.wires = []
        self.tasks = set()

    @property
    def open(self):
        return len(self.tasks)

    async def accept(self, reader, writer):
        wire = Wire(self, reader, writer)
        self.wires.append(wire)
        self.tasks.add(asyncio.current_task())
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError, h11.ProtocolError):
            await self.script(wire)
        self.tasks.discard(asyncio.current_task())
        writer.close()


def answering(*answers):
    """A script that gives these answers in turn, over any number of connections, and then OK."""
    remaining = iter(answers)

    async def script(wire):
        while True:
            await wire.request()
            wire.write(next(remaining, OK))

    return script


def hanging_up_after(answer):
    async def script(wire):
        await wire.request()
        wire.write(answer)

    return script


class Peers:
    def __init__(self):
        self._started = []

    async def start(self, script, *, server_tls=None, host="127.0.0.1", **options):
        server = Server(script)
        listener = await asyncio.start_server(server.accept, "127.0.0.1", 0, ssl=server_tls, backlog=1024)
        pool = Pool(Origin("https" if server_tls else "http", host, listener.sockets[0].getsockname()[1]), **options)
        self._started.append((server, listener, pool))
        return server, pool

    async def close(self):
        for server, listener, pool in self._started:
            pool.close()
            listener.close()
            for task in server.tasks:
                task.cancel()
            await asyncio.gather(*server.tasks)


def after(seconds):
    return asyncio.get_running_loop().time() + seconds


async def begin(pool, method=b"GET", body=b"", headers=HOST, target=b"/", seconds=30, **options):
    return await pool.request(method, target, headers, body, deadline=after(seconds), **options)


async def fetch(pool, *arguments, **options):
    with await begin(pool, *arguments, **options) as response:
        body, whole = await response.read(FLOOD_BYTES)
        assert whole
        return response.status, body


async def parts(*chunks):
    for chunk in chunks:
        yield chunk
