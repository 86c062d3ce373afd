"""One budget for all that a service holds in memory. It only counts, so callbacks can use it as well as coroutines."""

import asyncio
import contextlib

# To be let in, each byte must leave this many free, up to the reserve. So something smaller always finds room.
SPARE_PER_BYTE = 64
MAX_READ_BYTES = 256 * 2**10
MIN_READ_BYTES = 4 * 2**10


class MemoryBudget:
    """Ask `fits` before new work. `take` never refuses, because some memory is in use before it can be counted."""

    def __init__(self, total_bytes: int, reserved_bytes: int = 0) -> None:
        self.total_bytes = total_bytes
        self.reserved_bytes = reserved_bytes  # what large things leave free for small ones
        self.free_bytes = total_bytes
        self._freed: asyncio.Event | None = None  # made only while someone waits

    def fits(self, size: int, *, under_way: bool = False) -> bool:
        """Work that is `under_way` may use half of the reserve, so that new work cannot keep it from finishing."""
        reserve = self.reserved_bytes // 2 if under_way else self.reserved_bytes
        return size + reserve <= self.free_bytes or size * (1 + SPARE_PER_BYTE) <= self.free_bytes

    def take(self, size: int) -> None:
        self.free_bytes -= size

    def give_back(self, size: int) -> None:
        self.free_bytes += size
        if self._freed is not None:
            self._freed.set()
            self._freed = None

    async def wait_for_room(self, size: int, seconds: float, *, under_way: bool = False) -> bool:
        """Whether `size` bytes came to fit in that time. It takes nothing."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.fits(size, under_way=under_way):
                    self._freed = self._freed or asyncio.Event()
                    await self._freed.wait()
        return self.fits(size, under_way=under_way)

    def read_size(self) -> int:
        """How much to read from a socket at once. A slow reader keeps one read in memory, so they shrink early."""
        sixteenths_used = 16 - 16 * self.free_bytes // self.total_bytes
        return (
            MAX_READ_BYTES if sixteenths_used <= 1 else max(MAX_READ_BYTES >> 2 * sixteenths_used - 2, MIN_READ_BYTES)
        )


class Share:
    """What one request or connection holds of a budget. Closing gives all of it back, and later calls do nothing."""

    __slots__ = ("_open", "budget", "size")

    def __init__(self, budget: MemoryBudget, size: int = 0) -> None:
        self.budget = budget
        self.size = size
        self._open = True
        budget.free_bytes -= size

    def take(self, size: int) -> None:
        if self._open:
            self.size += size
            self.budget.free_bytes -= size

    def give_back(self, size: int) -> None:
        if self._open:
            self.size -= size
            self.budget.give_back(size)

    def resize(self, size: int) -> None:
        if size < self.size:
            self.give_back(self.size - size)
        else:
            self.take(size - self.size)

    def close(self) -> None:
        self.give_back(self.size)
        self._open = False
