"""A connection to Redis: it logs in, writes packed commands, and parses the replies with hiredis.

redis-py only interprets the URL's options and the error replies. Its streams and parsers would add a tenth to the time
that a lightly loaded store spends on each call.
"""

import asyncio
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import hiredis
from redis.asyncio.connection import Connection, DefaultParser, SSLConnection
from redis.exceptions import ConnectionError, InvalidResponse, RedisError, ResponseError

from semel_store.backend.calls import Command
from semel_store.backend.target import Address, Login


def pack(commands: Sequence[Command]) -> bytes:
    """hiredis packs in C, whereas redis-py's pipeline spends a microsecond on each argument."""
    return b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]


class RedisConnection(asyncio.Protocol):
    """Carries one pipeline at a time."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = hiredis.Reader(protocolError=InvalidResponse, replyError=DefaultParser.parse_error)
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[list[Any]] | None = None
        self._replies: list[Any] = []
        self._count = 0

    def send(self, packed: bytes, count: int) -> asyncio.Future[list[Any]]:
        """Send `count` commands. The future has each one's reply or ResponseError, or fails with a RedisError."""
        if self._waiter is not None:  # An earlier pipeline was cancelled, and its replies would be taken for these.
            self.close()
        if self._transport.is_closing():
            raise ConnectionError("it closed the connection")
        self._waiter, self._count = self._loop.create_future(), count
        self._transport.write(packed)
        return self._waiter

    def close(self) -> None:
        """Unsent commands are dropped, so that a silent server cannot keep the socket open."""
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._waiter is None or self._waiter.done():  # Nobody waits, and a later pipeline must not get this reply.
            self.close()
            return
        self._parser.feed(data)
        try:
            while (reply := self._parser.gets()) is not False:
                if isinstance(reply, RedisError) and not isinstance(reply, ResponseError):
                    raise reply  # The server is loading its data, or has not accepted a login.
                self._replies.append(reply)
        except RedisError as error:
            self._fail(error)
            return
        if len(self._replies) == self._count:
            self._waiter.set_result(self._replies)
            self._waiter, self._replies = None, []

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(ConnectionError(str(exc or "it closed the connection")))

    def _fail(self, error: RedisError) -> None:
        self.close()
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(error)


async def connect(address: Address, login: Login) -> RedisConnection:
    """A connection that is logged in and has its database selected. Raises RedisError or OSError."""
    options = login.options(address)
    try:
        async with asyncio.timeout(options.socket_connect_timeout):
            transport, connection = await _dial(address, options)
    except TimeoutError as error:
        raise ConnectionError("no connection in time") from error
    except (ValueError, TypeError) as error:  # The host's name or a TLS option in the URL is malformed.
        raise ConnectionError(str(error)) from error
    try:
        if address.port and options.socket_keepalive:
            _keep_alive(transport, options)
        if commands := list(_login_commands(options)):
            for reply in await connection.send(pack(commands), len(commands)):
                if isinstance(reply, ResponseError):
                    raise reply
    except BaseException:
        connection.close()
        raise
    return connection


async def _dial(address: Address, options: Connection) -> tuple[asyncio.Transport, RedisConnection]:
    loop = asyncio.get_running_loop()
    if not address.port:
        return await loop.create_unix_connection(RedisConnection, address.host)
    tls = options.ssl_context.get() if isinstance(options, SSLConnection) else None
    return await loop.create_connection(RedisConnection, address.host, address.port, ssl=tls)


def _keep_alive(transport: asyncio.Transport, options: Connection) -> None:
    if tcp := transport.get_extra_info("socket"):
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in cast(Mapping[int, int], options.socket_keepalive_options).items():
            tcp.setsockopt(socket.IPPROTO_TCP, name, value)


def _login_commands(options: Connection) -> Iterator[Command]:
    if options.username:
        yield "AUTH", options.username, options.password or ""
    elif options.password:
        yield "AUTH", options.password
    if options.client_name:
        yield "CLIENT", "SETNAME", options.client_name
    if options.db:
        yield "SELECT", options.db
