"""The release stores messages in every state, and is killed. The new services find and deliver them all."""

import base64
import threading
from types import SimpleNamespace

import pytest

from tests.support.processes import wait_until
from tests.support.receiver import Receiver, Reply
from tests.upgrade.deployment import Sink, charged, http_sink, policy
from tests.upgrade.versions import NEW, OLD

ASLEEP = {"initialDelay": "1h", "maximumDelay": "1h", "requestTimeout": "24h", "attemptTimeout": "1h"}
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
WAITING_ROWS = [{"id": f"waiting-{n}", "payload": f"waiting-{n}"} for n in range(100)]
ORDERED_ROWS = [{"id": f"ordered-{n}", "payload": f"ordered-{n}", "orderingKey": "customer"} for n in range(20)]
DELIVERED_ROWS = [{"id": f"delivered-{n}", "payload": f"delivered-{n}"} for n in range(100)]


def sinks(receiver, gateway, *, suspend):
    return [
        http_sink("waiting", url=f"{receiver.url}/waiting", suspend=suspend),
        http_sink("failing", url=f"{receiver.url}/failing", retry=ASLEEP | {"deadLetterOnStatus": [410]}),
        http_sink("leased", url=f"{receiver.url}/leased", retry=ASLEEP),
        http_sink("delivered", url=f"{receiver.url}/delivered"),
        http_sink("protected", url=f"{gateway.url}/charges", retry={"maxAttemptCount": 1, "onExhausted": "DeadLetter"}),
    ]


def store_messages(deployment, service, receiver):
    """Returns the receipts, by the producer's id."""
    names = "waiting", "failing", "leased", "delivered"
    waiting, failing, leased, delivered = (Sink(deployment, service, name) for name in names)
    replies = {b"dead\xff": Reply(410, body=b"gone"), b"asleep\xff": 500, b"leased\xff": Reply(after=threading.Event())}
    receiver.script(lambda request: replies.get(request.body, 200))

    receipts = {}
    for sink, rows in (waiting, WAITING_ROWS + ORDERED_ROWS), (delivered, DELIVERED_ROWS):
        receipts |= zip([row["id"] for row in rows], sink.publish_rows(rows), strict=True)
    receipts["dead"] = failing.publish("dead")
    receipts["asleep"] = failing.publish("asleep", {"Ordering-Key": "customer"})
    receipts["behind"] = failing.publish("behind", {"Ordering-Key": "customer"})
    receipts["leased"] = leased.publish("leased", {"traceparent": TRACEPARENT})
    delivered.wait_for(backlogMessages=0)
    failing.wait_for(deadLetters=1, failingMessages=1, inFlight=0)
    wait_until(lambda: b"leased\xff" in receiver.bodies)
    return receipts


def store_failure_behind_gateway(deployment, service):
    """Returns the id of a dead letter, whose 500 the gateway has stored."""
    deployment.app.script(charged(500))
    sink = Sink(deployment, service, "protected")
    message_id = sink.publish("charge")["messageId"]
    sink.wait_for(deadLetters=1)
    deployment.app.script(charged())
    return message_id


def listed(sink):
    """The sink's messages and dead letters, less what changes by itself."""
    messages = sink.get("/messages")["messages"] + sink.get("/dead-letters")["deadLetters"]
    return [{field: value for field, value in message.items() if field != "ageSeconds"} for message in messages]


@pytest.fixture(scope="module")
def upgraded(deployment):
    receiver = deployment.enter_context(Receiver())
    store = deployment.store(OLD)
    gateway = deployment.gateway(OLD, store, deployment.render(OLD, policy()))
    service = deployment.sink_service(OLD, store, deployment.render(OLD, *sinks(receiver, gateway, suspend=True)))
    receipts = store_messages(deployment, service, receiver)
    failed_charge = store_failure_behind_gateway(deployment, service)
    before = listed(Sink(deployment, service, "failing"))
    for server in service, gateway, store:
        server.kill()
    sent_before = len(receiver.requests)
    receiver.script(200)

    store = deployment.store(NEW)
    gateway = deployment.gateway(NEW, store, deployment.render(NEW, policy()))
    service = deployment.sink_service(NEW, store, deployment.render(NEW, *sinks(receiver, gateway, suspend=False)))
    return SimpleNamespace(
        receipts=receipts,
        failed_charge=failed_charge,
        before=before,
        sink=lambda name: Sink(deployment, service, name),
        sent=lambda name: [request for request in receiver.requests[sent_before:] if request.path == f"/{name}"],
    )


def test_waiting_messages_are_delivered_once_and_in_order(upgraded):
    rows = WAITING_ROWS + ORDERED_ROWS
    upgraded.sink("waiting").wait_for(backlogMessages=0, backlogBytes=0, acknowledgedThrough=len(rows))
    sent = [(request.body.decode(), request.key) for request in upgraded.sent("waiting")]
    assert sorted(sent) == sorted((row["payload"], upgraded.receipts[row["id"]]["messageId"]) for row in rows)
    assert [body for body, _ in sent if body.startswith("ordered")] == [row["payload"] for row in ORDERED_ROWS]


def test_ids_are_remembered_and_sequences_go_on(upgraded):
    sink = upgraded.sink("delivered")
    receipts = [(receipt["status"], receipt["messageId"]) for receipt in sink.publish_rows(DELIVERED_ROWS)]
    assert receipts == [("duplicate", upgraded.receipts[row["id"]]["messageId"]) for row in DELIVERED_ROWS]
    assert sink.publish("new")["sequence"] == len(DELIVERED_ROWS) + 1
    sink.wait_for(backlogMessages=0)
    assert [request.body for request in upgraded.sent("delivered")] == [b"new\xff"]


def test_sleeping_and_dead_messages_keep_their_history_and_can_be_delivered(upgraded):
    sink = upgraded.sink("failing")
    asleep, behind, dead = upgraded.before
    assert (asleep["state"], behind["state"]) == ("sleeping", "behind")
    assert (base64.b64decode(dead["payloadBase64"]), dead["response"]) == (b"dead\xff", "gone")
    for before, after in zip(upgraded.before, listed(sink), strict=True):
        assert {field: after[field] for field in before} == before
    ids = "asleep", "behind", "dead"
    assert {sink.publish(id)["status"] for id in ids} == {"duplicate"}
    assert upgraded.sent("failing") == []

    sink.post("/resume")
    sink.wait_for(backlogMessages=0)
    assert sink.post("/dead-letters/redrive")["redriven"] == 1
    sink.wait_for(backlogMessages=0, backlogBytes=0, deadLetters=0)
    sent = [(request.body, request.key, request.headers["Content-Type"]) for request in upgraded.sent("failing")]
    assert sent == [(id.encode() + b"\xff", upgraded.receipts[id]["messageId"], "text/x-order") for id in ids]


def test_a_redrive_runs_a_failure_that_the_released_gateway_stored(deployment, upgraded):
    sink = upgraded.sink("protected")
    assert sink.post("/dead-letters/redrive")["redriven"] == 1
    sink.wait_for(backlogMessages=0)
    assert (sink.get()["deadLetters"], deployment.app.runs(upgraded.failed_charge)) == (0, 2)


def test_a_leased_message_is_delivered_when_its_lease_ends(upgraded):
    upgraded.sink("leased").wait_for(backlogMessages=0, backlogBytes=0)
    [request] = upgraded.sent("leased")
    assert (request.body, request.key) == (b"leased\xff", upgraded.receipts["leased"]["messageId"])
    assert request.headers["traceparent"] == TRACEPARENT
