"""Whatever a release has stored must open, whole, in every later one."""

import base64

import pytest

from tests.formats.stack import SAMPLES, services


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
