"""Adds a sample of what this version stores, for a release that changes a format.

python -m tests.formats.make_sample NAME
"""

import sys
import tempfile
import threading
from pathlib import Path

from tests.formats.stack import SAMPLES, dump, services
from tests.sink.service import ASLEEP
from tests.support.processes import wait_until
from tests.support.receiver import Reply

RETENTION = slice(56, 62)  # in a record's header
CENTURY_MS = 100 * 365 * 86_400_000


def fill_records(stack):
    stack.app.script(Reply(201, {"X-Charge": "ch_1"}, b"\x00charged\xff"))
    stack.charge("done")
    stack.charge("scoped", **{"X-User-Id": "7"})
    stack.app.script(Reply(200, body=bytes(101)))
    stack.charge("too large")
    stack.app.script(Reply(None))
    stack.charge("unknown")
    stack.once("job").run(lambda: {"invoice": 42})
    for key in stack.raw.scan_iter("semel:key:*"):  # so that they have not expired when a later release reads them
        for field, value in stack.raw.hgetall(key).items():
            if field.startswith(b"c"):
                record = bytearray(value)
                record[RETENTION] = CENTURY_MS.to_bytes(6)
                stack.raw.hset(key, field, bytes(record))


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
    publish("ready")
    wait_until(lambda: b"leased\xff" in stack.receiver.bodies)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, services(Path(scratch)) as running:
        fill_records(running)
        fill_queue(running)
        dump(running.raw, SAMPLES / f"{sys.argv[1]}.json")
