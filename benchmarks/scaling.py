"""An operation's cost beside few and many stored records or queued messages. Each round starts from that number."""

from contextlib import contextmanager
from dataclasses import replace

from benchmarks.gateways import SemelGateway, new_keys
from benchmarks.inputs import CHARGE, PAYLOAD
from benchmarks.load import Keys, load
from benchmarks.measuring import Timing, measure, require
from benchmarks.queues import SemelSink
from tests.support.processes import wait_until

CONNECTIONS = 64
FILL_CONNECTIONS = 256
ROUND_MESSAGES = 10_000  # whatever --seconds says: a third of the smaller backlog


@contextmanager
def _filling(system):
    """Fills without fsync, which is quicker, and notes what Redis needs for each of `system.stored`."""
    # A rewrite of the log costs the same for each byte written, but would fall into a single round.
    system.data.config_set("auto-aof-rewrite-percentage", 0)
    system.data.config_set("appendfsync", "no")
    before = _data_bytes(system)
    yield
    system.await_idle()
    system.bytes_each = (_data_bytes(system) - before) / system.stored
    system.data.config_set("appendfsync", system.fsync)


def _data_bytes(system):
    memory = system.data.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]


class FullGateway(SemelGateway):
    def start(self):
        super().start()
        self.keys = Keys(self.stored)
        with _filling(self):
            # Past the last key the load comes round to the first, so none is left under way.
            load(self.main, [CHARGE], self.keys, FILL_CONNECTIONS, answers=self.stored + 4 * FILL_CONNECTIONS)
        require(self.effects()["total"] == self.stored, f"{self.effects()['total']} effects for {self.stored} keys")
        self._filled = set(self.data.keys())

    def reset(self):
        self.forget_effects()
        if added := set(self.data.keys()) - self._filled:
            self.data.delete(*added)


def more_keys(gateway, seconds):
    return replace(new_keys(gateway, seconds, connections=CONNECTIONS), redis_bytes_each=gateway.bytes_each)


def stored_replays(gateway, seconds):
    gateway.forget_effects()
    sample = measure(gateway, lambda: gateway.offer([CHARGE], gateway.keys, CONNECTIONS, seconds))
    require(not gateway.effects()["total"], "a stored key ran again")
    return sample


class FullSink(SemelSink):
    def start(self):
        super().start()
        with _filling(self):
            self.fill(self.stored)

    def finish(self):
        """Every round has counted its deliveries."""

    def deliver(self, messages):
        """Times about so many deliveries, then suspends and fills up again."""
        backlog = self.backlog()
        self.forget_effects()
        self.resume()
        self.await_effects(1)

        def watch():
            start = self.effects()
            end = self.await_effects(start["total"] + messages)
            return Timing(operations=end["total"] - start["total"], seconds=end["last"] - start["last"])

        sample = measure(self, watch)
        self.suspend()
        wait_until(lambda: not self.status()["inFlight"])
        left = self.backlog()
        Timing(operations=backlog - left, seconds=None).require_effects(self.effects()["total"])
        self.fill(self.stored - left)
        return sample


def more_messages(sink, _seconds):
    posts = sink.singles(PAYLOAD)
    sample = measure(sink, lambda: load(sink.main, posts, Keys(), CONNECTIONS, answers=ROUND_MESSAGES))
    sink.await_idle()
    added = sink.backlog() - sink.stored
    sample.timing.require_effects(added)
    sink.deliver(added)
    return replace(sample, redis_bytes_each=sink.bytes_each)


def partial_drain(sink, _seconds):
    return sink.deliver(ROUND_MESSAGES)
