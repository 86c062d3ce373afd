"""One connection to one server, on which commands go out in pipelines."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

import hiredis
from redis.asyncio.connection import Connection
from redis.exceptions import RedisError, ResponseError

from semel_store.backend.calls import BackendError, Command
from semel_store.backend.replies import Replies
from semel_store.backend.target import Address, Login

PIPELINE_SECONDS = 4.0  # under the client's wait for a batch, so that it learns the cause

T = TypeVar("T")


class Unreachable(BackendError):
    """The server refused a connection or fell silent, which is worse than a connection that broke."""


class Silent(Unreachable):
    """Finding this out took the whole of a pipeline's time."""


class Link:
    def __init__(self, address: Address, login: Login) -> None:
        self.address = address
        self._login = login
        self._connection: Connection | None = None
        self._replies: Replies | None = None
        self._timeout: asyncio.Timeout | None = None  # of the turn that is under way
        self._turn_began = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def connected(self) -> bool:
        return self._replies is not None

    async def turn(self, round_trips: Awaitable[T]) -> T:
        """Bounds some round trips in time, and translates their errors. One that fails ends the connection."""
        was_connected = self.connected
        self._turn_began = time.monotonic()
        if self._alarm is None:
            self._alarm = asyncio.get_running_loop().call_later(PIPELINE_SECONDS, self._ring)
        try:
            async with asyncio.timeout(None) as self._timeout:
                return await round_trips
        except (RedisError, OSError) as error:
            await self.close()
            kind = Silent if isinstance(error, TimeoutError) else BackendError if was_connected else Unreachable
            cause = str(error) or "no answer in time"
            raise kind(f"Redis cannot be reached at {self.address}: {cause}", interrupted=True) from error
        finally:
            self._timeout = None

    def _ring(self) -> None:
        """One alarm serves many turns, since a timer for each would cost as much as the round trip."""
        self._alarm = None
        if self._timeout is None:
            return
        if (left := self._turn_began + PIPELINE_SECONDS - time.monotonic()) > 0:
            self._alarm = asyncio.get_running_loop().call_later(left, self._ring)
        elif not self._timeout.expired():
            self._timeout.reschedule(0)

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's reply, or its ResponseError."""
        if self._replies is None:
            self._connection = connection = self._login.connection(self.address)
            await connection.connect()  # type: ignore[no-untyped-call]
            self._replies = Replies(connection)
        # hiredis packs in C; redis-py's own pipeline would spend a microsecond on each argument.
        return await self._replies.to(b"".join(map(hiredis.pack_command, commands)), len(commands))  # type: ignore[arg-type]

    async def ask(self, *commands: Command) -> list[Any]:
        """Like `round_trip`, but the first refusal is raised."""
        replies = await self.round_trip(commands)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise BackendError(f"Redis at {self.address} refused: {reply}", interrupted=True)
        return replies

    async def close(self) -> None:
        connection, self._connection, self._replies = self._connection, None, None
        if connection:
            await connection.disconnect(nowait=True)

    async def abandon(self) -> None:
        """Close from outside: a turn that is under way fails now, and never goes on over a new connection."""
        if self._timeout is None:
            await self.close()
        elif not self._timeout.expired():
            self._timeout.reschedule(0)
