"""Catalogs: the ids that each sink has seen within its deduplication window."""

import secrets

import msgspec

from semel_store.backend import Argument, Backend, BackendError, Script
from semel_store.catalog.layout import FORMAT, Layout, advance, first_layout
from semel_store.keys import shard_key, sink_key

READ = Script("catalog/read.lua")
SWAP = Script("catalog/swap.lua")
SHARDS_PER_DELETE = 512


class Catalogs:
    """Keeps a copy of each layout. A publish checks the copy's shape, so an outdated one only costs a retry."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._layouts: dict[str, Layout] = {}

    async def layout(self, sink: str, window_ms: int) -> Layout:
        if sink not in self._layouts:
            self._layouts[sink] = await self._advance(sink, window_ms)
        return self._layouts[sink]

    def forget(self, sink: str) -> None:
        self._layouts.pop(sink, None)

    async def tidy(self, sink: str, window_ms: int) -> None:
        layout = await self._advance(sink, window_ms)
        if not layout.garbage:
            return
        for bucket in layout.garbage:
            for start in range(0, bucket.shards, SHARDS_PER_DELETE):
                shards = range(start, min(start + SHARDS_PER_DELETE, bucket.shards))
                await self._backend.command("UNLINK", *(shard_key(sink, bucket.number, shard) for shard in shards))
        # If this loses to another replica, the next tidying finds the same garbage and nothing left to delete.
        await self._swap(sink, msgspec.json.encode(layout), msgspec.structs.replace(layout, garbage=()))

    async def _advance(self, sink: str, window_ms: int) -> Layout:
        while True:
            now, stored, room = await self._backend.run(READ, [sink_key(sink, "catalog")], [])
            token = secrets.token_hex(8)
            if stored is None:
                layout, opened = first_layout(now, window_ms, token), True
            else:
                old = msgspec.json.decode(stored, type=Layout)
                if old.format != FORMAT:
                    raise BackendError(f"the catalog of {sink} has format {old.format}, which a newer Semel wrote")
                layout = advance(old, room=int(room), now=now, window=window_ms, token=token)
                opened = layout.buckets[0] != old.buckets[0]
            if await self._swap(sink, stored or b"", layout, opened=opened):
                return layout

    async def _swap(self, sink: str, stored: bytes, layout: Layout, *, opened: bool = False) -> bool:
        args: list[Argument] = [stored, msgspec.json.encode(layout), layout.shape, layout.watermark]
        if opened:
            args.append(layout.buckets[0].capacity)
        return bool(await self._backend.run(SWAP, [sink_key(sink, "catalog")], args))
