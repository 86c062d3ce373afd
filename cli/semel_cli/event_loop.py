"""The event loop, logging and signals of a process that serves."""

import asyncio
import gc
import resource
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from semel_cli.imports import hidden
from semel_core.runtime.tasks import task_group

# structlog would load rich to draw tracebacks, which are never drawn and would cost a sidecar 3 MiB.
with hidden("rich"):
    from semel_core.runtime.logs import configure_logging

# The garbage collector runs after this many allocations. Requests leave no cycles for it to free, yet at the default of
# 700 it would run once for every batch of them.
GC_THRESHOLD = 20_000


def run_until_signal(work: Callable[[asyncio.Event], Awaitable[None]], log_level: str) -> None:
    """Run `work(stop)`, where SIGTERM and SIGINT set `stop`."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await work(stop)

    configure_logging(log_level)
    # Four receivers that hang would use up the usual soft limit of 1,024 open files. macOS may refuse to raise it.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    uvloop.run(main())


def run_interruptibly(work: Coroutine[Any, Any, None], log_level: str) -> bool:
    """Run `work`, which SIGTERM and SIGINT cancel. Returns whether it reached its end."""
    finished = False

    async def main(stop: asyncio.Event) -> None:
        nonlocal finished
        async with task_group() as tasks:
            working, signalled = tasks.create_task(work), tasks.create_task(stop.wait())
            await asyncio.wait([working, signalled], return_when=asyncio.FIRST_COMPLETED)
            finished = working.done()
            working.cancel()
            signalled.cancel()

    run_until_signal(main, log_level)
    return finished
