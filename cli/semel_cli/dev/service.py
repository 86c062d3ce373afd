"""One server as a task of this process."""

import asyncio
import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any, Self

from semel.errors import SemelError
from semel_cli.options import LOOPBACK
from semel_core.server import Listen

POLL_SECONDS = 0.01


class Service:
    """Listens while it is entered, and drains on the way out. `run` takes `listen` and `stop`."""

    def __init__(self, tasks: asyncio.TaskGroup, listen: Listen, run: Callable[..., Coroutine[Any, Any, None]]) -> None:
        self._tasks = tasks
        self._listen = listen
        self._run = run

    async def restart(self) -> None:
        await self.__aexit__()
        await self.__aenter__()

    async def __aenter__(self) -> Self:
        self._stop = asyncio.Event()
        self._task = self._tasks.create_task(self._run(listen=self._listen, stop=self._stop))
        while not await self._is_listening():  # If the start fails, the task group cancels this wait.
            await asyncio.sleep(POLL_SECONDS)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop.set()
        await asyncio.wait([self._task])

    async def _is_listening(self) -> bool:
        with suppress(OSError):
            _, writer = await asyncio.open_connection(self._listen.host, self._listen.port)
            writer.close()
            return True
        return False


def url_of(listen: Listen) -> str:
    return f"http://{listen.host}:{listen.port}"


def require_free(listens: dict[str, Listen]) -> None:
    """Fail if the port is in use, since the program that has it would be mistaken for the service."""
    with ExitStack() as held:
        for name, listen in listens.items():
            for flag, port in ((f"--{name}-port", listen.port), (f"--{name}-admin-port", listen.admin_port)):
                try:
                    if port:
                        held.enter_context(socket.create_server((listen.host, port)))
                except OSError as error:
                    reason = os.strerror(error.errno or 0)
                    raise SemelError(f"cannot listen on port {port}: {reason}; choose another with {flag}") from None


def free_listens(count: int) -> list[Listen]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [Listen(LOOPBACK, server.getsockname()[1], None) for server in servers]
