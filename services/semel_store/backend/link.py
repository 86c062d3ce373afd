"""One connection to one server, on which commands go out in pipelines."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import hiredis
from redis.asyncio.connection import Connection
from redis.exceptions import RedisError, ResponseError

from semel_store.backend.calls import BackendError, Command
from semel_store.backend.target import Address, Login

PIPELINE_SECONDS = 4.0  # under the client's wait for a batch, so that it learns the cause


class Unreachable(BackendError):
    """The server refused a connection or fell silent, which is worse than a connection that broke."""


class Link:
    def __init__(self, address: Address, login: Login) -> None:
        self.address = address
        self._login = login
        self._connection: Connection | None = None
        self._timeout: asyncio.Timeout | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Bounds some round trips in time, and translates their errors. One that fails ends the connection."""
        was_connected = self.connected
        try:
            async with asyncio.timeout(PIPELINE_SECONDS) as self._timeout:
                yield
        except (RedisError, OSError) as error:
            await self.close()
            kind = BackendError if was_connected and not isinstance(error, TimeoutError) else Unreachable
            cause = str(error) or "no answer in time"
            raise kind(f"Redis cannot be reached at {self.address}: {cause}", interrupted=True) from error
        finally:
            self._timeout = None

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's reply, or its ResponseError."""
        if self._connection is None:
            self._connection = self._login.connection(self.address)
        connection = self._connection
        # hiredis packs in C; redis-py's own pipeline would spend a microsecond on each argument.
        await connection.send_packed_command(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]
        replies = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies

    async def ask(self, *commands: Command) -> list[Any]:
        """Like `round_trip`, but the first refusal is raised."""
        replies = await self.round_trip(commands)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise BackendError(f"Redis at {self.address} refused: {reply}", interrupted=True)
        return replies

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def abandon(self) -> None:
        """Close from outside: a turn that is under way fails now, and never goes on over a new connection."""
        if self._timeout is None:
            await self.close()
        elif not self._timeout.expired():
            self._timeout.reschedule(0)
