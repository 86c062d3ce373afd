"""What each policy holds in Redis, as its ledgers last said, and how that compares with its share."""

import asyncio
from typing import NamedTuple

from semel_store.backend.backend import Backend, Script
from semel_store.backend.memory import Room
from semel_store.record_keys import SLOTS, ledger_key

LEDGER = ("share.lua", "records/ledger.lua")
READ = Script(*LEDGER, "records/read_ledger.lua", read_only=True)

# A policy starts to give up bodies at the first of these fractions of its share, and goes down to the second.
HIGH_WATER, LOW_WATER = 0.85, 0.75
SHORT_ABOVE = 0.6  # of its share; below this, a policy that once gave up bodies has room again


class Totals(NamedTuple):
    keys: int = 0
    key_bytes: int = 0  # what is left once every body has been given up
    body_bytes: int = 0
    failure_bytes: int = 0  # a part of `body_bytes`
    limit: int = 0  # its `maxStoredBytes`, or 0
    limit_at: int = 0
    bodies_from: int = 0  # successes that finished before this have given up their bodies; 0 if none has
    has_bodiless: int = 0  # whether any key that is still held has given up its body

    @property
    def bytes(self) -> int:
        return self.key_bytes + self.body_bytes


class Standing(NamedTuple):
    """A policy's totals beside its share. No I/O."""

    totals: Totals
    share: int
    share_for_bodies: int
    is_critical: bool

    @classmethod
    def of(cls, totals: Totals, room: Room) -> "Standing":
        return cls(
            totals,
            room.share(totals.bytes, totals.limit),
            room.share_for_bodies(totals.bytes, totals.limit),
            room.is_critical,
        )

    @property
    def excess_bytes(self) -> int:
        """How many bytes of bodies it should give up now."""
        totals = self.totals
        if totals.bytes <= HIGH_WATER * self.share_for_bodies:
            return 0
        return min(totals.body_bytes, totals.bytes - int(LOW_WATER * self.share_for_bodies))

    @property
    def is_short(self) -> bool:
        return self.totals.bytes > (SHORT_ABOVE if self.totals.has_bodiless else HIGH_WATER) * self.share_for_bodies

    @property
    def refuses_keys(self) -> bool:
        """`apply.lua` decides likewise."""
        return (self.totals.bytes if self.is_critical else self.totals.key_bytes) >= self.share


class Account:
    """One policy's ledgers. There is one for each of its hash slots in a cluster, and otherwise one in all."""

    def __init__(self, policy: str, clustered: bool) -> None:
        self.names = [ledger_key(policy, slot) for slot in SLOTS] if clustered else [ledger_key(policy)]
        self.totals = Totals()
        self.has_room_to_spare = False  # If so, a new key needs no script to admit it.
        self._parts = [Totals()] * len(self.names)

    def part_of(self, slot: int) -> int:
        return slot % len(self._parts)

    def elsewhere(self, part: int) -> tuple[int, int]:
        """The bytes of keys and of bodies that the other ledgers count."""
        own = self._parts[part]
        return self.totals.key_bytes - own.key_bytes, self.totals.body_bytes - own.body_bytes

    def update(self, part: int, report: list[int]) -> int:
        """Take in the report that a script ended with. Returns the bytes that the script added."""
        before, after = self._parts[part], Totals(*report[:-1])
        self._parts[part] = after
        if len(self._parts) == 1:
            self.totals = after
        else:
            sums = (total - old + new for total, old, new in zip(self.totals[:4], before, after, strict=False))
            newest = max(after, self.totals, key=lambda totals: totals.limit_at)
            parts = self._parts if after[6:] != before[6:] else [self.totals]
            bodiless = max(one.bodies_from for one in parts), max(one.has_bodiless for one in parts)
            self.totals = Totals._make((*sums, newest.limit, newest.limit_at, *bodiless))
        return report[-1]


class Ledgers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._accounts: dict[str, Account] = {}
        self.over_high_water: set[str] = set()
        self.went_over = asyncio.Event()

    def account(self, policy: str) -> Account:
        if policy not in self._accounts:
            self._accounts[policy] = Account(policy, self._backend.clustered)
        return self._accounts[policy]

    def check(self, policy: str, room: Room) -> Standing:
        """Call for an eviction if the policy needs one."""
        account = self.account(policy)
        standing = Standing.of(account.totals, room)
        account.has_room_to_spare = (
            not account.totals.has_bodiless and account.totals.bytes < HIGH_WATER * standing.share
        )
        if standing.excess_bytes and policy not in self.over_high_water:
            self.over_high_water.add(policy)
            self.went_over.set()
        return standing

    async def read(self, policy: str) -> Standing:
        """Raises BackendError."""
        account = self.account(policy)
        reports = await asyncio.gather(*(self._backend.run(READ, [name], []) for name in account.names))
        for part, report in enumerate(reports):
            account.update(part, report)
        standing = self.check(policy, self._backend.room())
        if not account.totals.bytes:
            self._accounts.pop(policy, None)
        return standing
