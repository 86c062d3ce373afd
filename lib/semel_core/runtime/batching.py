"""Batching without a timer: while one batch is under way, further items gather into the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import zip_longest
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Recipient = asyncio.Future[Result] | Callable[[Result | Exception], None]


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
        self._waiting: deque[tuple[Item, int, Recipient[Result]]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None  # the sender waits on it, which costs less than a new task
        self._closed = False
        self._loop = asyncio.get_running_loop()

    def submit(self, item: Item, size: int) -> asyncio.Future[Result]:
        """Queue an item. It is sent even if nobody waits for the result any more."""
        future: asyncio.Future[Result] = self._loop.create_future()
        self.add(item, size, future)
        return future

    def add(self, item: Item, size: int, recipient: Recipient[Result]) -> None:
        """Queue an item. A callback gets its result or its exception, and must raise nothing."""
        self._waiting.append((item, size, recipient))
        if self._idle is not None:
            self._wake()
        elif self._sender is None:
            self._sender = self._loop.create_task(self._send_all())

    def close(self) -> None:
        """Let the sender end once nothing waits."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                await self._send_next()
                if not self._waiting and not self._closed:
                    self._idle = self._loop.create_future()
                    await self._idle
        finally:
            self._sender = self._idle = None

    async def _send_next(self) -> None:
        items: list[Item] = []
        recipients, total, waiting = [], 0, self._waiting
        for _ in range(min(len(waiting), self._max_items)):
            item, size, recipient = waiting.popleft()
            items.append(item)
            recipients.append(recipient)
            if (total := total + size) >= self._max_bytes:
                break
        try:
            results = await self._send(items)
        except Exception as error:
            # What gathered meanwhile fails too, or an outage would build a queue of ever longer waits.
            recipients += [recipient for _, _, recipient in waiting]
            waiting.clear()
            results = [error] * len(recipients)
        again, calls = [], []
        for item, recipient, result in zip_longest(items, recipients, results):
            if type(result) is Resend:
                again.append((item, result.size, recipient))
            elif callable(recipient):
                calls.append((recipient, result))
            elif recipient.done():
                pass
            elif isinstance(result, Exception):
                recipient.set_exception(result)
            else:
                recipient.set_result(result)
        waiting.extendleft(reversed(again))
        if waiting and calls:
            # The next batch leaves before the callers of this one run, so both ends work at the same time.
            self._loop.call_soon(_call_each, calls)
        else:
            _call_each(calls)


def _call_each(calls: list[tuple[Callable[[Any], None], Any]]) -> None:
    for callback, result in calls:
        callback(result)
