"""Reads what the policies hold from their ledgers, one shard at a time."""

import asyncio
from itertools import islice

from semel_core.api.answers.base import moment
from semel_core.api.answers.usage import PolicyPart, PolicyUsage
from semel_store.backend.backend import Backend, Shard
from semel_store.records.ledgers import READ, Account, Standing, Totals

LEDGERS_AT_A_TIME = 64  # Redis runs a pipeline's scripts without a pause, and these take about a millisecond.


class PolicyCounts:
    """One reading. It has its own accounts, so that a shard which is lost adds nothing stale."""

    def __init__(self, backend: Backend, policies: list[str]) -> None:
        self._backend = backend
        self._accounts = {policy: Account(policy, backend.clustered) for policy in policies}

    async def read_shard(self, shard: Shard) -> list[PolicyPart]:
        """Raises BackendError."""
        parts = {policy: PolicyPart(name=policy, keys=0, bytes=0) for policy in self._accounts}
        ledgers = (
            (policy, number, name)
            for policy, account in self._accounts.items()
            for number, name in enumerate(account.names)
            if shard.holds(name)
        )
        while some := list(islice(ledgers, LEDGERS_AT_A_TIME)):
            reports = await asyncio.gather(*(self._backend.run(READ, [name], []) for *_, name in some))
            for (policy, number, _), report in zip(some, reports, strict=True):
                self._accounts[policy].update(number, report)
                totals = Totals(*report[:-1])
                parts[policy].keys += totals.keys
                parts[policy].bytes += totals.bytes
        return sorted((part for part in parts.values() if part.bytes), key=lambda part: -part.bytes)

    def wholes(self, *, has_maxmemory: bool) -> list[PolicyUsage]:
        """Each policy over the shards that have been read. One that holds nothing is listed only if it is refused."""
        room = self._backend.room()
        policies = (
            _describe(policy, Standing.of(account.totals, room), has_maxmemory)
            for policy, account in self._accounts.items()
        )
        return sorted((one for one in policies if one.bytes or one.refuses_keys), key=lambda one: -one.bytes)


def _describe(policy: str, standing: Standing, has_maxmemory: bool) -> PolicyUsage:
    totals = standing.totals
    return PolicyUsage(
        name=policy,
        keys=totals.keys,
        bytes=totals.bytes,
        body_bytes=totals.body_bytes,
        failure_bytes=totals.failure_bytes,
        share_bytes=standing.share if has_maxmemory or totals.limit else None,
        limit_bytes=totals.limit or None,
        bodies_from=moment(totals.bodies_from) if totals.bodies_from else None,
        short_of_room=standing.is_short,
        refuses_keys=standing.refuses_keys,
    )
