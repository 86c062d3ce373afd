"""How exact and how quick `GET /v1/usage` is, and how long it holds Redis up.

python -m benchmarks.usage [KEYS]

The truth is how much Redis's `used_memory` grew as each resource was loaded. No store has entered the resources, so the
first call must also search for them.
"""

import asyncio
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
from redis import Redis

from semel_core.formatting import size
from semel_core.store.client import StoreClient
from tests.store.queue import Queue, row
from tests.support.processes import redis_server, semel_service

# Finished records as the store lays them out, written directly because that is many times quicker.
FILL = """
for n = ARGV[2], ARGV[3] - 1 do
  local digest = string.sub(redis.sha1hex(ARGV[1] .. n), 1, 32)
  local key, id = 'semel:key:{' .. ARGV[1] .. ':' .. string.sub(digest, 1, 2) .. '}:' .. digest, string.sub(digest, 17)
  redis.call('HSET', key, 'c' .. id, string.rep('x', 62 + ARGV[4]), 'r' .. id, id)
  redis.call('EXPIRE', key, 86400)
end
"""
KEYS_PER_FILL = 50_000


async def publish(url, sink, count, payload_bytes):
    client = StoreClient(url, lambda: None)
    step = min(500, 2**22 // payload_bytes)
    for start in range(0, count, step):
        await Queue(client, sink).publish(
            *(row(n, bytes(payload_bytes)) for n in range(start, min(count, start + step)))
        )
    client.close()


def load(raw, url, keys):
    """Each resource's true size."""
    truth = {}
    sinks = {"shop/backlog": (200_000, 500), "shop/huge-messages": (100, 1_000_000)}
    policies = {
        "shop/many": (keys * 9 // 10, 200),
        "shop/some": (keys // 10, 1000),
        "shop/huge-responses": (200, 1_000_000),
    }
    for name, (count, each) in (policies | sinks).items():
        before = raw.info("memory")["used_memory"]
        if name in sinks:
            asyncio.run(publish(url, name, count, each))
        for start in range(0, count if name in policies else 0, KEYS_PER_FILL):
            raw.eval(FILL, 0, name, start, min(count, start + KEYS_PER_FILL), each)
        truth[name] = raw.info("memory")["used_memory"] - before
    raw.delete("semel:directory:{all}")
    return truth


def measure(raw, url):
    """The report, its seconds, and how long each PING took meanwhile."""
    waits, done = [], threading.Event()

    def ping():
        while not done.wait(0.005):
            began = time.monotonic()
            raw.ping()
            waits.append(time.monotonic() - began)

    pinger, began = threading.Thread(target=ping), time.monotonic()
    pinger.start()
    report = httpx.get(f"{url}/v1/usage", timeout=60, trust_env=False).json()
    done.set()
    pinger.join()
    return report, time.monotonic() - began, sorted(waits)


def main(keys):
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(Path(folder), "--appendonly", "no", "--slowlog-log-slower-than", 1000) as redis,
        Redis.from_url(redis.url, socket_timeout=60) as raw,
        semel_service(Path(folder), "store", "--redis", redis.url, "--redis-disposable") as store,
    ):
        truth = load(raw, store.url, keys)
        complete_calls = 0
        while complete_calls < 2:
            raw.slowlog_reset()
            report, seconds, waits = measure(raw, store.url)
            complete_calls += report["complete"]
            [shard] = report["shards"]
            slowest = max((entry["duration"] for entry in raw.slowlog_get(128)), default=1000) / 1000
            print(
                f"{seconds:.1f} s, complete: {report['complete']}, "
                f"sampled {shard['sampledKeys']:,} of {shard['keys']:,}; "
                f"slowest command {slowest:.0f} ms; PING p99 {waits[len(waits) * 99 // 100] * 1000:.1f} ms; "
                f"other {size(shard['otherBytes'])} of {size(shard['usedBytes'])}"
            )
        found = {entry["name"]: entry for entry in shard["policies"] + shard["sinks"]}
        for name, true in truth.items():
            entry = {"bytes": 0, "marginBytes": 0} | found.get(name, {})
            error, margin = entry["bytes"] / true - 1, entry["marginBytes"] / true
            print(f"{name}: {size(true)}, error {error:+.1%}, margin {margin:.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
