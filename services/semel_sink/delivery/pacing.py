"""Keeps hundreds of busy sinks about as cheap as one. Nothing here holds anything up on a quiet replica."""

import asyncio
import math
import time
import types
from collections import deque
from collections.abc import Generator

# A burst of writes costs less than writing each between other work. Answers are read between the bursts, so later
# attempts reuse the connections of earlier ones. Thousands that started together would each open their own.
STARTS_PER_TURN = 128
MAX_PROMPT_CALLS = 10  # Beyond this many in flight, small calls wait.
GROUP_CALLS = 32
GATHER_SECONDS_EACH, MAX_GATHER_SECONDS = 50e-6, 1.0  # The limit is reached with 500 sinks and 40 publishes.
MAX_CALL_WAIT_SECONDS = 1.5
# The sinks of a group begin to send one in each turn of the event loop, and at least this fast if the turns are long.
SENDERS_PER_SECOND = 500
AVERAGED_PUBLISHES = 128
LULL_SECONDS = 0.02


@types.coroutine
def next_iteration() -> Generator[None, None, None]:
    """Yield to the event loop. Every delivery does so, and `asyncio.sleep(0)` takes two coroutines for it."""
    yield


class Turns:
    """Lets a few of those that wait go on in each turn of the event loop, in order. I/O is served between the turns."""

    def __init__(self, per_turn: int, more_per_second: float = 0) -> None:
        self._per_turn = per_turn
        self._more_per_second = more_per_second
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[asyncio.Future[None]] = deque()

    def turn(self) -> asyncio.Future[None]:
        if not self._waiting:
            self._loop.call_soon(self._serve_some, time.monotonic())
        self._waiting.append(turn := self._loop.create_future())
        return turn

    def _serve_some(self, since: float) -> None:
        now = time.monotonic()
        for _ in range(min(len(self._waiting), self._per_turn + int((now - since) * self._more_per_second))):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
        if self._waiting:
            self._loop.call_soon(self._serve_some, now)


class Publishes:
    """Counts the publishes that wait for the store."""

    def __init__(self) -> None:
        self._under_way = 0
        self._average = 0.0
        self._began_at = -math.inf

    def begin(self) -> None:
        self._under_way += 1
        self._average += (self._under_way - self._average) / AVERAGED_PUBLISHES
        self._began_at = time.monotonic()

    def end(self) -> None:
        self._under_way -= 1

    @property
    def queue_length(self) -> float:
        """This is a moving average, because the count dips whenever a batch ends. It is 0 in a lull."""
        return self._average if time.monotonic() - self._began_at < LULL_SECONDS else 0


def gather_seconds(waiting_sinks: int, queued_publishes: float) -> float:
    """Each call holds up the publishes that are queued, so the more there are of either, the longer a sink waits."""
    return min(waiting_sinks * queued_publishes * GATHER_SECONDS_EACH, MAX_GATHER_SECONDS)


class SmallCalls:
    """Paces the settle-and-lease calls of sinks that have little to do.

    A call costs about as much as ten of its messages. While a sink waits here its results and new messages gather, so
    one call does the work of several. Those that waited go on in groups, and so share a script.
    """

    def __init__(self, publishes: Publishes) -> None:
        self._publishes = publishes
        self._senders = Turns(1, SENDERS_PER_SECOND)
        self._loop = asyncio.get_running_loop()
        self._in_flight = 0
        # A semaphore would search its hundreds of waiters for each one that comes or gives up.
        self._waiting: deque[tuple[asyncio.Future[None], float]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self) -> bool:
        """Returns whether it had to wait. Follow this with `leave`, also if it is cancelled."""
        if self._in_flight < MAX_PROMPT_CALLS and not self._waiting:
            self._in_flight += 1
            return False
        turn = self._loop.create_future()
        self._waiting.append((turn, self._loop.time()))
        try:
            await turn
        finally:
            self._in_flight += turn.cancelled()
        return True

    async def turn_to_send(self) -> None:
        """If a whole group sent its messages at once, publishes would stall and the store would idle.

        More than two groups are under way only when calls were overdue, and those wait no further.
        """
        if self._in_flight < 2 * GROUP_CALLS:
            await self._senders.turn()

    def leave(self) -> None:
        self._in_flight -= 1
        self._admit_group()

    def _admit_group(self) -> None:
        """The next group goes to the store while the last one is sending."""
        if self._in_flight >= GROUP_CALLS or not self._waiting:
            return
        if self._longest_wait() < gather_seconds(len(self._waiting), self._publishes.queue_length):
            self._timer = self._timer or self._loop.call_later(LULL_SECONDS / 2, self._look_again)
            return
        full = self._in_flight + GROUP_CALLS
        # Those that have waited too long go on beyond the group, so that a slow store adds little delay.
        while self._waiting and (self._in_flight < full or self._longest_wait() >= MAX_CALL_WAIT_SECONDS):
            if not (turn := self._waiting.popleft()[0]).done():
                self._in_flight += 1
                turn.set_result(None)

    def _look_again(self) -> None:
        self._timer = None
        self._admit_group()

    def _longest_wait(self) -> float:
        return self._loop.time() - self._waiting[0][1]
