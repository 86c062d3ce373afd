"""One primary: its pipeline, and what is known of its health."""

import asyncio
import time
from typing import Any, NamedTuple

import structlog
from redis.exceptions import AskError, ClusterDownError, NoScriptError, ReadOnlyError, ResponseError, TryAgainError

from semel_core.runtime.batching import Batcher
from semel_store.backend import replication
from semel_store.backend.calls import BackendError, Command, RedisCall
from semel_store.backend.health import Demoted, Unfit, read_health
from semel_store.backend.link import Link, TimedOut, Unreachable
from semel_store.backend.memory import Memory
from semel_store.backend.replication import WAIT_STEP_MS, ReplicaCount, ReplicasBehind
from semel_store.backend.target import Address, Target

log = structlog.get_logger()

MAX_PIPELINE_COMMANDS = 512
TARGET_PIPELINE_BYTES = 2**20
# For this long an outage may be a quick restart or failover, so callers are told to send again.
GRACE_SECONDS = 1.0
ELECTION_GRACE_SECONDS = 2.0  # a cluster that needs full coverage is down while it elects a primary

_INFO = RedisCall(("INFO",))  # Unlike CONFIG, managed servers allow this command.
_FSYNC = RedisCall(("CONFIG", "GET", "appendfsync"))


class RetryableRefusal(BackendError):
    """The command did not run, and may do so later or on another node."""

    def __init__(self, refusal: ResponseError) -> None:
        super().__init__(f"Redis is moving a slot or changing roles: {refusal.status_code} {refusal}", interrupted=True)
        self.refusal = refusal


class Outage(NamedTuple):
    """An open circuit breaker. Only the checks go to Redis, and the first that succeeds ends it."""

    cause: BackendError
    grace_ends: float
    key: str | None = None  # A key that got CLUSTERDOWN. The checks try it, since INFO does not show that state.


