"""The resource index lists the policies with unfinished claims and the sinks with data, even deleted ones.

A store registers a resource when it first serves it, and again each hour. A search of Redis's keys finds what no store
registered, such as an earlier release's data, and drops what is gone. It runs only when the index is read.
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

REFRESH_SECONDS = 3600  # A store registers each resource this often, and searches are at least this far apart.
RETRY_SECONDS = 5  # A registration that failed may be tried again after this long.
UNSEEN_MS = 3 * REFRESH_SECONDS * 1000  # Within this time, any store that serves a resource has registered it again.
KEYS_PER_SCAN = 1000  # One SCAN of this many keys takes about a millisecond.
# This pattern makes Redis skip the keys of which there are millions: key records, and catalog shards, whose names end
# in a digit.
SCAN_PATTERN = "semel:[su]*[^0-9]"

_resource_in = re.compile(rb"semel:(?:(sink)|unfinished|usage):\{([a-z0-9-]+/[a-z0-9.-]+)[:}]").match


class Listing(NamedTuple):
    names: dict[str, list[str]]  # Each kind's names are sorted.
    complete: bool  # Whether a search of Redis's keys has ever ended.


class ResourceIndex:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._registered: set[tuple[str, str]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._search: asyncio.Task[None] | None = None

    def note(self, kind: str, resource: str) -> None:
        """Register a resource in the background if that is due, so that the batch that uses it does not wait."""
        if (kind, resource) not in self._registered:
            self._registered.add((kind, resource))
            self._start(self._register(kind, resource))

    async def read(self, patience_seconds: float) -> Listing:
        """Read the index, after a search if one is due. A search that outlasts the patience goes on for later calls."""
        age_ms, listing = await self._read()
        if 0 <= age_ms < REFRESH_SECONDS * 1000:
            return listing
        if self._search is None or self._search.done():
            self._search = self._start(self._search_all())
        await asyncio.wait([self._search], timeout=patience_seconds)
        return await self.peek()

    async def peek(self) -> Listing:
        """What is registered, with no search."""
        return (await self._read())[1]

    async def _read(self) -> tuple[int, Listing]:
        age_ms, members = await self._backend.run(READ, INDEX_KEYS, [SEARCH_MARK])
        parts = sorted(member.decode().partition("/") for member in members)
        names = {kind: [name for its, _, name in parts if its == kind] for kind in (POLICY, SINK)}
        return age_ms, Listing(names, age_ms >= 0)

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
