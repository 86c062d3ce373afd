"""Background work that lasts as long as a main job."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first failure as it is, so that a SemelError still reaches the user as one."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def run_with_background(main: Coroutine[Any, Any, None], *background: Coroutine[Any, Any, None]) -> None:
    """Run `main` with background tasks that are cancelled when it ends."""
    async with task_group() as group:
        tasks = [group.create_task(job) for job in background]
        await main
        for task in tasks:
            task.cancel()
