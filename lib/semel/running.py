"""The event loop, logging and signals of a process that serves."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import uvloop

from semel_core.telemetry import configure_logging


def run_until_signal(work: Callable[[asyncio.Event], Awaitable[None]], log_level: str) -> None:
    """Run `work(stop)`, where SIGTERM and SIGINT set `stop`."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await work(stop)

    configure_logging(log_level)
    uvloop.run(main())
