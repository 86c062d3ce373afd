"""Keeps a worker for each configured sink, and looks for work on behalf of the idle ones."""

import asyncio
import math
from contextlib import suppress

from semel_core.config import SinkConfig
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.queues import ExpireDedupIds, FindBacklogs, Inspect, bucket_span
from semel_sink.delivery.addresses import AddressGuard
from semel_sink.delivery.deliveries import Memory
from semel_sink.delivery.worker import Worker

# A replica delivers what it accepts at once. This is how soon it finds what another one left behind.
SURVEY_SECONDS = 1.0
SHOW_SETTINGS_SECONDS = 60  # the store forgets settings that it has not been shown for a few times as long
TIDIES_PER_BUCKET = 4


class Supervisor:
    def __init__(self, store: StoreClient, guard: AddressGuard, tasks: asyncio.TaskGroup) -> None:
        self.workers: dict[str, Worker] = {}
        self._store = store
        self._guard = guard
        self._tasks = tasks
        self._memory = Memory()
        self._tidied_at: dict[str, float] = {}
        self._stopped = False

    def apply(self, configs: dict[str, SinkConfig]) -> None:
        if self._stopped:
            return
        for resource in self.workers.keys() - configs.keys():
            worker = self.workers.pop(resource)
            worker.stop()
            worker.metrics.remove()
            self._tidied_at.pop(resource, None)
        for resource, config in configs.items():
            if resource not in self.workers:
                self.workers[resource] = Worker(config, self._store, self._guard, self._memory)
                self._tasks.create_task(self.workers[resource].run())
            elif self.workers[resource].config != config:
                self.workers[resource].apply(config)

    def stop(self) -> None:
        self._stopped = True
        for worker in self.workers.values():
            worker.stop()

    async def survey(self) -> None:
        loop = asyncio.get_running_loop()
        shown_at = loop.time()
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            if show := loop.time() - shown_at > SHOW_SETTINGS_SECONDS:
                shown_at = loop.time()
            workers = list(self.workers.values())
            with suppress(StoreUnavailable):
                backlogs = await self._store.call(FindBacklogs([worker.config.resource for worker in workers]))
                busy = [
                    worker
                    for worker, has_backlog in zip(workers, backlogs.present, strict=True)
                    if has_backlog or worker.failing or show or not worker.metrics.shows_empty_queue
                ]
                await asyncio.gather(*map(self._attend, busy))

    async def _attend(self, worker: Worker) -> None:
        worker.wake.set()
        worker.metrics.record_queue(await self._store.call(Inspect(worker.config.resource)))

    async def tidy(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            due = []
            for resource, worker in self.workers.items():
                window_ms = round(worker.config.dynamic.deduplication.window * 1000)
                waited_ms = (loop.time() - self._tidied_at.get(resource, -math.inf)) * 1000
                if waited_ms >= bucket_span(window_ms) / TIDIES_PER_BUCKET:
                    self._tidied_at[resource] = loop.time()
                    due.append(self._store.call(ExpireDedupIds(resource, window_ms), slow=True))
            # One that fails only makes its catalog remember longer.
            await asyncio.gather(*due, return_exceptions=True)
