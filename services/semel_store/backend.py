"""The one place that talks to Redis: scripts go out in pipelines, and Redis's errors end here."""

import asyncio
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import hiredis
import structlog
from redis.asyncio import ConnectionPool
from redis.exceptions import NoScriptError, RedisError, ResponseError

from semel_core.batching import Batcher
from semel_core.errors import SemelError

log = structlog.get_logger()

PIPELINE_SECONDS = 4.0  # under the client's wait for a batch, so that it learns the cause
MAX_PIPELINE_COMMANDS = 512
TARGET_PIPELINE_BYTES = 2**20
WATCH_SECONDS = 0.25  # between looks at Redis's memory
PUBLISH_MEMORY_SHARE = 0.7  # publishes go first, so that a backlog cannot take down an API
CLAIM_MEMORY_SHARE = 0.9

Argument = bytes | str | int | float
Command = tuple[Argument, ...]


class BackendError(SemelError):
    """A command is unconfirmed: Redis may or may not have run it."""

    def __init__(self, message: str, *, interrupted: bool = False) -> None:
        super().__init__(message)
        self.interrupted = interrupted


class Script:
    """Lua files of this package, joined so that the later ones can call the earlier ones."""

    def __init__(self, *paths: str) -> None:
        # Without allow-oom a full Redis would refuse even the scripts that free memory.
        parts = [files("semel_store").joinpath(path).read_text() for path in ("clock.lua", *paths)]
        self.source = "\n".join(["#!lua flags=allow-oom", *parts])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Backend:
    def __init__(self, url: str, password: str | None) -> None:
        try:
            pool = ConnectionPool.from_url(url, password=password, protocol=2, socket_timeout=None)
            self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError) as error:
            raise SemelError(f"the Redis URL is not usable: {error}") from error
        self._pipeline = Batcher[tuple[Command, Script | None], Any](
            self._send, max_items=MAX_PIPELINE_COMMANDS, max_bytes=TARGET_PIPELINE_BYTES
        )
        self._memory_share = 0.0
        self._fault: str | None = "not connected yet"

    @property
    def ready(self) -> bool:
        return self._fault is None

    @property
    def admits_publishes(self) -> bool:
        return self._memory_share < PUBLISH_MEMORY_SHARE

    @property
    def admits_claims(self) -> bool:
        return self._memory_share < CLAIM_MEMORY_SHARE

    def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument], size: int = 0) -> asyncio.Future[Any]:
        return self._pipeline.submit((("EVALSHA", script.sha, len(keys), *keys, *args), script), size)

    def command(self, *command: Argument) -> asyncio.Future[Any]:
        return self._pipeline.submit((command, None), 0)

    async def check(self) -> None:
        """Learn whether Redis is there and how full it is. Raises SemelError if it may evict."""
        try:
            # INFO, unlike CONFIG, is open on managed servers too.
            report: bytes = await self.command("INFO", "memory")
        except BackendError as error:
            if self._fault != str(error):
                log.warning("redis_unavailable", error=str(error))
            self._fault = str(error)
            return
        memory = dict(line.split(":", 1) for line in report.decode().splitlines() if ":" in line)
        if (policy := memory["maxmemory_policy"]) != "noeviction":
            raise SemelError(
                f"Redis has maxmemory-policy {policy}, so it may drop key records and messages; "
                "set maxmemory-policy to noeviction"
            )
        limit = int(memory["maxmemory"])
        self._memory_share = int(memory["used_memory"]) / limit if limit else 0.0
        if self._fault:
            log.info("redis_available")
        self._fault = None

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self.check()

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _send(self, calls: list[tuple[Command, Script | None]]) -> list[Any]:
        try:
            async with asyncio.timeout(PIPELINE_SECONDS):
                replies = await self._round_trip([command for command, _ in calls])
                for index, (command, script) in enumerate(calls):
                    if script and isinstance(replies[index], NoScriptError):
                        [replies[index]] = await self._round_trip([("EVAL", script.source, *command[2:])])
        except (RedisError, OSError) as error:
            await self.close()
            raise BackendError(
                f"Redis cannot be reached: {str(error) or 'no answer in time'}", interrupted=True
            ) from error
        return [BackendError(f"Redis refused: {r}") if isinstance(r, ResponseError) else r for r in replies]

    async def _round_trip(self, commands: list[Command]) -> list[Any]:
        # hiredis packs in C; redis-py's own pipeline would spend a microsecond on each argument.
        await self._connection.send_packed_command(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]
        replies = []
        for _ in commands:
            try:
                replies.append(await self._connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies
