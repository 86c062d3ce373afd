"""Reading protected responses and sending them on, within the memory budget."""

import time

from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem
from semel_core.http import Response
from semel_core.http.sockets import reset
from semel_core.runtime.memory import MemoryBudget
from semel_core.server import RequestCycle
from semel_gateway.memory import RESPONSE_COPIES
from semel_gateway.streams import Relay

SMALL_BYTES = 16 * 2**10  # A response up to this size never waits for room.
PIECE_BYTES = 64 * 2**10
SLOW_READER_SECONDS = 1.5  # while room is short, a stored answer may take this long to send


class Responses:
    """Each is charged to its request's share, which is given back when the request ends."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._sending_stored_since: dict[RequestCycle, float] = {}

    async def read(
        self, cycle: RequestCycle, response: Response, limit: int, deadline: float, relay: Relay | None
    ) -> tuple[bytes, bool]:
        """The body, or a start of it if it is over the limit or finds no room, and whether that is all of it.

        The connection charges each byte as it arrives. This adds the copies, and waits for room before it reads on.
        """
        room, for_copies = SMALL_BYTES, 0
        while not response.complete and response.buffered <= limit:
            if relay:
                relay.send_new_chunks()
            if response.buffered <= room:
                await response.arrival()
                continue
            room = min(_expected_size(response, is_stream=relay is not None), limit)
            if not await self._wait_for_room(
                response, RESPONSE_COPIES * room - response.buffered - for_copies, deadline
            ):
                break
            cycle.share.take((RESPONSE_COPIES - 1) * room - for_copies)
            for_copies = (RESPONSE_COPIES - 1) * room
        if for_copies:
            cycle.share.give_back(for_copies)
        cycle.share.take((RESPONSE_COPIES - 1) * response.buffered)
        return response.take(), response.complete

    def admit_replay(self, cycle: RequestCycle, size: int) -> None:
        """A replay is safe in the store, so it is refused at once and not kept waiting."""
        if not self._budget.fits(RESPONSE_COPIES * size):
            self._drop_slow_readers()
            detail = "Too many responses are in memory. Try again with the same key to get the stored answer."
            raise Problem(503, "overloaded", detail, retry_after=RETRY_AFTER_SECONDS)
        cycle.share.take(RESPONSE_COPIES * size)

    async def send_in_pieces(self, cycle: RequestCycle, body: bytes, start: int, is_stored: bool, more: bool) -> None:
        """Send the body from `start` at the client's pace, so that it is never copied whole into a buffer."""
        if is_stored and len(body) > PIECE_BYTES:
            self._sending_stored_since[cycle] = time.monotonic()
        try:
            for at in range(start, max(len(body), start + 1), PIECE_BYTES):
                await cycle.wait_until_sent()
                cycle.write(body[at : at + PIECE_BYTES], more or at + PIECE_BYTES < len(body))
        finally:
            self._sending_stored_since.pop(cycle, None)

    async def _wait_for_room(self, response: Response, size: int, deadline: float) -> bool:
        """The app has acted, so half of its time is left for passing its answer on without storing it."""
        give_up_at = (time.monotonic() + deadline) / 2
        while not self._budget.fits(size, under_way=True) and response.connection is not None:
            if (left := give_up_at - time.monotonic()) <= 0:
                return False
            self._drop_slow_readers()
            await self._budget.wait_for_room(size, min(left, SLOW_READER_SECONDS), under_way=True)
        return True

    def _drop_slow_readers(self) -> None:
        """Disconnect clients that are slow to read a stored response. They lose nothing, since a retry replays it."""
        slow_if_before = time.monotonic() - SLOW_READER_SECONDS
        for cycle, since in self._sending_stored_since.items():
            if since < slow_if_before:
                reset(cycle.transport)


def _expected_size(response: Response, *, is_stream: bool) -> int:
    """A body of unknown length may stay small, so it takes its room in steps. A stream's steps are the smaller."""
    if length := int(response.headers.fields.get(b"content-length", 0)):
        return length
    return (2 if is_stream else 8) * response.buffered
