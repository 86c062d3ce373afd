"""Batching without a timer: while one batch is under way, further items gather into the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Resend(Exception):
    """In place of a result: put the item in the next batch, counted as `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size


class Batcher(Generic[Item, Result]):
    """Runs `send` on one batch at a time. It returns a result or an exception for each item, in order."""

    def __init__(
        self, send: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]], *, max_items: int, max_bytes: int
    ) -> None:
        self._send = send
        self._max_items = max_items
        self._max_bytes = max_bytes
        self._waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None  # the sender waits on it, which costs less than a new task
        self._closed = False
        self._loop = asyncio.get_running_loop()

    def submit(self, item: Item, size: int) -> asyncio.Future[Result]:
        """Queue an item. It is sent even if nobody waits for the result any more."""
        future: asyncio.Future[Result] = self._loop.create_future()
        self._waiting.append((item, size, future))
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_all())
        else:
            self._wake()
        return future

    def close(self) -> None:
        """Let the sender end once nothing waits."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        if self._idle is not None and not self._idle.done():
            self._idle.set_result(None)

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                # The next batch leaves before the callers of this one run, so both ends work at the same time.
                await self._send_next()
                if not self._waiting and not self._closed:
                    self._idle = self._loop.create_future()
                    await self._idle
        finally:
            self._sender = None

    async def _send_next(self) -> None:
        items: list[Item] = []
        futures, total = [], 0
        while self._waiting and len(items) < self._max_items and total < self._max_bytes:
            item, size, future = self._waiting.popleft()
            items.append(item)
            futures.append(future)
            total += size
        try:
            results = await self._send(items)
        except Exception as error:
            # What gathered meanwhile fails too, or an outage would build a queue of ever longer waits.
            futures += [future for _, _, future in self._waiting]
            self._waiting.clear()
            results = [error] * len(futures)
        again = []
        for index, (future, result) in enumerate(zip(futures, results, strict=True)):
            if not isinstance(result, Exception):
                if not future.done():
                    future.set_result(result)
            elif type(result) is Resend:
                again.append((items[index], result.size, future))
            elif not future.done():
                future.set_exception(result)
        self._waiting.extendleft(reversed(again))
