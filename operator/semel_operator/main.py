"""Starts the operator's jobs. They use separate clients of the API server, and each retries its own failures."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import httpx

from semel.errors import SemelError
from semel_core.runtime.tasks import run_with_background, task_group
from semel_core.server import serve_admin
from semel_operator.bootstrap import Bootstrap
from semel_operator.kube import Kube, log_in
from semel_operator.loops import failed, longer, repeat
from semel_operator.reconcile.cluster_cache import ClusterCache
from semel_operator.reconcile.objects import Json
from semel_operator.reconcile.observe import READ_SECONDS, Fleet
from semel_operator.reconcile.reconciler import Installation, Reconciler
from semel_operator.reconcile.report import Queues, Reporter
from semel_operator.reconcile.watch import watch

CHORE_CALLS = 2
TOUCH_CALLS = 8
BOOTSTRAP_SECONDS = 15.0  # A new root key or a lost caBundle is noticed within this time.
RESYNC_SECONDS = 120.0  # A change that the watch missed is noticed within this time.
# The first resyncs come sooner, because a deletion between the first load and the start of the watch has no event.
FIRST_RESYNC_SECONDS = 2.0

Result = TypeVar("Result")


async def run(
    *,
    namespace: str,
    store_url: str,
    sink_url: str,
    root_key_secret: str | None,
    webhook_secret: str | None,
    make_redis_password: bool,
    host: str,
    admin_port: int | None,
    stop: asyncio.Event,
) -> None:
    log_in()
    chores, view = Kube(CHORE_CALLS), ClusterCache()
    bootstrap = Bootstrap(chores, namespace)
    reconciler: Reconciler | None = None

    async def installation() -> Installation:
        if make_redis_password:
            await bootstrap.redis_password()
        root_key = await bootstrap.root_key(root_key_secret)
        return Installation(namespace, store_url, sink_url, await bootstrap.anchor(), root_key)

    async def follow_installation(home: Installation) -> float:
        if (fresh := await installation()) != home:
            home.anchor, home.root_key = fresh.anchor, fresh.root_key
            view.marked.set()
        return BOOTSTRAP_SECONDS

    async def keep_certificate(home: Installation) -> float:
        if webhook_secret:
            await bootstrap.existing_certificate(webhook_secret)
        else:
            await bootstrap.own_certificate(home.anchor)
        return BOOTSTRAP_SECONDS

    async def resync() -> None:
        pause = FIRST_RESYNC_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, RESYNC_SECONDS)
            for table in view.tables:
                await _until_done("resync", partial(table.resync, chores))

    async def operate() -> None:
        nonlocal reconciler
        home = await _until_done("bootstrap", installation)
        # Keep-alive is off, so that no call reuses a connection to a pod that is gone.
        http = httpx.AsyncClient(
            timeout=READ_SECONDS, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
        )
        async with http, task_group() as tasks:
            tasks.create_task(repeat("certificate", partial(keep_certificate, home)))
            await _until_done("load", partial(view.load, chores))
            changed = asyncio.Event()
            reconciler = Reconciler(home, view, partial(Fleet, Kube(TOUCH_CALLS), http, tasks, changed), changed)
            for job in (
                watch(view.tables),
                resync(),
                repeat("bootstrap", partial(follow_installation, home)),
                repeat("config", reconciler.write_config, view.marked),
                repeat("tokens", reconciler.write_tokens, reconciler.tokens_due),
                repeat("sink_pods", reconciler.find_sink_pods, reconciler.sink_pods_due),
                repeat("status", Reporter(reconciler, Queues(home, http)).report, changed),
            ):
                tasks.create_task(job)

    async def ready() -> bool:
        return reconciler is not None

    def describe() -> Json:
        return reconciler.describe() if reconciler else {}

    await run_with_background(serve_admin(host, admin_port, stop=stop, ready=ready, config=describe), operate())


async def _until_done(job: str, step: Callable[[], Awaitable[Result]]) -> Result:
    pause = 0.0
    while True:
        try:
            return await step()
        except SemelError as error:
            failed(job, error)
        await asyncio.sleep(pause := longer(pause))
