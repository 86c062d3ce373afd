"""How long `semel usage` takes with many sinks, and `semel keys forget` with many keys.

python -m benchmarks.usage [SINKS [KEYS]]
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from redis import Redis

from semel_core.store.client import StoreClient
from tests.store.flood import Flood
from tests.store.queue import Queue
from tests.support.processes import redis_server, semel_service

POLICY = "shop/payments"


async def load(store_url, sinks, keys):
    with closing(StoreClient(store_url, lambda: None)) as client:
        for start in range(0, sinks, 100):
            names = (f"shop/sink-{n}" for n in range(start, min(start + 100, sinks)))
            await asyncio.gather(*(Queue(client, name).publish(1, 2) for name in names))
        await Flood(client, POLICY).send(keys, 100, 404, at_once=1000)


def cpu_seconds(raw):
    used = raw.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def timed(store_url, raw, *arguments):
    raw.slowlog_reset()
    started, cpu_before = time.monotonic(), cpu_seconds(raw)
    command = [sys.executable, "-m", "semel", *arguments, "--store-url", store_url]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    slowest = max((entry["duration"] for entry in raw.slowlog_get(128)), default=0) / 1000
    took, cpu = time.monotonic() - started, cpu_seconds(raw) - cpu_before
    print(f"semel {' '.join(arguments)}: {took:.1f} s; Redis: {cpu:.2f} s of CPU, slowest command {slowest:.0f} ms")
    print(f"  {printed.splitlines()[0]}", flush=True)


def main(sinks=5000, keys=500_000):
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(Path(folder), "--slowlog-log-slower-than", "1000") as redis,
        Redis.from_url(redis.url) as raw,
        semel_service(Path(folder), "store", "--redis", redis.url) as store,
    ):
        asyncio.run(load(store.url, sinks, keys))
        for _ in range(2):  # The first run also waits for the search for resources.
            timed(store.url, raw, "usage")
        timed(store.url, raw, "keys", "forget", POLICY, "--status", "4xx", "--yes")
        print(f"load average {os.getloadavg()[0]:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
