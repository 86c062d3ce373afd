"""Keeps sinks within their shares in the background: it gives up history and then attempts' details.

It also expires history, even that of idle and deleted sinks, and mends counts that are off.
Every replica of the store does this. Two that trim one sink at once choose the same messages.
"""

import asyncio
import time
from contextlib import suppress
from itertools import product

import structlog

from semel_core.store.queues import MAX_SCRIPT_ROWS, FindBacklogs
from semel_store.backend.backend import Argument, Backend, BackendError
from semel_store.backend.memory import Room
from semel_store.queues.delivery import find_backlogs
from semel_store.queues.details import Detail, without
from semel_store.queues.history_upkeep import find_trimmable, trim_history
from semel_store.queues.scripts import counting_script, room_of
from semel_store.queues.usage import SinkUsage, read_sink_usage, read_usages
from semel_store.resource_index.index import SINK, ResourceIndex
from semel_store.sink_keys import queue_keys

log = structlog.get_logger()

READ_DETAILS = counting_script("queues/read_details.lua", read_only=True)
SHORTEN_PROGRESS = counting_script("queues/shorten_progress.lua")
RECOUNT = counting_script("queues/recount.lua")
HIGH_WATER, LOW_WATER = 0.85, 0.75  # of a sink's share; above the first, it is trimmed down to the second
REVIEW_SECONDS = 1.0  # between looks at every sink, since an idle one's share shrinks when others grow
# Those looks measure at most this many sinks a second. They take their time while no sink can be short of room.
SINKS_PER_SECOND, SINKS_PER_ROOMY_SECOND = 500, 50
SINKS_PER_SCRIPT = 25  # Measuring this many takes Redis about a millisecond.
STEP_BYTES = 2**20
WARNING_SECONDS = 600  # A sink that keeps giving up details is logged this often.
FRUITLESS_REST = 10  # A pass that may be needed again at once is followed by a rest this many times as long.


def excess_bytes(usage: SinkUsage) -> int:
    """How much history and detail a sink should give up now to stay within its share. No I/O."""
    taken = usage.bytes + usage.reserved_bytes
    if taken <= HIGH_WATER * usage.share_bytes:
        return 0
    return min(int(taken - LOW_WATER * usage.share_bytes), usage.history_bytes + usage.detail_bytes)


class Trimmer:
    def __init__(self, backend: Backend, index: ResourceIndex) -> None:
        self._backend = backend
        self._index = index
        self._reserving: set[str] = set()
        self._due: set[str] = set()
        self._tending: set[str] = set()
        self._warned: set[str] = set()
        self._wake = asyncio.Event()

    def note(self, sink: str, room: Room, reserved_bytes: int, *, needs_tending: bool) -> None:
        """Take in what a script has just found out about a sink."""
        room.promise(sink, reserved_bytes)
        if reserved_bytes:
            self._reserving.add(sink)
        if needs_tending:
            self._due.add(sink)
            self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_reviewing())
            tasks.create_task(self._keep_reviewing_histories())
            while True:
                await self._wake.wait()
                self._wake.clear()
                for sink in self._due - self._tending:
                    self._tending.add(sink)
                    tasks.create_task(self._tend_and_rest(sink))
                self._due.clear()

    async def _keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            with suppress(BackendError):
                await self._review()

    async def _keep_reviewing_histories(self) -> None:
        """This is apart from the other review, which takes many seconds when thousands of sinks have backlogs."""
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            with suppress(BackendError):
                self._due.update(await find_trimmable(self._backend, (await self._index.peek()).names[SINK]))
                self._wake.set()

    async def _review(self) -> None:
        sinks = (await self._index.peek()).names[SINK]
        found = await find_backlogs(self._backend, FindBacklogs(sinks), parts=("messages",))
        busy = list(self._reserving.union(sink for sink, has in zip(sinks, found.present, strict=True) if has))
        step = 1 if self._backend.clustered else SINKS_PER_SCRIPT
        for start in range(0, len(busy), step):
            some = busy[start : start + step]
            with suppress(BackendError):  # One lost shard must not hide the others.
                await self._measure(some)
            is_roomy = self._backend.room().is_roomy(0)
            await asyncio.sleep(len(some) / (SINKS_PER_ROOMY_SECOND if is_roomy else SINKS_PER_SECOND))

    async def _measure(self, sinks: list[str]) -> None:
        usages = await read_usages(self._backend, sinks)
        everywhere, room = self._backend.room(), room_of(self._backend, sinks[0])
        for sink, usage in zip(sinks, usages, strict=True):
            if not isinstance(usage, BackendError):  # Nor must one queue in a newer format.
                everywhere.promise(sink, 0)  # In a cluster, the sink may have moved to another primary.
                self._reserving.discard(sink)
                self.note(sink, room, usage.reserved_bytes, needs_tending=bool(usage.miscounted or excess_bytes(usage)))

    async def _tend_and_rest(self, sink: str) -> None:
        try:
            started = time.monotonic()
            freed = await self.tend(sink)
            await asyncio.sleep((time.monotonic() - started) * (1 if freed else FRUITLESS_REST))
        except BackendError as error:
            log.warning("trimming_failed", sink=sink, error=str(error))
            await asyncio.sleep(REVIEW_SECONDS)
        finally:
            self._tending.discard(sink)

    async def tend(self, sink: str) -> int:
        """Recount the sink if that is due, and give up what it should not keep. Returns the bytes freed."""
        usage = await read_sink_usage(self._backend, sink)
        if usage.miscounted:
            await self._recount(sink)
            usage = await read_sink_usage(self._backend, sink)
        wanted, room = excess_bytes(usage), room_of(self._backend, sink)
        freed = history = await trim_history(self._backend, sink, max(wanted, room.history_excess(usage.history_bytes)))
        # A failing message will be attempted again, so its details go before those of a dead letter, which are final.
        for detail, dead in product(Detail, (False, True)):
            freed += await self._give_up(sink, detail, wanted - freed, dead=dead)
        room.settle(-freed)
        if freed > history and sink not in self._warned:
            self._warned.add(sink)
            asyncio.get_running_loop().call_later(WARNING_SECONDS, self._warned.discard, sink)
            log.warning("attempt_details_given_up", sink=sink, bytes=freed - history, share=usage.share_bytes)
        return freed

    async def _recount(self, sink: str) -> None:
        so_far: list[Argument] = []
        while count := await self._backend.run(RECOUNT, queue_keys(sink), [MAX_SCRIPT_ROWS, *so_far]):
            so_far = [count]

    async def _give_up(self, sink: str, detail: Detail, wanted: int, *, dead: bool) -> int:
        keys, after, freed = queue_keys(sink), 0, 0
        while freed < wanted:
            found, after = await self._backend.run(READ_DETAILS, keys, [int(dead), after, MAX_SCRIPT_ROWS, STEP_BYTES])
            changes: list[Argument] = []
            for id, progress in found:
                if len(shorter := without(detail, progress)) < len(progress):
                    changes += id, progress, shorter
            if changes:
                freed += await self._backend.run(SHORTEN_PROGRESS, keys, [wanted - freed, *changes], STEP_BYTES)
            if not after:
                break
        return freed
