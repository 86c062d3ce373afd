"""Starts the store."""

import asyncio
from pathlib import Path

from semel_core.api.tokens import Access
from semel_core.runtime.tasks import run_with_background
from semel_core.server import Listen, serve
from semel_store.api.app import store_api
from semel_store.api.batches import Store
from semel_store.backend.backend import Backend, RedisOptions


async def run(
    *,
    redis_url: str,
    listen: Listen,
    root_key_file: Path | None,
    stop: asyncio.Event,
    redis_password: str | None = None,
    redis_options: RedisOptions | None = None,
    filters: bool = True,
) -> None:
    access = Access(root_key_file, loopback=listen.is_loopback)
    backend = Backend(redis_url, redis_password, redis_options)
    store = Store(backend, filters)

    async def ready() -> bool:
        return backend.ready

    try:
        await backend.check()
        api = access.guard(store_api(store, access, store.budget))
        await run_with_background(
            serve(api, listen, stop=stop, ready=ready, config=dict, budget=store.budget),
            backend.watch(),
            store.evictor.run(),
            store.trimmer.run(),
            store.records.keep_registering(),
            store.catalogs.keep_filters(),
            access.follow_key_file(),
        )
        await store.records.register()
    finally:
        await backend.close()
