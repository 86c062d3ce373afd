"""A circuit breaker: while a peer is known to be away, callers do not wait for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

FIRST_PATIENCE_SECONDS = 0.25  # after a failure, which may have been one operation's and not the peer's
PATIENCE_SECONDS = 0.05  # from then on, so that the first caller after the peer's return is served
PROBE_PAUSE_SECONDS = 0.5  # between probes while nobody calls


class CircuitBreaker:
    """`probe` says whether the peer answers. It must have no effect there, and end by itself."""

    def __init__(self, probe: Callable[[], Awaitable[bool]]) -> None:
        self.cause: str | None = None  # set while the breaker is open
        self._probe = probe
        self._probing: asyncio.Task[None] | None = None
        self._wanted = asyncio.Event()
        self._patient_until = 0.0
        self._loop = asyncio.get_running_loop()

    def open(self, cause: str) -> None:
        if self.cause is None:
            self._patient_until = self._loop.time() + FIRST_PATIENCE_SECONDS
            self._probing = self._loop.create_task(self._probe_until_answered())
        self.cause = cause

    async def recovers(self) -> bool:
        """Give a probe a moment to close the breaker, and say whether it has."""
        self._wanted.set()
        if self._probing:
            await asyncio.wait([self._probing], timeout=max(self._patient_until - self._loop.time(), PATIENCE_SECONDS))
        return self.cause is None

    def stop(self) -> None:
        if self._probing:
            self._probing.cancel()

    async def _probe_until_answered(self) -> None:
        try:
            while not await self._probe():
                with suppress(TimeoutError):
                    async with asyncio.timeout(PROBE_PAUSE_SECONDS):
                        await self._wanted.wait()
                self._wanted.clear()
        finally:
            self.cause = None
