"""Whatever a release has stored must open, whole, in every later one."""

import base64
from contextlib import closing

import httpx
import pytest

from semel_core.store.client import StoreClient
from semel_core.store.records import Outcome
from tests.formats.stack import LARGE_BODY, LONG_BODY, SAMPLES, services
from tests.store.flood import Flood
from tests.support.processes import wait_until


@pytest.fixture(scope="module", params=sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)
def stack(request, tmp_path_factory):
    with services(tmp_path_factory.mktemp("sample"), request.param) as running:
        yield running


def test_records(stack):
    for replay in (
        stack.charge("done", '{"amount":10}'),
        stack.charge("scoped", Authorization="new", **{"X-User-Id": "7"}),
    ):
        assert (replay.status_code, replay.headers["X-Charge"], replay.content) == (201, "ch_1", b"\x00charged\xff")
    refusals = (
        stack.charge("done", "{}"),
        stack.charge("done", Authorization="bob"),
        stack.charge("too large"),
        stack.charge("unknown"),
    )
    assert [(answer.json()["code"], answer.json().get("originalStatus")) for answer in refusals] == [
        ("key-reused", None),
        ("caller-changed", 201),
        ("response-not-stored", 200),
        ("outcome-unknown", None),
    ]
    assert stack.once("job").run(pytest.fail) == {"invoice": 42}
    assert stack.app.requests == []


def test_what_format_2_added(tmp_path):
    with services(tmp_path, SAMPLES / "format-2.json") as stack:
        assert stack.charge("compressed").content == LONG_BODY
        assert stack.charge("large").content == LARGE_BODY
        assert [stack.charge("shared", **{"X-User-Id": user}).text for user in "123"] == ["1", "2", "3"]
        late = stack.charge("given up").json()
        assert (late["code"], late["originalStatus"]) == ("response-not-stored", 201)
        assert stack.charge("given up", "{}").json()["code"] == "key-reused"
        assert stack.app.requests == []

        [policy] = wait_until(lambda: httpx.get(f"{stack.store.url}/v1/usage").json()["policies"])
        assert (policy["name"], policy["keys"]) == ("default/payments", 11)
        assert 0 < policy["bodyBytes"] < policy["bytes"]
        assert policy["bodiesFrom"]

        stack.sink.save(url=stack.receiver.url)
        [ready] = wait_until(lambda: [one for one in stack.receiver.requests if one.body == b"ready\xff"])
        assert (ready.headers["Content-Encoding"], ready.headers["Content-Language"]) == ("br", "de")


async def test_a_plain_claim_that_no_store_registered_still_holds(tmp_path):
    with (
        services(tmp_path, SAMPLES / "format-2.json") as stack,
        closing(StoreClient(stack.store.url, lambda: None)) as client,
    ):
        assert await Flood(client, "default/payments").run("never registered", 1) is Outcome.UNKNOWN


def test_queue_dead_letters_and_catalog(stack):
    sink = stack.sink.save(url=stack.receiver.url, suspend=True)
    status = sink.status()
    assert (status["backlogMessages"], status["acknowledgedThrough"]) == (4, 3)
    assert status["error"].endswith("the receiver answered 500")
    [letter] = sink.dead_letters()
    assert (base64.b64decode(letter["payloadBase64"]), letter["response"]) == (b"dead\xff", "gone")
    assert [attempt["status"] for attempt in letter["attempts"]] == [410]

    waiting = ["dead", "asleep", "behind", "leased", "ready"]
    receipts = {
        name: sink.publish(headers={"Idempotency-Key": name})
        for name in ("in a sealed bucket", "in the open bucket", *waiting)
    }
    assert {receipt["status"] for receipt in receipts.values()} == {"duplicate"}

    sink.save(suspend=False).call("POST", "/dead-letters/redrive", json={})
    assert sink.drained()["backlogBytes"] == 0
    delivered = [(one.body, one.key, one.headers["Content-Type"]) for one in stack.receiver.requests]
    assert sorted(delivered) == sorted(
        (name.encode() + b"\xff", receipts[name]["messageId"], "text/x-sample") for name in waiting
    )
    assert stack.receiver.bodies.index(b"asleep\xff") < stack.receiver.bodies.index(b"behind\xff")
