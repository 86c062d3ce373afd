"""More producers and sinks than the store can serve promptly, so that the sinks wait for their calls."""

import asyncio
from itertools import cycle

from semel_core.api.problems import Problem
from semel_core.config.sinks import SinkFolder
from semel_core.store.client import StoreClient
from semel_sink.api.publishing import publish
from semel_sink.api.rows import read_message
from semel_sink.delivery.address_guard import AddressGuard
from semel_sink.delivery.pacing import AVERAGED_PUBLISHES, GROUP_CALLS
from semel_sink.delivery.supervisor import Supervisor
from tests.sink.backlogs import Counter, own_store
from tests.support.processes import eventually
from tests.support.resources import write_sink

SINKS, PRODUCERS = 3 * GROUP_CALLS, 64


async def test_no_sink_is_starved_by_publishes_before_or_after_the_store_is_killed(tmp_path):
    accepted, refusals = [], []

    async def produce(client, workers):
        for worker in workers:
            try:
                [receipt] = await publish(client, worker, [read_message({}, b"payload")])
                accepted.append((worker, receipt.message_id.encode()))
            except Problem as problem:
                refusals.append(problem.code)
                await asyncio.sleep(0.01)

    def served_since(start):
        arrived = set(receiver.keys)
        return len({worker for worker, key in accepted[start:] if key in arrived})

    with own_store(tmp_path) as store:
        client = StoreClient(store.url, lambda: None)
        async with Counter() as receiver, asyncio.TaskGroup() as tasks:
            for number in range(SINKS):
                limit = {"rateLimit": {"requests": 10_000, "per": "1s"}} if number % 8 == 0 else {}
                folder = write_sink(tmp_path, f"sink-{number}", {"url": receiver.url} | limit)
            supervisor = Supervisor(client, AddressGuard(allow_loopback=True, allow_private=False), tasks)
            supervisor.apply(SinkFolder(folder).current)
            workers = cycle(supervisor.workers.values())
            producers = [tasks.create_task(produce(client, workers)) for _ in range(PRODUCERS)]

            await eventually(lambda: served_since(5 * SINKS) == SINKS)
            store.kill()
            await eventually(lambda: refusals)
            await asyncio.to_thread(store.start)
            before = len(accepted)
            await eventually(lambda: served_since(before) == SINKS)
            for producer in producers:
                producer.cancel()
            await eventually(lambda: {key for _, key in accepted} <= set(receiver.keys))

            # Publishes that failed or were cancelled must not count as queued for ever.
            publishes = next(workers).publishes
            for _ in range(10 * AVERAGED_PUBLISHES):
                publishes.begin()
                publishes.end()
            assert publishes.queue_length < 1.5
            supervisor.stop()
        client.close()
    assert set(refusals) == {"store-unavailable"}
