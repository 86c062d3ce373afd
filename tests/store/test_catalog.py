import pytest
from hypothesis import given
from hypothesis import strategies as st

from semel_core.store.queues import Admission, ExpireDedupIds, bucket_span
from semel_store.catalog.layout import GROWTH, MIN_SHARDS, advance, first_layout
from semel_store.sink_keys import sink_key
from tests.store.queue import DAY_MS
from tests.support.processes import eventually

START = 1_800_000_000_000
SPAN = bucket_span(DAY_MS)


def tick(layout, now, ids=1, window=DAY_MS):
    return advance(layout, room=layout.buckets[0].capacity - ids, now=now, window=window, token=f"at {now}")


def numbers(layout):
    return [bucket.number for bucket in layout.buckets]


def test_steady_traffic_keeps_one_window_of_buckets():
    layout = first_layout(START, DAY_MS, "first")
    for hour in range(1, 101):
        layout = tick(layout, START + hour * SPAN)
    assert numbers(layout) == list(range(100, 82, -1))
    assert layout.watermark == START + 100 * SPAN - DAY_MS


def test_an_idle_catalog_keeps_its_one_empty_bucket():
    layout = first_layout(START, DAY_MS, "first")
    for hour in range(1, 50):
        layout = tick(layout, START + hour * SPAN, ids=0)
    assert (numbers(layout), layout.shape) == ([0], "first")


def test_buckets_grow_with_traffic_and_shrink_without():
    layout = first_layout(START, DAY_MS, "first")
    layout = tick(layout, START, ids=layout.buckets[0].capacity)
    assert layout.buckets[0].shards == GROWTH * MIN_SHARDS
    assert tick(layout, START + SPAN).buckets[0].shards == MIN_SHARDS


@given(st.lists(st.integers(0, SPAN), min_size=60, max_size=60), st.integers(0, 59), st.integers(-400, 400))
def test_a_step_of_the_clock_forgets_nothing_within_the_window(gaps, step_at, step_days):
    layout, true_time, sealed_at = first_layout(START, DAY_MS, "first"), START, {}
    for index, gap in enumerate(gaps):
        true_time += gap
        before, layout = layout, tick(layout, true_time + (step_days * DAY_MS if index >= step_at else 0))
        sealed_at[before.buckets[0].number] = true_time
        assert layout.buckets[0].number >= before.buckets[0].number
        assert layout.watermark >= before.watermark or not before.garbage
        assert all(true_time - sealed_at[bucket.number] >= DAY_MS for bucket in layout.garbage)


@pytest.mark.parametrize("error", [-400 * DAY_MS, -3 * SPAN, 3 * SPAN, 400 * DAY_MS])
@pytest.mark.parametrize("wrong_hours", [range(1), range(30, 50), range(30, 90, 2)], ids=["first", "long", "flapping"])
def test_a_clock_that_was_wrong_leaves_no_trace(error, wrong_hours):
    def clock(true_time):
        return true_time + (error if (true_time - START) // SPAN in wrong_hours else 0)

    layout, last_id_at = first_layout(clock(START), DAY_MS, "first"), {}
    for true_time in range(START, START + 200 * SPAN, SPAN // 4):
        last_id_at[layout.buckets[0].number] = true_time
        layout = tick(layout, clock(true_time))
        forgotten = max((last_id_at[bucket.number] for bucket in layout.garbage), default=0)
        assert forgotten <= true_time - DAY_MS
        assert forgotten < layout.watermark
        assert layout.watermark <= true_time - DAY_MS or clock(true_time) != true_time
    assert (len(layout.buckets), layout.watermark) == (18, true_time - DAY_MS)


async def test_an_id_is_forgotten_after_its_window_and_its_shard_deleted(queue, raw):
    await queue.publish("a", window_ms=1000)
    await queue.drain()

    async def collected():
        await queue.client.call(ExpireDedupIds(queue.sink, 1000))
        return not any(raw.scan_iter(sink_key(queue.sink, "ids:*"), count=10_000))

    await eventually(collected)
    assert (await queue.publish("a", window_ms=1000)).admissions == [Admission.ACCEPTED]


async def test_shards_stay_tightly_packed(queue, raw):
    await queue.publish(*range(10_000))
    shards = list(raw.scan_iter(sink_key(queue.sink, "ids:*"), count=10_000))
    assert sum(map(raw.hlen, shards)) == 10_000
    assert max(map(raw.hlen, shards)) <= 128
