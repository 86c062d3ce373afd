"""A circuit breaker: while a peer is known to be down, callers do not wait for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

# How long a caller waits for a probe. It is longer at first, since the failure may have been one operation's alone.
FIRST_WAIT_SECONDS = 0.25
WAIT_SECONDS = 0.05  # This is enough for the first caller after the peer's return to be served.
PROBE_PAUSE_SECONDS = 0.5  # Probes are this far apart while nobody calls.


class CircuitBreaker:
    """`probe` says whether the peer answers. It must have no effect there, and end by itself."""

    def __init__(self, probe: Callable[[], Awaitable[bool]]) -> None:
        self.cause: str | None = None  # set while the breaker is open
        self._probe = probe
        self._probing: asyncio.Task[None] | None = None
        self._probe_now = asyncio.Event()
        self._first_wait_ends = 0.0
        self._loop = asyncio.get_running_loop()

    def open(self, cause: str) -> None:
        if self.cause is None:
            self._first_wait_ends = self._loop.time() + FIRST_WAIT_SECONDS
            self._probing = self._loop.create_task(self._probe_until_answered())
        self.cause = cause

    async def recovers(self) -> bool:
        """Give a probe a moment to close the breaker, and say whether it has."""
        self._probe_now.set()
        if self._probing:
            await asyncio.wait([self._probing], timeout=max(self._first_wait_ends - self._loop.time(), WAIT_SECONDS))
        return self.cause is None

    def stop(self) -> None:
        if self._probing:
            self._probing.cancel()

    async def _probe_until_answered(self) -> None:
        try:
            while not await self._probe():
                with suppress(TimeoutError):
                    async with asyncio.timeout(PROBE_PAUSE_SECONDS):
                        await self._probe_now.wait()
                self._probe_now.clear()
        finally:
            self.cause = None
