"""What fills Redis: its memory by shard and resource. It writes nothing but the resource index, in short steps."""

import asyncio

from semel_core.api.answers.usage import ShardUsage, Usage
from semel_store.backend.backend import Backend, BackendError, Shard
from semel_store.backend.health import info_fields
from semel_store.backend.memory import USABLE
from semel_store.resource_index.index import POLICY, SINK, Listing, ResourceIndex
from semel_store.usage.policies import PolicyCounts
from semel_store.usage.sinks import read_sinks

SEARCH_SECONDS = 3.0  # to wait for a search for resources
REDIS_OWN = (
    "used_memory_startup", "mem_clients_normal", "mem_clients_slaves", "mem_replication_backlog", "mem_aof_buffer",
    "mem_cluster_links", "used_memory_scripts",
)  # fmt: skip


class Meter:
    def __init__(self, backend: Backend, index: ResourceIndex) -> None:
        self._backend = backend
        self._index = index
        self._measuring: asyncio.Task[Usage] | None = None

    async def measure(self) -> Usage:
        """Callers who ask at the same time share one measurement. Raises BackendError if no shard can be measured."""
        if self._measuring is None or self._measuring.done():
            self._measuring = asyncio.create_task(self._measure())
        return await asyncio.shield(self._measuring)

    async def _measure(self) -> Usage:
        try:
            listing = await self._index.read(SEARCH_SECONDS)
        except BackendError:  # its shard is reported below, and the others can still be measured
            listing = Listing({POLICY: [], SINK: []}, complete=False)
        counts, sinks = PolicyCounts(self._backend, listing.names[POLICY]), listing.names[SINK]
        shards = await asyncio.gather(*(self._measure_shard(shard, counts, sinks) for shard in self._backend.shards()))
        if all(shard.error for shard in shards):
            raise BackendError(str(shards[0].error))
        policies = counts.wholes(has_maxmemory=any(shard.max_bytes for shard in shards))
        return Usage(shards=shards, policies=policies, complete=listing.complete)

    async def _measure_shard(self, shard: Shard, counts: PolicyCounts, all_sinks: list[str]) -> ShardUsage:
        try:
            info, keys = info_fields(await shard.command("INFO", "memory")), await shard.command("DBSIZE")
            policies = await counts.read_shard(shard)
            sinks = await read_sinks(self._backend, shard, all_sinks)
        except BackendError as error:
            return ShardUsage(address=shard.address, error=str(error))
        used, own = int(info["used_memory"]), sum(int(info.get(name, 0)) for name in REDIS_OWN)
        counted = sum(policy.bytes for policy in policies) + sum(sink.bytes for sink in sinks)
        is_full = 0 < USABLE * shard.max_bytes <= used
        return ShardUsage(
            address=shard.address,
            used_bytes=used,
            max_bytes=shard.max_bytes or None,
            refuses_messages=is_full,
            refuses_keys=is_full,
            keys=keys,
            policies=policies,
            sinks=sinks,
            redis_bytes=own,
            other_bytes=max(0, used - own - counted),
        )
