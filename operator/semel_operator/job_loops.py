"""Runs the operator's jobs in loops, and retries their failures with exponential backoff."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from semel.errors import SemelError
from semel_operator import metrics

log = structlog.get_logger()

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 15.0  # This bounds how long a fix can go unnoticed.
MIN_ROUND_WRITES = 32
MAX_ROUNDS = 10


def round_size(resources: int) -> int:
    """How many writes a job makes before it looks at all resources again, so that newer work gets a turn.

    A fixed number would make the time for all of them grow with the square of the resources.
    """
    return max(MIN_ROUND_WRITES, resources // MAX_ROUNDS)


def next_backoff(pause: float) -> float:
    return min(max(2 * pause, FIRST_RETRY_SECONDS), MAX_RETRY_SECONDS)


async def wait_until_woken(wake: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()


async def repeat(job: str, step: Callable[[], Awaitable[float | None]], wake: asyncio.Event | None = None) -> None:
    """Run `step` for ever: when woken, after the seconds that it returns, and after a failure."""
    wake, pause = wake or asyncio.Event(), 0.0
    while True:
        wake.clear()
        try:
            seconds, pause = await step(), 0.0
        except SemelError as error:
            record_failure(job, error)
            seconds = pause = next_backoff(pause)
        await wait_until_woken(wake, seconds)


def record_failure(job: str, error: Exception) -> None:
    metrics.FAILURES.labels(job).inc()
    log.warning("job_failed", job=job, error=str(error))
