"""The store's interface to Redis. It sends scripts in pipelines, and turns Redis's errors into BackendError."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from semel.errors import SemelError
from semel_store.backend.calls import Argument, BackendError, Command, RedisCall, Script
from semel_store.backend.health import Unfit
from semel_store.backend.memory import Room
from semel_store.backend.polls import Polls
from semel_store.backend.primary import Primary
from semel_store.backend.shards import Shard
from semel_store.backend.target import RedisOptions, parse_target
from semel_store.backend.topologies import Cluster, Sentinel, Standalone, Topology
from semel_store.metrics import record_redis

__all__ = ["Argument", "Backend", "BackendError", "RedisOptions", "Script", "Shard"]

WATCH_SECONDS = 0.25  # How often to find the primaries and read their memory use.

_TOPOLOGIES: dict[str, type[Topology]] = {"standalone": Standalone, "sentinel": Sentinel, "cluster": Cluster}


class Backend:
    def __init__(self, url: str, password: str | None, options: RedisOptions | None = None) -> None:
        target = parse_target(url, password, options or RedisOptions())
        self.clustered = target.kind == "cluster"  # In a cluster, the keys of a script must share a hash tag.
        self._topology = _TOPOLOGIES[target.kind](target)
        self._checks = Polls(Primary.check)
        self.memory_ratio = 0.0  # This much of `maxmemory` is in use on the fullest primary.

    @property
    def ready(self) -> bool:
        """One lost shard must not take the store away from the callers of the others."""
        return any(primary.fault is None for primary in self._topology.primaries.values())

    def room(self, key: str | None = None) -> Room:
        """The room on the primary that has this key, or else on all of them, for data that is spread evenly."""
        primaries = self._topology.primaries
        owner = self._topology.owner(key) if key else None
        return Room([primaries[owner].memory] if owner else [primary.memory for primary in primaries.values()])

    async def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument], size: int = 0) -> Any:
        return await self._topology.run(script, keys, args, size)

    def run_plain(self, commands: Sequence[Command]) -> Awaitable[list[Any]]:
        """Send commands that may write, outside a cluster. Each has a reply, which may be Redis's refusal of it."""
        return self._topology.submit(RedisCall(commands[-1], before=commands[:-1]), 0)

    async def command(self, name: str, key: str, *args: Argument) -> Any:
        """A command that reads one key."""
        return await self._topology.submit(RedisCall((name, key, *args)), 0)

    def shards(self) -> list[Shard]:
        if not self._topology.primaries:
            raise BackendError("Redis cannot be reached: no primary is known", interrupted=True)
        return [Shard(self._topology, address) for address in sorted(self._topology.primaries)]

    async def check(self) -> None:
        """Check Redis at start-up. Raises SemelError if a primary is unfit for the store."""
        await self._refresh()
        for primary in self._topology.primaries.values():
            if isinstance(primary.fault, Unfit):
                raise SemelError(str(primary.fault))

    async def _refresh(self) -> None:
        """Learn where the primaries are and how full."""
        await self._topology.discover()
        primaries = self._topology.primaries.values()
        await self._checks.round(primaries)
        self.memory_ratio = max((primary.memory_share for primary in primaries), default=0.0)
        record_redis([str(primary.fault) if primary.fault else None for primary in primaries], self.memory_ratio)

    async def watch(self) -> None:
        """A primary that turns out unfit from now on serves nothing until it is mended, and the others go on."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self._refresh()

    async def close(self) -> None:
        await self._checks.close()
        await self._topology.close()
