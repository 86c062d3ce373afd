"""Listening, and stopping without dropping a request."""

import asyncio
import contextlib
import dataclasses
import ipaddress
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import cast

from uvicorn.config import Config
from uvicorn.server import ServerState

from semel.errors import SemelError
from semel_core.api.asgi import App
from semel_core.http.sockets import reset
from semel_core.runtime.memory import MemoryBudget
from semel_core.server.admin import admin_app
from semel_core.server.load import Capacity, Load
from semel_core.server.protocol import Protocol
from semel_core.server.timeouts import Timeouts

# Connections that may wait to be accepted, as when every client reconnects at once. The kernel may cap it.
BACKLOG = 4096
# How often a stopping server looks whether it is done.
DRAIN_SWEEP_SECONDS = 0.02

_DEFAULT_TIMEOUTS = Timeouts()
_DEFAULT_CAPACITY = Capacity()


@dataclasses.dataclass(frozen=True)
class Listen:
    host: str
    port: int
    admin_port: int | None

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


async def serve(
    app: App,
    listen: Listen,
    *,
    stop: asyncio.Event,
    ready: Callable[[], Awaitable[bool]] | None = None,
    config: Callable[[], object],
    timeouts: Timeouts = _DEFAULT_TIMEOUTS,
    capacity: Capacity = _DEFAULT_CAPACITY,
    tls: ssl.SSLContext | None = None,
    budget: MemoryBudget | None = None,
) -> None:
    """Serve until `stop` is set, then finish the requests already received. The admin port answers to the end.

    Connections, heads, unread bodies and unsent responses count against `budget`, beside what the app takes from it.
    """
    async with contextlib.AsyncExitStack() as ports:
        if listen.admin_port is not None:
            admin = admin_app(stop, ready, config)
            await ports.enter_async_context(_listening(admin, listen.host, listen.admin_port, _without_grace(timeouts)))
        await ports.enter_async_context(_listening(app, listen.host, listen.port, timeouts, capacity, tls, budget))
        await stop.wait()


class _TlsProtocol(Protocol):
    def _linger(self) -> None:
        """TLS has no half-close, but its own close takes two steps too."""
        self._ignoring_input = self._lingering = True
        self._drop_pipeline()
        self.transport.close()


async def serve_admin(
    host: str,
    port: int | None,
    *,
    stop: asyncio.Event,
    ready: Callable[[], Awaitable[bool]],
    config: Callable[[], object],
) -> None:
    """For a process with no other port: serve the admin port, if there is one, until `stop` is set."""
    async with contextlib.AsyncExitStack() as ports:
        if port is not None:
            admin = admin_app(stop, ready, config)
            await ports.enter_async_context(_listening(admin, host, port, _without_grace(_DEFAULT_TIMEOUTS)))
        await stop.wait()


def _without_grace(timeouts: Timeouts) -> Timeouts:
    """A probe or a scrape that loses its connection comes again, so nothing waits for one."""
    return dataclasses.replace(timeouts, stop_idle=0, stop_streams=0)


@contextlib.asynccontextmanager
async def _listening(
    app: App,
    host: str,
    port: int,
    timeouts: Timeouts,
    capacity: Capacity = _DEFAULT_CAPACITY,
    tls: ssl.SSLContext | None = None,
    budget: MemoryBudget | None = None,
) -> AsyncIterator[None]:
    """Drains when the block ends normally. When it is cancelled or fails, connections are dropped."""
    config = Config(app, interface="asgi3", ws="none", lifespan="off", proxy_headers=False, log_config=None)
    state = ServerState()
    connections = cast(set[Protocol], state.connections)
    load = Load(capacity, budget)

    async def sweep() -> None:
        while True:
            await asyncio.sleep(timeouts.sweep)
            for connection in list(connections):
                connection.check_timeouts(timeouts.sweep, stopping_for=0)

    async def drain() -> None:
        state.lame_duck = True
        for connection in connections:
            connection.retire(within=0)
        stopping_for = 0.0
        while True:
            # Sleeping first lets a connection that was accepted in this very turn join the set.
            await asyncio.sleep(DRAIN_SWEEP_SECONDS)
            if not connections and not load.running:
                return
            stopping_for += DRAIN_SWEEP_SECONDS
            for connection in list(connections):
                connection.check_timeouts(DRAIN_SWEEP_SECONDS, stopping_for)

    loop = asyncio.get_running_loop()
    protocol = _TlsProtocol if tls else Protocol
    try:
        listener = await loop.create_server(
            lambda: protocol(config, state, timeouts, load),
            host,
            port,
            backlog=BACKLOG,
            ssl=tls,
            ssl_shutdown_timeout=timeouts.linger if tls else None,
        )
    except OSError as error:
        raise SemelError(f"Cannot listen on {host} port {port}: {error.strerror or error}.") from error
    sweeper = asyncio.create_task(sweep())
    try:
        yield
        listener.close()
        sweeper.cancel()
        await drain()
    finally:
        listener.close()
        sweeper.cancel()
        for connection in list(connections):
            reset(connection.transport)
        for task in load.running.values():
            task.cancel()
