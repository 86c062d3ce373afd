"""Many keys at once, as a policy's gateways would store them."""

import asyncio
import os
from collections import Counter

import msgspec

from semel_core.store.keys import key_digest
from semel_core.store.records import Claim, Complete, Outcome

DAY_MS = 86_400_000


class Flood:
    def __init__(self, client, policy, *, retention_ms=DAY_MS, limit=0, user=b""):
        self.client, self.policy = client, policy
        self.retention_ms, self.limit, self.user = retention_ms, limit, user
        self.ran = []
        self._count = 0

    def claim(self, key, caller=b"caller"):
        address = self.policy, key_digest(self.policy, str(key)), caller.ljust(16), os.urandom(16)
        note = msgspec.msgpack.encode((str(key), "POST", "/charges"))
        terms = caller.ljust(16), bytes(8), 62_000, self.retention_ms, False, note, caller[:8].ljust(8), self.user
        return Claim(*address, *terms, max_stored_bytes=self.limit)

    async def run(self, key, size, status=201, caller=b"caller"):
        claim = self.claim(key, caller)
        if (outcome := (await self.client.call(claim)).outcome) is Outcome.CLAIMED:
            self.ran.append(key)
            ending = Complete(claim.resource, claim.key, claim.caller, claim.owner, status, b"\x01" * size)
            assert (await self.client.call(ending, size)).held
        return outcome

    async def send(self, count, size, status=201, at_once=64):
        """Runs this many new keys, numbered on from the last, and counts their outcomes."""
        outcomes, first, self._count = Counter(), self._count, self._count + count
        for start in range(first, self._count, at_once):
            keys = range(start, min(start + at_once, self._count))
            outcomes.update(await asyncio.gather(*(self.run(key, size, status) for key in keys)))
        return outcomes

    async def bodies(self, keys):
        """For each key, whether a retry gets its body. None may run again."""
        verdicts = await asyncio.gather(*(self.client.call(self.claim(key)) for key in keys))
        assert {verdict.outcome for verdict in verdicts} == {Outcome.REPLAY}
        return [bool(verdict.response) for verdict in verdicts]
