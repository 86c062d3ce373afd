"""The link to one server: it connects when needed, and limits how long a pipeline may take."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

from semel_store.backend.calls import BackendError, Command
from semel_store.backend.connection import RedisConnection, connect, pack
from semel_store.backend.target import Address, Login

PIPELINE_SECONDS = 4.0  # The store's client waits longer than this for a batch, so it learns the cause.

T = TypeVar("T")


class Unreachable(BackendError):
    """The server refused a connection or fell silent, which is worse than a connection that broke."""


class TimedOut(Unreachable):
    """The server gave no answer for the whole of a pipeline's time."""


class Link:
    def __init__(self, address: Address, login: Login) -> None:
        self.address = address
        self._login = login
        self._connection: RedisConnection | None = None
        self._timeout: asyncio.Timeout | None = None  # It is set while `with_timeout` runs.
        self._began = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None

    async def with_timeout(self, round_trips: Awaitable[T]) -> T:
        """Run some round trips under one time limit. A failure closes the connection, and raises BackendError."""
        was_connected = self.connected
        self._began = time.monotonic()
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(PIPELINE_SECONDS, self._check_timeout)
        try:
            async with asyncio.timeout(None) as self._timeout:
                return await round_trips
        except (RedisError, OSError) as error:
            await self.close()
            kind = TimedOut if isinstance(error, TimeoutError) else BackendError if was_connected else Unreachable
            cause = str(error) or "no answer in time"
            raise kind(f"Redis cannot be reached at {self.address}: {cause}", interrupted=True) from error
        finally:
            self._timeout = None

    def _check_timeout(self) -> None:
        """One timer serves many pipelines, since a timer for each would cost as much as the round trip."""
        self._timer = None
        if self._timeout is None:
            return
        if (left := self._began + PIPELINE_SECONDS - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_timeout)
        elif not self._timeout.expired():
            self._timeout.reschedule(0)

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's reply, or its ResponseError."""
        if self._connection is None:
            self._connection = await connect(self.address, self._login)
        return await self._connection.send(pack(commands), len(commands))

    async def ask(self, *commands: Command) -> list[Any]:
        """Like `round_trip`, but the first refusal is raised."""
        replies = await self.round_trip(commands)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise BackendError(f"Redis at {self.address} refused: {reply}", interrupted=True)
        return replies

    async def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def abandon(self) -> None:
        """Close from another task. Round trips that are under way fail now, and do not go on over a new connection."""
        if self._timeout is None:
            await self.close()
        elif not self._timeout.expired():
            self._timeout.reschedule(0)