class Primary:
    def __init__(self, address: Address, target: Target) -> None:
        self.replicas = ReplicaCount(target.options.replicas)
        self.memory_share = 0.0
        self.memory = Memory(self._remeasure)
        self._measuring: asyncio.Task[None] | None = None
        self.fault: BackendError | None = BackendError("not connected yet")
        self._outage: Outage | None = None
        self._replica_fault: str | None = None
        self._caution: str | None = None
        self._fsync: str | None = None  # None while the server hides it
        self._retired = False
        self._target = target
        self._link = Link(address, target.login)
        self._pipeline = Batcher[RedisCall, Any](
            self._send, max_items=MAX_PIPELINE_COMMANDS, max_bytes=TARGET_PIPELINE_BYTES
        )

    def submit(self, call: RedisCall, size: int) -> asyncio.Future[Any]:
        if outage := self._outage:
            in_grace = time.monotonic() < outage.grace_ends
            if not in_grace or isinstance(outage.cause, TimedOut):
                raise BackendError(str(outage.cause), interrupted=in_grace, sent=False)
        if self._replica_fault and call.needs_replicas:
            # Refuse at once. The call would delay its batch, and an unconfirmed claim would block its key.
            raise BackendError(self._replica_fault, sent=False)
        return self._pipeline.submit(call, size)

    async def check(self) -> None:
        """Check the server's health, and record what is wrong in `fault`."""
        try:
            await self._probe()
            if self._replica_fault:
                await self._check_replicas()
        except BackendError as error:
            if str(self.fault) != str(error) and not self._retired:
                log.warning("redis_unavailable", error=str(error))
            self.fault = error
            if isinstance(error, (Demoted, Unfit)):
                self._begin_outage(error)
                # A new connection is checked before it is used, and a demoted one's name may lead elsewhere by now.
                await self._link.abandon()
            return
        if self.fault:
            log.info("redis_available", address=str(self._link.address), maxmemory=self.memory.max_bytes)
        self.fault = None

    async def close(self) -> None:
        self._retired = True
        self._pipeline.close()
        await self._link.abandon()

    def _remeasure(self) -> None:
        if self._measuring is None or self._measuring.done():
            self._measuring = asyncio.create_task(self.check())

    async def _probe(self) -> None:
        written_before = self.memory.written_bytes
        calls = [_INFO, _FSYNC] if self._fsync else [_INFO]  # each refusal of CONFIG would go in the server's ACL log
        if self._outage and self._outage.key:
            calls.append(RedisCall(("EXISTS", self._outage.key)))
        info, *others = await asyncio.gather(*(self._pipeline.submit(one, 0) for one in calls), return_exceptions=True)
        if isinstance(info, BaseException):
            raise info
        if self._outage:
            raise self._outage.cause.with_traceback(None)
        if _FSYNC in calls:
            self._fsync = _setting(others[0])
        self._record_health(info)
        self.memory.written_bytes = max(0, self.memory.written_bytes - written_before)

    async def _send(self, calls: list[RedisCall]) -> list[Any]:
        was_connected = self._link.connected
        try:
            replies = await self._link.with_timeout(self._run(calls))
        except BackendError as error:
            # A connection that merely broke says nothing of the server: one bad command can do that.
            if isinstance(error, Unreachable) or not was_connected:
                self._begin_outage(error)
            raise
        kinds = list(map(type, replies))
        if ClusterDownError in kinds:
            cause = BackendError(f"Redis at {self._link.address} says that its cluster is down")
            self._begin_outage(cause, calls[kinds.index(ClusterDownError)].key)
        else:
            self._outage = None
        if self._retired or ReadOnlyError in kinds:
            await self._link.close()
        return [_translate(reply) if isinstance(reply, ResponseError) else reply for reply in replies]

    def _begin_outage(self, cause: BackendError, key: str | None = None) -> None:
        grace = ELECTION_GRACE_SECONDS if key else GRACE_SECONDS
        # A batch waits for its slowest shard, so resends for a lost one would hold up the callers of the others.
        if isinstance(cause, Unfit) or (self._target.kind == "cluster" and not key):
            grace = 0
        self._outage = Outage(cause, self._outage.grace_ends if self._outage else time.monotonic() + grace, key)

    async def _check_new_connection(self) -> None:
        """Nothing is written before the server's role, settings and replicas are known."""
        try:
            info, fsync = await self._link.round_trip([_INFO.command, _FSYNC.command])
            if isinstance(info, ResponseError):
                raise BackendError(f"Redis at {self._link.address} refused: {info}", interrupted=True)
            self._fsync = _setting(fsync)
            self._record_health(info)
        except BackendError:
            await self._link.close()
            raise

    def _record_health(self, info: bytes) -> None:
        health = read_health(info, self._fsync, self._link.address, self._target, self.replicas.expected)
        memory = self.memory
        memory.max_bytes, memory.used_bytes = health.max_bytes, health.used_bytes
        memory.buffer_bytes = health.buffer_bytes
        self.memory_share = health.used_bytes / health.max_bytes if health.max_bytes else 0.0
        self.replicas.observe(online=health.online_replicas, responsive=health.responsive_replicas)
        if health.caution and health.caution != self._caution:
            log.warning("redis_durability_in_doubt", reason=f"Redis at {self._link.address} {health.caution}")
        self._caution = health.caution

    async def _check_replicas(self) -> None:
        required = self.replicas.required
        if await self.submit(RedisCall(("WAIT", required, WAIT_STEP_MS)), 0) >= required:
            log.info("redis_replicas_caught_up", address=str(self._link.address), replicas=required)
            self._replica_fault = None

    async def _run(self, calls: list[RedisCall]) -> list[Any]:
        if self._retired:
            raise BackendError(f"Redis at {self._link.address} is no longer a primary", interrupted=True)
        if not self._link.connected:
            await self._check_new_connection()
        replies = await self._round_trip(calls)
        if NoScriptError in map(type, replies):
            unknown = [n for n, reply in enumerate(replies) if type(reply) is NoScriptError]
            for n, reply in zip(unknown, await self._round_trip(_with_sources(calls, unknown)), strict=True):
                replies[n] = reply
        if self.replicas.required:
            await self._confirm(calls, replies)
        return replies

    async def _round_trip(self, calls: list[RedisCall]) -> list[Any]:
        commands: list[Command] = []
        spans: list[slice | int] = []
        for call in calls:
            if call.asking:
                commands.append(("ASKING",))
            start = len(commands)
            commands += call.before
            commands.append(call.command)
            spans.append(slice(start, len(commands)) if call.before else start)
        replies = await self._link.round_trip(commands)
        return [replies[span] for span in spans] if len(commands) > len(calls) else replies

    async def _confirm(self, calls: list[RedisCall], replies: list[Any]) -> None:
        ran = [n for n, call in enumerate(calls) if call.needs_replicas and not isinstance(replies[n], ResponseError)]
        if not ran:
            return
        try:
            await replication.confirm(self._link, calls[ran[-1]].key, self.replicas)
        except BackendError as error:
            for n in ran:
                replies[n] = error
            if isinstance(error, ReplicasBehind) and not self._replica_fault:
                log.warning("redis_replicas_behind", error=str(error))
                self._replica_fault = str(error)


def _setting(reply: object) -> str | None:
    """The value in an answer to CONFIG GET. Managed servers refuse the command, or answer with nothing."""
    match reply:
        case [_, bytes(value)]:
            return value.decode(errors="replace")
    return None


def _with_sources(calls: list[RedisCall], places: list[int]) -> list[RedisCall]:
    """The calls at `places`, the first of each script carrying its source, which Redis then keeps."""
    again, sent = [], set()
    for call in map(calls.__getitem__, places):
        if call.script and call.script not in sent:
            sent.add(call.script)
            again.append(call._replace(command=("EVAL", call.script.source, *call.command[2:])))
        else:
            again.append(call)
    return again


def _translate(refusal: ResponseError) -> BackendError:
    if isinstance(refusal, (AskError, TryAgainError, ClusterDownError, ReadOnlyError, NoScriptError)):
        return RetryableRefusal(refusal)
    return BackendError(f"Redis refused: {refusal}")
