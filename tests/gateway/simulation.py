"""Gateways and a store on simulated time, with a faulty network between them. Redis and the scripts are real."""

import asyncio
import contextlib
import selectors
from importlib.resources import files
from types import SimpleNamespace

import msgspec

from semel_core.http import NotSent, OutcomeUnknown
from semel_core.http.headers import ReceivedHeaders
from semel_core.store.records import AnyRecordOperation
from semel_core.store.wire import Failure
from semel_store.backend.memory import Room
from semel_store.records import operations as records
from semel_store.records.ledgers import Ledgers
from semel_store.recovery import operations as recovery

EPOCH_MS = 4 * 10**12  # so far ahead that Redis itself expires nothing
LONGEST_STALL_SECONDS = 8

# Stands in for clock.lua: the time is the last argument, and keys expire by it.
CLOCK = """
local call = redis.call
local now = tonumber(table.remove(ARGV))
for _, key in ipairs(KEYS) do
  local expiry = call('PEXPIRETIME', key)
  if expiry > 0 and expiry < now then call('DEL', key) end
end
"""
CLAIM = """
local stored = redis.pcall('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'PXAT', string.format('%d', now + ARGV[2]))
return type(stored) == 'table' and 0 or stored
"""

_decode = msgspec.msgpack.Decoder(list[AnyRecordOperation]).decode


class _SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing is due"
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it, so a seed always gives the same history."""

    def __init__(self):
        self._clock = _SkippingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def now():
    return asyncio.get_running_loop().time()


class SimulatedBackend:
    clustered = False

    def __init__(self, connection):
        real_clock = files("semel_store").joinpath("clock.lua").read_text()
        self._scripts = {
            script: connection.register_script(script.source.replace(real_clock, CLOCK))
            for script in (records.APPLY, recovery.GET, recovery.SETTLE)
        }
        self._connection, self._claim = connection, connection.register_script(CLOCK + CLAIM)
        self.keys = set()

    def run_plain(self, commands):
        """Redis would count the expiry from its own clock."""
        *claims, lists = commands
        replies = []
        for _, key, value, *_, milliseconds in claims:
            self.keys.add(key)
            replies.append(self._claim([key], [value, milliseconds, EPOCH_MS + int(now() * 1000)]))
        done = asyncio.get_running_loop().create_future()
        done.set_result([*replies, self._connection.mget(lists[1:])])
        return done

    def room(self):
        return Room([])

    async def run(self, script, keys, args, size=0):
        self.keys.update(keys)
        return self._scripts[script](keys, [*args, EPOCH_MS + int(now() * 1000)])


class Network:
    """Takes the place of a StoreClient's connection pool."""

    def __init__(self, backend, random):
        self._records = records.Records(backend, Ledgers(backend))
        self._random = random
        self.fault_rate = 0
        self.down_until = 0
        self.stalled = []

    async def request(self, method, target, headers, body, *, deadline):
        random = self._random
        await asyncio.sleep(random.uniform(0, 0.02))
        fault = random.random() < self.fault_rate and random.choice(
            ["refused", "dropped", "reply lost", "stalled", "stalled", "stalled in the store", "reply late"]
        )
        if fault == "refused" or now() < self.down_until:
            raise NotSent("refused")
        if fault in ("stalled", "stalled in the store"):
            self.stalled.append(asyncio.create_task(self._land(body, random.uniform(0, LONGEST_STALL_SECONDS))))
        if fault in ("stalled", "dropped"):
            raise OutcomeUnknown(fault)
        if fault == "stalled in the store":
            results = [Failure("no answer in time")] * len(_decode(body))
        else:
            results = await self._land(body, 0)
        if fault == "reply lost":
            raise OutcomeUnknown(fault)
        if fault == "reply late":
            await asyncio.sleep(random.uniform(0, deadline - now()))
        return contextlib.nullcontext(response(200, msgspec.msgpack.encode(results)))

    async def _land(self, body, delay):
        await asyncio.sleep(delay)
        operations = _decode(body)  # a probe has none
        results = await self._records.apply(operations) if operations else []
        assert not any(type(result) is Failure for result in results), results
        return results


def response(status, body):
    async def read(limit):
        return body, True

    return SimpleNamespace(
        status=status, headers=ReceivedHeaders([]), complete=True, buffered=len(body), read=read, take=lambda: body
    )
