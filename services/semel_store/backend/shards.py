"""A primary as a whole, for the few calls that name no key."""

from typing import Any

from semel_store.backend.calls import Argument, RedisCall
from semel_store.backend.target import Address
from semel_store.backend.topologies import Topology


class Shard:
    def __init__(self, topology: Topology, address: Address) -> None:
        self.address = str(address)
        self._topology = topology
        self._address = address
        self._primary = topology.primaries[address]

    @property
    def max_bytes(self) -> int:
        """Its memory limit, from INFO or --redis-maxmemory. 0 if it has none."""
        return self._primary.memory.max_bytes

    def holds(self, key: str) -> bool:
        return self._topology.owner(key) == self._address

    async def command(self, *command: Argument) -> Any:
        return await self._primary.submit(RedisCall(command), 0)
