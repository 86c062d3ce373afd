"""Large backlogs stay within the chart's memory limits, and take no room that another sink needs."""

import pytest

from tests.sink.backlogs import MEGABYTE, PATIENT, Counter, check_memory, fill, own_store
from tests.support.processes import eventually, semel_service
from tests.support.resources import write_sink


def sink_service(folder, store, urls):
    for name, url in urls.items():
        config = write_sink(folder, name, {"url": url, "retry": PATIENT})
    return semel_service(folder, "sink", "--config", config, "--store", store.url)


async def test_75_sinks_with_large_messages_due_at_the_start_are_all_delivered(tmp_path):
    names = [f"sink-{n}" for n in range(75)]
    with own_store(tmp_path) as store:
        await fill(store, names, 4)
        async with Counter() as receiver:
            with sink_service(tmp_path, store, dict.fromkeys(names, receiver.url)) as sink:
                await eventually(lambda: len(receiver.keys) >= 300, seconds=60)
                assert len(set(receiver.keys)) == len(receiver.keys)
                check_memory(sink=sink, store=store)


@pytest.mark.parametrize("size", [100, MEGABYTE])
async def test_a_sink_that_hangs_with_large_payloads_leaves_another_all_its_attempts(tmp_path, size):
    with own_store(tmp_path) as store:
        await fill(store, ["slow"], 80)
        async with Counter(closed=True) as slow, Counter(closed=True) as other:
            with sink_service(tmp_path, store, {"slow": slow.url, "other": other.url}):
                await eventually(lambda: len(slow.keys) >= 64)
                await fill(store, ["other"], 30, size)
                # All 30 are under way before either receiver has answered any request.
                await eventually(lambda: len(other.keys) == 30)
                assert len(slow.keys) < 80
                slow.open()
                await eventually(lambda: len(slow.keys) == 80)
