"""Standalone Redis, Sentinel and Cluster: each finds its primaries, and takes a call to the right one."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Sequence
from typing import Any

import structlog
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError

from semel_store.backend.calls import Argument, BackendError, RedisCall, Script, fence_key
from semel_store.backend.link import Link
from semel_store.backend.polls import Polls
from semel_store.backend.primary import Primary, RetryableRefusal
from semel_store.backend.reports import Consensus, Report, SlotRange, read_cluster, read_sentinel
from semel_store.backend.target import Address, Login, Target

log = structlog.get_logger()

# A redirect is followed at once. The rest outlast the move of an ordinary slot, and leave the client time to resend.
REDIRECT_PAUSES_SECONDS = (0.0, 0.0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.4)


class Topology(ABC):
    def __init__(self, target: Target) -> None:
        self.primaries: dict[Address, Primary] = {}
        self._target = target

    @abstractmethod
    async def discover(self) -> None:
        """Bring `primaries` up to date."""

    def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument], size: int) -> Awaitable[Any]:
        return self.submit(RedisCall(("EVALSHA", script.sha, len(keys), *keys, *args), script), size)

    def submit(self, call: RedisCall, size: int) -> Awaitable[Any]:
        for primary in self.primaries.values():
            return primary.submit(call, size)
        raise BackendError("Redis cannot be reached: no sentinel has named a primary", sent=False)

    def owner(self, key: str) -> Address | None:
        return next(iter(self.primaries), None)

    async def close(self) -> None:
        for primary in self.primaries.values():
            await primary.close()


class Standalone(Topology):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.primaries = {address: Primary(address, target) for address in target.seeds}

    async def discover(self) -> None:
        pass


class DiscoveredTopology(Topology):
    """A topology whose primaries are named by sentinels or cluster nodes, each asked over a link of its own."""

    def __init__(self, target: Target, login: Login) -> None:
        super().__init__(target)
        self._login = login
        self._links = {address: Link(address, login) for address in target.seeds}
        self._reports: dict[Address, Report] = {}
        self._faults: dict[Address, str] = {}
        self._polls = Polls(self._poll_node)

    @abstractmethod
    async def _ask(self, link: Link, now: float) -> Report: ...

    @abstractmethod
    def _choose_primaries(self, consensus: Consensus) -> Collection[Address]: ...

    def _nodes_to_ask(self, consensus: Consensus) -> set[Address]:
        return {voter for report in consensus.reports for voter in report.voters}

    async def discover(self) -> None:
        await self._polls.round(self._links.values())
        consensus = Consensus(self._reports.values(), time.monotonic())
        before = self.primaries
        self.primaries = {
            one: before.get(one) or Primary(one, self._target) for one in self._choose_primaries(consensus)
        }
        for address, primary in self.primaries.items():
            primary.replicas.quorum = consensus.quorum(address)
        if before.keys() != self.primaries.keys():
            log.info("redis_primaries_changed", primaries=sorted(map(str, self.primaries)))
        for address in before.keys() - self.primaries.keys():
            await before[address].close()
        await self._keep_links({*self._target.seeds, *self._nodes_to_ask(consensus)})

    async def close(self) -> None:
        await self._polls.close()
        await self._keep_links(set())
        await super().close()

    async def _keep_links(self, nodes: set[Address]) -> None:
        for address in nodes - self._links.keys():
            self._links[address] = Link(address, self._login)
        for address in self._links.keys() - nodes:
            self._reports.pop(address, None)
            self._faults.pop(address, None)
            await self._links.pop(address).abandon()

    async def _poll_node(self, link: Link) -> None:
        try:
            report = await link.with_timeout(self._ask(link, time.monotonic()))
        except BackendError as error:
            if link.address in self._links and self._faults.get(link.address) != str(error):
                self._faults[link.address] = str(error)
                log.warning("redis_discovery_failed", error=str(error))
            return
        if self._links.get(link.address) is link:
            self._reports[link.address] = report
            self._faults.pop(link.address, None)
        else:
            await link.close()


class Sentinel(DiscoveredTopology):
    def __init__(self, target: Target) -> None:
        super().__init__(target, target.sentinel_login)

    async def _ask(self, link: Link, now: float) -> Report:
        questions = ("MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS")
        replies = await link.ask(("SENTINEL", "MYID"), *(("SENTINEL", one, self._target.master) for one in questions))
        return read_sentinel(replies, now)

    def _choose_primaries(self, consensus: Consensus) -> Collection[Address]:
        return [span.owner for span in consensus.slot_ranges[-1:]]


class Cluster(DiscoveredTopology):
    def __init__(self, target: Target) -> None:
        super().__init__(target, target.login)
        self._slot_ranges: list[SlotRange] = []
        self._owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._serving: set[Address] = set()
        self._names: dict[Address, Address] = {}

    def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument], size: int) -> Awaitable[Any]:
        return super().run(script.guarded, [*keys, fence_key(keys[0])], args, size)

    async def submit(self, call: RedisCall, size: int) -> Any:
        slot = key_slot(call.key.encode())
        redirect = None
        for pause in REDIRECT_PAUSES_SECONDS:
            if pause:
                await asyncio.sleep(pause)
            try:
                return await (redirect or self._primary_of(slot)).submit(call, size)
            except RetryableRefusal as error:
                last, refusal, redirect = error, error.refusal, None
            if isinstance(refusal, AskError):  # MovedError is a subclass of AskError.
                named = Address(*refusal.node_addr)
                # Follow only to a node that discovery knows, since nothing else says how many replicas to wait for.
                redirect = self.primaries.get(self._names.get(named, named))
            if call.asking or redirect:
                call = call._replace(asking=redirect is not None and type(refusal) is AskError)
        raise last

    def owner(self, key: str) -> Address | None:
        return self._owners[key_slot(key.encode())]

    def _primary_of(self, slot: int) -> Primary:
        if (owner := self._owners[slot]) is None:
            raise BackendError(f"Redis cannot be reached: no node is known to serve slot {slot}", sent=False)
        return self.primaries[owner]

    async def _ask(self, link: Link, now: float) -> Report:
        [table] = await link.ask(("CLUSTER", "NODES"))
        return read_cluster(table, link.address, now)

    def _choose_primaries(self, consensus: Consensus) -> Collection[Address]:
        if (slot_ranges := consensus.slot_ranges) != self._slot_ranges:
            self._slot_ranges, self._owners = slot_ranges, [None] * REDIS_CLUSTER_HASH_SLOTS
            for _, first, last, owner in slot_ranges:
                self._owners[first : last + 1] = [owner] * (last + 1 - first)
            self._serving = set(filter(None, self._owners))
        self._names = {ip: name for report in consensus.reports for ip, name in report.names.items()}
        return self._serving.union(*(report.importing for report in consensus.reports))

    def _nodes_to_ask(self, consensus: Consensus) -> set[Address]:
        if consensus.has_majority and not any(primary.fault for primary in self.primaries.values()):
            return super()._nodes_to_ask(consensus)
        return set(self._names.values())  # Ask replicas too, since a promoted one is the first to know.
