"""Estimates the policies' memory on one shard, from as many of its keys as can be weighed in the time."""

import math
import time
from collections import defaultdict
from typing import Any

from semel_core.api.answers.usage import PolicyUsage
from semel_store.backend.backend import Script, Shard

SAMPLE = Script("usage/sample.lua", read_only=True, any_slot=True)
SAMPLE_SECONDS = 3.0
MAX_ROUNDS = 4  # of that length, while the estimate is in doubt
DOUBT_SHARE = 0.1  # of the memory in use: this much that is unexplained, or within the margins, is worth another round
KEYS_PER_SCRIPT = 200  # about a millisecond
TABLE_BYTES = 12  # a key's place in one of Redis's tables, which are between half full and full
EXPIRY_BYTES = 24 + TABLE_BYTES  # MEMORY USAGE counts neither


class Sample:
    """What `sample.lua` has seen so far of a shard's keys. No I/O."""

    def __init__(self, total_keys: int) -> None:
        self.keys = 0
        self._total_keys = total_keys
        self._foreign_keys = 0
        self._share = 0.0
        self._sums: dict[bytes, list[int]] = defaultdict(lambda: [0, 0, 0])

    def add(self, keys: int, foreign_keys: int, rows: list[Any], *, last: bool) -> None:
        self.keys += keys
        self._foreign_keys += foreign_keys
        for name, *row in rows:
            self._sums[name] = [old + new for old, new in zip(self._sums[name], row, strict=True)]
        self._share = 1.0 if last else max(1, self.keys) / max(1, self.keys, self._total_keys)
        if last:
            self.keys = self._total_keys  # though some have come or gone meanwhile

    @property
    def foreign_keys(self) -> int:
        return round(self._foreign_keys / self._share)

    @property
    def policies(self) -> list[PolicyUsage]:
        """The largest first."""
        policies = [
            PolicyUsage(
                name=name.decode(errors="replace"),
                keys=round(keys / self._share),
                bytes=round(size / self._share),
                margin_bytes=round(2 * math.sqrt(squares * (1 - self._share)) / self._share),
            )
            for name, (keys, size, squares) in self._sums.items()
        ]
        return sorted(policies, key=lambda policy: -policy.bytes)

    def doubt(self, expected_bytes: int) -> int:
        """A few huge records show here: as memory that is unexplained while none is met, and then as a wide margin."""
        policies = self.policies
        unexplained = expected_bytes - sum(policy.bytes for policy in policies)
        return max([unexplained, *(policy.margin_bytes for policy in policies)])


async def sample_policies(shard: Shard, total_keys: int, *, used_bytes: int, explained_bytes: int) -> Sample:
    sample, cursor = Sample(total_keys), b"0"
    for _ in range(MAX_ROUNDS):
        ends_at = time.monotonic() + SAMPLE_SECONDS
        while True:
            cursor, *step = await shard.run(SAMPLE, cursor, KEYS_PER_SCRIPT, TABLE_BYTES + EXPIRY_BYTES)
            sample.add(*step, last=cursor == b"0")
            if cursor == b"0":
                return sample
            if time.monotonic() > ends_at:
                break
        if sample.doubt(used_bytes - explained_bytes) <= DOUBT_SHARE * used_bytes:
            break
    return sample
