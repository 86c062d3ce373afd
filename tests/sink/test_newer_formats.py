"""A message that a newer Semel wrote is neither sent nor lost, and holds up only its ordering key."""

import json
from contextlib import closing

import pytest
from redis import Redis

from semel_core.api.tokens import ADMIN, mint
from semel_sink.delivery.retry import FORMAT, Progress, encode_progress
from semel_store.sink_keys import sink_key
from tests.cli.running import semel
from tests.console.visitor import Visitor
from tests.sink.service import ROOT_KEY
from tests.support.processes import wait_until

NEWER = "a newer Semel wrote"
HEADER_BYTES = 8 + 16  # with an ordering key
# The hash that is changed, and how.
CHANGES = {
    "header": ("messages", lambda value: b"\x02" + value[1:]),
    "layout": ("messages", lambda _: b"\x02?"),
    "envelope": ("messages", lambda value: value[:HEADER_BYTES] + b"\x03" + value[HEADER_BYTES:]),
    "progress": ("progress", lambda _: encode_progress(Progress(FORMAT + 1, 0))),
    "progress layout": ("progress", lambda _: b"\x82\xa6format\x02\xa5epoch\xa3new"),
}


@pytest.fixture
def make_newer(redis):
    """Gives a function that changes the value back, which is how it looks to a replica that can read it."""
    with Redis.from_url(redis.url) as raw:

        def change(sink, message_id, kind):
            part, changed = CHANGES[kind]
            key, field = sink_key(f"default/{sink.name}", part), bytes.fromhex(message_id)
            before = raw.hget(key, field)
            raw.hset(key, field, changed(before))

            def restore():
                assert raw.hget(key, field) == changed(before)
                raw.hset(key, field, before) if before else raw.hdel(key, field)

            return restore

        yield change


def line(sink, *payloads):
    return [one["messageId"] for one in sink.publish_rows({"orderingKey": "a", "payload": text} for text in payloads)]


def test_it_waits_for_a_replica_that_can_read_it_and_the_rest_goes_on(new_sink, receiver, make_newer):
    sink = new_sink({"onExhausted": "Stop", "maxAttemptCount": 1}, suspend=True)
    rows = [{"orderingKey": kind, "payload": f"{kind} {n}"} for n in (1, 2) for kind in CHANGES]
    ids = [one["messageId"] for one in sink.publish_rows([*rows, {"payload": "other"}])]
    restorers = [make_newer(sink, id, kind) for id, kind in zip(ids, CHANGES, strict=False)]
    status = sink.save(suspend=False).wait_for(backlogMessages=len(rows), inFlight=0, state="Running")
    assert NEWER in status["error"]
    assert receiver.bodies == [b"other"]
    listed = sink.call("GET", "/messages").json()["messages"]
    assert [NEWER in (one["error"] or "") for one in listed] == [True] * len(CHANGES) + [False] * len(CHANGES)

    sink.save(retry={"initialDelay": "2s"})  # re-times the sleeping ones
    for restore in restorers:
        restore()
    assert sink.drained()["backlogBytes"] == 0
    assert sorted(receiver.bodies[1:]) == sorted(row["payload"].encode() for row in rows)
    assert all(receiver.bodies.index(f"{k} 1".encode()) < receiver.bodies.index(f"{k} 2".encode()) for k in CHANGES)


@pytest.mark.parametrize("kind", ["header", "envelope"])
def test_it_takes_no_turn_of_the_rate_limit(new_sink, receiver, make_newer, kind):
    sink = new_sink(suspend=True, rateLimit={"requests": 1, "per": "1h"})
    make_newer(sink, line(sink, "newer")[0], kind)
    sink.publish(b"other")
    sink.save(suspend=False)
    assert receiver.wait_for(1)[0].body == b"other"


@pytest.mark.parametrize("kind", ["layout", "progress layout"])
def test_it_is_shown_skipped_and_kept_from_a_redrive(new_sink, receiver, service, make_newer, kind):
    sink = new_sink(suspend=True)
    env = {"SEMEL_SINK_URL": service.server.url, "SEMEL_SINK_TOKEN": mint(ROOT_KEY, ADMIN)}
    ids = line(sink, "plain", "newer")
    restore, page = make_newer(sink, ids[1], kind), f"/sinks/default/{sink.name}"
    assert NEWER in semel("sinks", "messages", sink.name, env=env).stdout
    assert sink.call("POST", "/messages/skip", json={"messageIds": ids}).json()["skipped"] == ids
    for arguments in (("dead-letters", sink.name), ("messages", sink.name, ids[1])):
        assert NEWER in semel("sinks", *arguments, env=env).stdout
    with closing(Visitor(service.server.url)) as visitor:
        for path in (page, f"{page}/messages/{ids[1]}"):
            assert NEWER in visitor.page(path).text

    result = semel("sinks", "redrive", sink.name, "--yes", "-o", "json", env=env)
    assert (result.returncode, json.loads(result.stdout), NEWER in result.stderr) == (1, {"redriven": 1}, True)
    line(sink, "later")
    assert sink.save(suspend=False).drained()["deadLetters"] == 1
    restore()
    sink.call("POST", "/dead-letters/redrive", json={})
    wait_until(lambda: receiver.bodies == [b"plain", b"later", b"newer"])


def test_a_redrive_gets_past_more_than_a_page_of_them(new_sink, make_newer):
    sink = new_sink(suspend=True)
    ids = [one["messageId"] for one in sink.publish_many(1002)]
    for some in (ids[:1000], ids[1000:]):
        sink.call("POST", "/messages/skip", json={"messageIds": some})
    for id in ids[:-1]:
        make_newer(sink, id, "header")
    assert sink.call("POST", "/dead-letters/redrive", json={}).json() == {"redriven": 1, "newerFormat": 1001}


def test_a_purge_discards_it_and_frees_its_ordering_key(new_sink, receiver, make_newer):
    sink = new_sink(suspend=True)
    for id in line(sink, "first", "second"):
        make_newer(sink, id, "header")
    admin = {"Authorization": f"Bearer {mint(ROOT_KEY, ADMIN)}"}
    assert sink.call("POST", "/purge", admin, json={"scope": "everything"}).json()["purged"] == 2
    line(sink, "later")
    assert (sink.save(suspend=False).drained()["backlogBytes"], receiver.bodies) == (0, [b"later"])
