"""The links between processes: TCP relays on loopback that can be made to misbehave."""

import asyncio
import socket
import struct
from enum import Enum

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Trouble(Enum):
    CUT = "cut connections"  # reset, and so is each new one
    BLACK_HOLE = "black hole"  # bytes vanish in silence; a connection that lost any is reset at the end
    DELAY = "delayed bytes"  # they arrive at the end, even if their sender has given up or died
    LOST_REPLIES = "lost replies"  # requests arrive, and a reset comes in place of the reply


class Link:
    """Listens on `port`, and gives each connection to the next of `targets` that takes it, as a Service does."""

    def __init__(self, name, targets):
        self.name = name
        self.targets = list(targets)
        self.ends = set()
        self.trouble = None
        self.harmed = set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _End(self), "127.0.0.1", 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for end in list(self.ends):
            end.reset()

    async def suffer(self, trouble, seconds):
        """Returns whether any connection was harmed."""
        self.trouble, self.harmed = trouble, set()
        if trouble is Trouble.CUT:
            self.harmed.update(self.ends)
            for end in self.harmed:
                end.reset()
        await asyncio.sleep(seconds)
        self.trouble = None
        for end in self.harmed:
            if trouble is Trouble.DELAY:
                end.flush()
            else:
                end.reset()
        return bool(self.harmed)


class _End(asyncio.Protocol):
    """One of a relayed connection's two sockets. What it reads, its peer writes."""

    def __init__(self, link, client=None):
        self.link = link
        self.faces_server = client is not None
        self.peer = client
        self.transport = None
        self.unsent = []
        self.closed = False

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)
        if self.faces_server:
            self.peer.peer = self
            self.peer.flush()
        else:
            self.dialling = asyncio.create_task(self._dial())

    async def _dial(self):
        link = self.link
        link.targets.append(link.targets.pop(0))
        for port in list(link.targets):
            try:
                await asyncio.get_running_loop().create_connection(lambda: _End(link, self), "127.0.0.1", port)
            except OSError:
                continue
            return
        self.reset()

    def data_received(self, data):
        self.unsent.append(data)
        self.flush()

    def connection_lost(self, _):
        self.link.ends.discard(self)
        self.closed = True
        self.flush()

    def flush(self):
        trouble = self.link.trouble
        if trouble is Trouble.LOST_REPLIES and not self.faces_server:
            trouble = None
        if trouble and (self.unsent or self.closed):
            self.link.harmed.add(self)
            if trouble in (Trouble.CUT, Trouble.LOST_REPLIES):
                self.reset()
        elif self.peer and not self.peer.transport.is_closing():
            self.peer.transport.write(b"".join(self.unsent))
            self.unsent.clear()
            if self.closed:
                self.peer.transport.close()

    def reset(self):
        for end in filter(None, (self, self.peer)):
            end.unsent.clear()
            if not end.transport.is_closing():
                end.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                end.transport.abort()
