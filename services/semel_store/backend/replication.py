"""Holds a result back until every replica that could be promoted has it."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass

from semel_store.backend.calls import BackendError, Script, fence_key
from semel_store.backend.link import Link
from semel_store.backend.target import Address

FENCE = Script("backend/fence.lua")
CONFIRM_SECONDS = 2.0  # half of a pipeline's time
WAIT_STEP_MS = 100  # the count is read again after each step, since discovery may have lowered it


class ReplicasBehind(BackendError):
    """Too few replicas acknowledged a write in time."""


@dataclass(frozen=True)
class ReplicaQuorum:
    """What the sentinels, or a cluster's primaries, say of one primary's replicas."""

    known: int
    down: frozenset[Address] = frozenset()  # these cannot be promoted
    holds_until: float = math.inf  # after this, one that was down may be back without our hearing of it


class ReplicaCount:
    """How many replicas must acknowledge. A primary that is cut off sees none, so its INFO never lowers this."""

    def __init__(self, fixed: int | None = None) -> None:
        self.quorum: ReplicaQuorum | None = None
        self._fixed = fixed
        self._most_online = 0
        self._responsive: Collection[Address] = ()

    def observe(self, *, online: int, responsive: Collection[Address]) -> None:
        self._most_online, self._responsive = max(self._most_online, online), responsive

    @property
    def expected(self) -> int:
        """How many it is meant to have, those that are down included."""
        return self.quorum.known if self.quorum else self.required

    @property
    def required(self) -> int:
        if (quorum := self.quorum) is None:
            return self._most_online if self._fixed is None else self._fixed
        down = quorum.down if time.monotonic() < quorum.holds_until else frozenset()
        # WAIT counts any replica, so one that the quorum leaves out must not stand in for one that it includes.
        return max(quorum.known - len(down.difference(self._responsive)), len(self._responsive))


async def confirm(link: Link, key: str, count: ReplicaCount) -> None:
    """Return once the replicas have all that this connection has written or seen. `key` is one that it serves."""
    deadline = time.monotonic() + CONFIRM_SECONDS
    _, acknowledged = await link.ask(("EVAL", FENCE.source, 1, fence_key(key)), ("WAIT", count.required, WAIT_STEP_MS))
    while acknowledged < (required := count.required):
        if time.monotonic() >= deadline:
            raise ReplicasBehind(
                f"only {acknowledged} of {required} replicas of Redis at {link.address} acknowledge writes",
                interrupted=True,
            )
        [acknowledged] = await link.ask(("WAIT", required, WAIT_STEP_MS))
