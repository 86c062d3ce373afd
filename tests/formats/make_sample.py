"""Adds a sample of what this version stores, for a release that changes a format.

python -m tests.formats.make_sample NAME
"""

import os
import struct
import sys
import tempfile
import threading
from pathlib import Path

from msgspec.structs import replace

from semel_store.records.plain_claims import claim_command
from tests.formats.stack import LARGE_BODY, LONG_BODY, SAMPLES, dump, services
from tests.sink.service import ASLEEP
from tests.store.flood import Flood
from tests.support.processes import wait_until
from tests.support.receiver import Reply

RETENTION = slice(18, 24)  # in a record's header
LEDGER_TOTALS, LEDGER_ENDS = struct.Struct(">10d"), (4, 5, 9)  # first_end, last_end and bodiless_until
CENTURY_MS = 100 * 365 * 86_400_000


def fill_records(stack):
    stack.edit_policy(maxResponseBytes="1Mi", maxStoredBytes="4Ki")
    stack.app.script(Reply(201, body=os.urandom(3500)))
    stack.charge("given up")
    wait_until(lambda: stack.raw.keys("semel:bodiless:*"))

    stack.edit_policy(maxResponseBytes="1Mi")
    stack.app.script(Reply(201, {"Content-Type": "application/json"}, LONG_BODY))
    stack.charge("compressed")
    [compressed] = stack.raw.keys("semel:key:*")
    assert stack.raw.strlen(compressed) < len(LONG_BODY) / 10
    stack.app.script(Reply(201, body=LARGE_BODY))
    stack.charge("large")

    stack.edit_policy()
    for user in "123":
        stack.app.script(Reply(201, body=user.encode()))
        stack.charge("shared", **{"X-User-Id": user})
    stack.app.script(Reply(201, {"X-Charge": "ch_1"}, b"\x00charged\xff"))
    stack.charge("done")
    stack.charge("scoped", **{"X-User-Id": "7"})
    stack.app.script(Reply(200, body=bytes(101)))
    stack.charge("too large")
    stack.app.script(Reply(None))
    stack.charge("unknown")
    stack.once("job").run(lambda: {"invoice": 42})


def kept_longer(record):
    retention = int.from_bytes(record[RETENTION]) + CENTURY_MS
    return record[: RETENTION.start] + retention.to_bytes(6) + record[RETENTION.stop :]


def later(moment):
    return b"%d" % (int(moment) + CENTURY_MS)


def postpone_expiry(raw):
    """Adds a century wherever an expiry is stored, so that a later release finds the records alive."""
    for key in raw.keys("semel:*"):
        match key.split(b":")[1], raw.type(key):
            case b"key", b"string":
                raw.set(key, kept_longer(raw.get(key)))
            case b"records", _:
                headers = {field: value for field, value in raw.hgetall(key).items() if field.startswith(b"h")}
                raw.hset(key, mapping={field: kept_longer(header) for field, header in headers.items()})
            case b"bodiless", _:
                raw.hset(key, mapping={field: kept_longer(header) for field, header in raw.hgetall(key).items()})
                slot, _, end = key.rpartition(b":")
                raw.rename(key, slot + b":" + later(end))
            case b"unfinished", _ if ends := raw.get(key).split():
                raw.set(key, b" ".join(map(later, ends)))
            case b"unfinished", _:
                raw.delete(key)  # An empty fence lasts only an hour.
            case b"claims", _:
                raw.zadd(key, {claim: end + CENTURY_MS for claim, end in raw.zrange(key, 0, -1, withscores=True)})
            case b"usage", _:
                buckets = raw.hgetall(key)
                totals = list(LEDGER_TOTALS.unpack(buckets.pop(b"totals")))
                for at in LEDGER_ENDS:
                    totals[at] += CENTURY_MS
                raw.hdel(key, *buckets)
                raw.hset(
                    key, "totals", LEDGER_TOTALS.pack(*totals), {later(end): sums for end, sums in buckets.items()}
                )


def leave_plain_claim(raw):
    """This is what a store leaves if it dies just after a claim."""
    claim = Flood(None, "default/payments", retention_ms=CENTURY_MS).claim("never registered")
    raw.execute_command(*claim_command(replace(claim, run_ms=1)))


def fill_queue(stack):
    def publish(name, **headers):
        sink.publish(name.encode() + b"\xff", {"Idempotency-Key": name, "Content-Type": "text/x-sample", **headers})

    replies = {b"dead": Reply(410, body=b"gone"), b"asleep": 500, b"leased": Reply(after=threading.Event())}
    stack.receiver.script(lambda request: replies.get(request.body[:-1], 200))
    retry = ASLEEP | {"attemptTimeout": "1h", "deadLetterOnStatus": [410]}
    sink = stack.sink.save(url=stack.receiver.url, retry=retry, deduplication={"window": "30s"}, maxInFlight=1)
    publish("in a sealed bucket")
    wait_until(lambda: b'"number":1' in stack.raw.hget("semel:sink:{default/orders}:catalog", "layout"))
    publish("in the open bucket")
    publish("dead")
    publish("asleep", **{"Ordering-Key": "customer"})
    publish("behind", **{"Ordering-Key": "customer"})
    publish("leased")
    publish("ready", **{"Content-Encoding": "br", "Content-Language": "de"})
    wait_until(lambda: b"leased\xff" in stack.receiver.bodies)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, services(Path(scratch)) as running:
        fill_records(running)
        fill_queue(running)
        postpone_expiry(running.raw)
        leave_plain_claim(running.raw)
        dump(running.raw, SAMPLES / f"{sys.argv[1]}.json")
