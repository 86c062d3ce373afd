"""Gives up the stored bodies of policies that are short of room: failures first, and then the oldest.

Every replica of the store does this. Two that sweep one policy at once choose about the same bodies.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import structlog

from semel_store.backend.backend import Backend, BackendError, Script
from semel_store.eviction.metrics import PolicyMetrics
from semel_store.eviction.sweeping import Bookmark, Step, Sweep, Sweeper
from semel_store.record_keys import SLOTS, slot_key
from semel_store.records.ledgers import Ledgers, Totals
from semel_store.resource_index.index import POLICY, ResourceIndex

log = structlog.get_logger()

FENCE = Script("records/adopt.lua", "eviction/fence.lua")
FENCE_MS = 60 * 60 * 1000  # this outlasts a sweep, and each key that moves extends its slot's fence
SAMPLE_RECORDS = 2000  # these place the oldest tenth to within a hundredth or so
REVIEW_SECONDS = 1.0  # between looks at every policy, since an idle one's share shrinks when others grow
LEDGERS_PER_SECOND = 500  # the most that those looks read
CROWDED_FRACTION = 0.7  # of `maxmemory`, from which records that no ledger counts are searched for


def choose_cutoff(totals: Totals, excess_bytes: int, sample: list[list[int]]) -> int:
    """The time up to which successes give up their bodies, once all failures have. No I/O."""
    fraction = (excess_bytes - totals.failure_bytes) / max(1, totals.body_bytes - totals.failure_bytes)
    wanted, cutoff = fraction * sum(size for _, size in sample), 0
    for ends_at, size in sorted(sample):
        if wanted <= 0:
            break
        wanted, cutoff = wanted - size, ends_at
    return cutoff


class Evictor:
    def __init__(self, backend: Backend, ledgers: Ledgers, index: ResourceIndex) -> None:
        self._backend = backend
        self._ledgers = ledgers
        self._index = index
        self._sweeper = Sweeper(backend, ledgers)
        self._metrics = PolicyMetrics()
        self._evicting: set[str] = set()
        self._searched: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_reviewing())
            while True:
                await self._ledgers.went_over.wait()
                self._ledgers.went_over.clear()
                for policy in self._ledgers.over_high_water - self._evicting:
                    self._evicting.add(policy)
                    tasks.create_task(self._keep_evicting(policy))

    async def _keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            with contextlib.suppress(BackendError):
                await self._review()

    async def _review(self) -> None:
        crowded = self._backend.memory_ratio > CROWDED_FRACTION
        policies = (await self._index.read(0) if crowded else await self._index.peek()).names[POLICY]
        for policy in policies:
            self._metrics.record(policy, await self._ledgers.read(policy))
            await asyncio.sleep((len(SLOTS) if self._backend.clustered else 1) / LEDGERS_PER_SECOND)
        self._metrics.keep_only(policies)
        # A record of the first release is counted, and can give up its body, only once it has been migrated.
        for policy in set(policies) - self._searched if crowded else ():
            async for _ in self._steps(policy, Sweep("weigh")):
                pass
            self._searched.add(policy)

    async def _keep_evicting(self, policy: str) -> None:
        try:
            while await self._evict(policy):
                pass
        except BackendError as error:
            log.warning("eviction_failed", policy=policy, error=str(error))
            await asyncio.sleep(REVIEW_SECONDS)
        finally:
            self._ledgers.over_high_water.discard(policy)
            self._evicting.discard(policy)

    async def _evict(self, policy: str) -> bool:
        """Returns whether the policy was over its high-water mark."""
        standing, started = await self._ledgers.read(policy), time.monotonic()
        if not (excess := standing.excess_bytes):
            return False
        sample: list[list[int]] = []
        if excess > standing.totals.failure_bytes:
            async for step in self._steps(policy, Sweep("weigh")):
                if len(sample := sample + step.weights) >= SAMPLE_RECORDS:
                    break
        await self._fence(policy)
        sweep = Sweep("evict", until_ms=choose_cutoff(standing.totals, excess, sample))
        count = sum([step.acted_on async for step in self._steps(policy, sweep)])
        if count:
            log.warning("bodies_given_up", policy=policy, count=count, share=standing.share)
        # Resting for as long as it took leaves Redis to others, should a policy need one sweep after another.
        await asyncio.sleep(time.monotonic() - started + (0 if count else REVIEW_SECONDS))
        return True

    async def _fence(self, policy: str) -> None:
        lists = [slot_key("unfinished", policy, slot) for slot in SLOTS]
        groups = [[name] for name in lists] if self._backend.clustered else [lists]
        await asyncio.gather(*(self._backend.run(FENCE, group, [FENCE_MS]) for group in groups))

    async def _steps(self, policy: str, sweep: Sweep) -> AsyncIterator[Step]:
        at: Bookmark | None = Bookmark()
        while at:
            yield (step := await self._sweeper.step(policy, sweep, at))
            at = step.next
