"""A million sleeping retries: the sink's memory, and how long re-timing them holds Redis.

python -m benchmarks.sleepers [COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import httpx
import uvloop
from msgspec.structs import replace
from redis import Redis

from semel_core.store.client import StoreClient
from semel_sink.delivery.retry import FORMAT, Progress, StoredAttempt, encode_progress
from semel_store.sink_keys import sink_key
from tests.store.queue import DAY_MS, Queue, row, undelivered
from tests.support.processes import redis_server, semel_service, wait_until
from tests.support.resources import write_sink
from tests.support.usage import resident_mib

SINK = "default/sleepers"
STEP = 1000


def spec(delay):
    return {
        "url": "http://127.0.0.1:1",
        "retry": {"initialDelay": delay, "maximumDelay": "9d", "requestTimeout": "30d"},
    }


async def put_to_sleep(store_url, count):
    """As a replica would after one failed attempt each, but without the million requests."""
    queue = Queue(StoreClient(store_url, lambda: None), SINK)
    queue.settings = replace(queue.settings, created=0, generation=0)
    for start in range(0, count, STEP):
        await queue.publish(*(row(number, bytes(256), remember=False) for number in range(start, start + STEP)))
        leased = await queue.settle_and_lease(STEP)
        now, error = leased.clock.now, "the receiver answered 500"
        progress = Progress(FORMAT, 0, attempts=1, failed_at=now, history=[StoredAttempt(now, 500, error)], error=error)
        account = encode_progress(progress)
        await queue.settle_and_lease(
            undelivered=[undelivered(one, due=now + DAY_MS, progress=account) for one in leased.leases]
        )


def main(folder, count):
    with redis_server(folder) as redis, semel_service(folder, "store", "--redis", redis.url) as store:
        raw = Redis.from_url(redis.url)
        options = ("--config", write_sink(folder, "sleepers", spec("1d"), generation=1), "--store", store.url)
        with semel_service(folder, "sink", *options) as sink:
            httpx.get(f"{sink.url}/v1/namespaces/default/sinks/sleepers").raise_for_status()
            print(f"The sink with no messages: {resident_mib(sink):.1f} MiB")
        raw.flushall()
        uvloop.run(put_to_sleep(store.url, count))
        raw.config_set("slowlog-log-slower-than", 1000)
        raw.config_set("slowlog-max-len", 100_000)
        raw.slowlog_reset()

        write_sink(folder, "sleepers", spec("2d"), generation=2)
        state, sleeping = sink_key(SINK, "state"), sink_key(SINK, "sleeping")
        with semel_service(folder, "sink", *options) as sink:
            started = time.monotonic()
            wait_until(lambda: raw.hmget(state, "retime_pass", "retime_cursor") == [b"1", b""], seconds=600)
            seconds = time.monotonic() - started
            raw.config_set("slowlog-log-slower-than", -1)
            retimed = raw.zcount(sleeping, time.time() * 1000 + 1.5 * DAY_MS, "+inf")
            assert retimed == count, f"only {retimed} were re-timed"
            slow_ms = sorted(entry["duration"] / 1000 for entry in raw.slowlog_get(100_000))
            print(f"The sink after re-timing {count:,} sleeping retries: {resident_mib(sink):.1f} MiB")
            print(f"Re-timing took {seconds:.0f} s; Redis's commands over 1 ms were {len(slow_ms):,}")
            print("The longest:", ", ".join(f"{one:.1f} ms" for one in slow_ms[:-6:-1]))
            print(f"Redis holds {raw.info('memory')['used_memory'] / count:.0f} bytes for each, 256 of them payload")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
