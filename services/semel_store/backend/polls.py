"""Asks several servers at once, so that a silent one does not delay the answers of the others."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterable
from typing import Any, Generic, TypeVar

ROUND_SECONDS = 0.25  # How long a round waits. A later answer still counts when it comes.

Subject = TypeVar("Subject", bound=Hashable)


class Polls(Generic[Subject]):
    def __init__(self, poll: Callable[[Subject], Coroutine[Any, Any, None]]) -> None:
        self._poll = poll
        self._under_way: dict[Subject, asyncio.Task[None]] = {}
        self._timeout: float | None = None  # The first round waits for every server, so that start-up checks them all.

    async def round(self, subjects: Iterable[Subject]) -> None:
        """Poll those that are not being polled already. Raises what a poll raised."""
        started = {one: asyncio.create_task(self._poll(one)) for one in set(subjects) - self._under_way.keys()}
        self._under_way |= started
        if started:
            await asyncio.wait(started.values(), timeout=self._timeout)
        self._timeout = ROUND_SECONDS
        ended = [self._under_way.pop(subject) for subject, task in list(self._under_way.items()) if task.done()]
        await asyncio.gather(*ended)

    async def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()
        await asyncio.gather(*self._under_way.values(), return_exceptions=True)
