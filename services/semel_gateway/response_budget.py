"""One memory budget for the large responses and replays that the gateway holds, and sending them from it."""

import asyncio
import contextlib
import time

from msgspec import Struct

from semel_core.api.asgi import Header
from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem
from semel_core.http import Response
from semel_core.http.sockets import reset
from semel_core.server import BodyBudget, RequestCycle
from semel_gateway.streams import Relay

ANSWER_BUDGET_BYTES = 24 * 2**20  # Encrypting and storing a response takes as much again.
PIECE_BYTES = 64 * 2**10  # A connection buffers this much anyway, so a response up to this size is not counted.
SLOW_READER_SECONDS = 1.5  # while room is short, a stored answer may take this long to send


class AppResponse(Struct):
    outcome: str  # for the metrics
    status: int
    headers: list[Header]
    body: bytes  # of a stream, what the client has not been sent yet
    stored: bool  # a retry would get it
    rest: Response | None = None  # of a body that is too large to store


class ResponseBudget:
    """Counts each large response against the budget, by its request, until `release`."""

    def __init__(self) -> None:
        self._budget = BodyBudget(ANSWER_BUDGET_BYTES)
        self._shares: dict[RequestCycle, int] = {}
        self._sending_stored_since: dict[RequestCycle, float] = {}

    async def read(
        self, cycle: RequestCycle, response: Response, limit: int, deadline: float, relay: Relay | None
    ) -> tuple[bytes, bool]:
        """Read the body once the budget has room for it. Until then it waits in the app's connection."""
        room = PIECE_BYTES
        while not response.complete and response.buffered <= limit:
            if relay:
                await relay.send_new_chunks()
            if response.buffered <= room:
                await response.arrival()
                continue
            # A stream may last long and stay small, so it takes its room in steps.
            expected = 2 * response.buffered if relay else int(response.headers.fields.get(b"content-length", 0))
            room = min(expected or limit, limit)
            await self._reserve(cycle, response, room, deadline)
        if response.buffered > PIECE_BYTES:
            self._hold(cycle, response.buffered)
        return response.take(), response.complete

    def admit_replay(self, cycle: RequestCycle, size: int) -> None:
        """A replay is in memory already and safe in the store, so it is refused at once and not kept waiting."""
        if size > PIECE_BYTES:
            if size > self._budget.free_bytes:
                self._drop_slow_readers()
                detail = "Too many responses are in memory. Try again with the same key to get the stored answer."
                raise Problem(503, "overloaded", detail, retry_after=RETRY_AFTER_SECONDS)
            self._hold(cycle, size)

    async def send_in_pieces(self, cycle: RequestCycle, answer: AppResponse) -> None:
        """Send at the client's pace, so that the body is never copied whole into a buffer that nothing counts."""
        if answer.stored and cycle in self._shares:
            self._sending_stored_since[cycle] = time.monotonic()
        if not cycle.response_started:
            await cycle.send({"type": "http.response.start", "status": answer.status, "headers": answer.headers})
        for start in range(0, len(answer.body) or 1, PIECE_BYTES):
            end = start + PIECE_BYTES
            more = end < len(answer.body) or answer.rest is not None
            await cycle.send({"type": "http.response.body", "body": answer.body[start:end], "more_body": more})

    def release(self, cycle: RequestCycle) -> None:
        if cycle in self._shares:
            self._budget.give_back(self._shares.pop(cycle))
            self._sending_stored_since.pop(cycle, None)

    async def _reserve(self, cycle: RequestCycle, response: Response, size: int, deadline: float) -> None:
        # The app has acted. With half of its time gone, its answer is read whether or not there is room.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout((deadline - time.monotonic()) / 2):
                more = size - self._shares.get(cycle, 0)
                while more > self._budget.free_bytes and response.connection is not None:
                    self._drop_slow_readers()
                    await self._budget.wait_for_room(more, 2)
        self._hold(cycle, size)

    def _hold(self, cycle: RequestCycle, size: int) -> None:
        self.release(cycle)
        self._shares[cycle] = size
        self._budget.take(size)

    def _drop_slow_readers(self) -> None:
        """Disconnect clients that are slow to read a stored response. They lose nothing, since a retry replays it."""
        slow_if_before = time.monotonic() - SLOW_READER_SECONDS
        for cycle, since in self._sending_stored_since.items():
            if since < slow_if_before:
                reset(cycle.transport)
