"""Background work that lasts as long as a main job."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def beside(main: Coroutine[Any, Any, None], *chores: Coroutine[Any, Any, None]) -> None:
    """Run `main` with chores that are cancelled when it ends. The first failure of any is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(chore) for chore in chores]
            await main
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
