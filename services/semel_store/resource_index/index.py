"""Which policies have unfinished claims, and which sinks have data, whether or not the resources still exist.

A store enters a resource when it first serves it, and again each hour. A search of Redis's keys finds what no store
entered, such as an earlier release's data, and drops what is gone. It runs only when the directory is read.
"""

import asyncio
import re
from collections.abc import Coroutine
from typing import Any, NamedTuple

import structlog

from semel_store.backend.backend import Backend, BackendError, Script, Shard

log = structlog.get_logger()

REGISTER = Script("resource_index/register.lua")
READ = Script("resource_index/read.lua", read_only=True)
FINISH_SEARCH = Script("resource_index/finish_search.lua")
INDEX_KEYS = ["semel:directory:{all}"]
POLICY, SINK, SEARCH_MARK = "policy", "sink", "searched"

REFRESH_SECONDS = 3600  # between entries of one resource by one store, and between searches
RETRY_SECONDS = 5  # after an entry has failed
UNSEEN_MS = 3 * REFRESH_SECONDS * 1000  # by then a store that serves it has entered it again
KEYS_PER_SCAN = 1000  # about a millisecond
# Redis itself leaves out the keys that there are millions of: records, and catalog shards, whose names end in a digit.
SCAN_PATTERN = "semel:[su]*[^0-9]"

_resource_in = re.compile(rb"semel:(?:(sink)|unfinished):\{([a-z0-9-]+/[a-z0-9.-]+)[:}]").match


class Listing(NamedTuple):
    names: dict[str, list[str]]  # sorted, by kind
    complete: bool  # Redis has been searched


class ResourceIndex:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._registered: set[tuple[str, str]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._search: asyncio.Task[None] | None = None

    def note(self, kind: str, resource: str) -> None:
        """Called for each batch, which does not wait for the entry."""
        if (kind, resource) not in self._registered:
            self._registered.add((kind, resource))
            self._start(self._register(kind, resource))

    async def read(self, patience_seconds: float) -> Listing:
        """Starts a search if one is due. One that takes longer than this goes on, for a later call."""
        age_ms, names = await self._backend.run(READ, INDEX_KEYS, [SEARCH_MARK])
        if not 0 <= age_ms < REFRESH_SECONDS * 1000:
            if self._search is None or self._search.done():
                self._search = self._start(self._search_all())
            await asyncio.wait([self._search], timeout=patience_seconds)
            age_ms, names = await self._backend.run(READ, INDEX_KEYS, [SEARCH_MARK])
        parts = sorted(name.decode().partition("/") for name in names)
        return Listing({kind: [name for its, _, name in parts if its == kind] for kind in (POLICY, SINK)}, age_ms >= 0)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _register(self, kind: str, resource: str) -> None:
        try:
            await self._backend.run(REGISTER, INDEX_KEYS, [f"{kind}/{resource}"])
        except BackendError:
            again_in = RETRY_SECONDS
        else:
            again_in = REFRESH_SECONDS
        asyncio.get_running_loop().call_later(again_in, self._registered.discard, (kind, resource))

    async def _search_all(self) -> None:
        try:
            for shard in self._backend.shards():
                await self._search_shard(shard)
            await self._backend.run(FINISH_SEARCH, INDEX_KEYS, [SEARCH_MARK, UNSEEN_MS])
        except BackendError as error:
            log.warning("directory_search_failed", error=str(error))

    async def _search_shard(self, shard: Shard) -> None:
        cursor, seen = b"0", set[bytes]()
        while True:
            cursor, keys = await shard.command("SCAN", cursor, "MATCH", SCAN_PATTERN, "COUNT", KEYS_PER_SCAN)
            found = {(match[1] or POLICY.encode()) + b"/" + match[2] for match in map(_resource_in, keys) if match}
            if new := found - seen:
                await self._backend.run(REGISTER, INDEX_KEYS, list(new))
                seen |= new
            if cursor == b"0":
                return
