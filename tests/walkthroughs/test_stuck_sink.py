import base64
import json

from semel_core.api.tokens import ADMIN, mint
from tests.sink.service import ASLEEP, ROOT_KEY, Service, Sink
from tests.support.processes import wait_until
from tests.support.receiver import Receiver, Reply
from tests.support.resources import write_sink
from tests.walkthroughs.pages import Walkthrough

ORDERS = {
    42: b'{"order": 42, "currency": "XTS"}',
    43: b'{"order": 43, "currency": "EUR"}',
    44: b'{"order": 44, "currency": "EUR"}',
}


def picky(request):
    return Reply(422, body=b"unknown currency XTS") if b"XTS" in request.body else 200


def test_from_the_symptom_to_the_fix(tmp_path, store):
    token = mint(ROOT_KEY, ADMIN)
    with Service(tmp_path, store.url) as service, Receiver(picky) as receiver:
        for name in ("invoices", "orders"):
            write_sink(tmp_path, name, {"url": receiver.url, "retry": ASLEEP}, namespace="shop")
        wait_until(lambda: len(service.admin("/configz").json()["sinks"]) == 2)
        sink = Sink(service, "orders")
        sink.url, sink.authorization = sink.url.replace("/default/", "/shop/"), {"Authorization": f"Bearer {token}"}
        for number, order in ORDERS.items():
            headers = {"Idempotency-Key": f"order-{number}", "Ordering-Key": "ada", "Content-Type": "application/json"}
            sink.publish(order, headers)
        sink.error()

        env = {"SEMEL_SINK_URL": service.server.url, "SEMEL_SINK_TOKEN": token}
        page = Walkthrough("on-call/stuck-sink.md", env, tmp_path)
        page.run_through("semel sinks skip")
        sink.drained()
        assert receiver.bodies == list(ORDERS.values())

        receiver.script(200)
        page.finish()
        [letter] = json.loads((tmp_path / "dead-letters.json").read_text())["deadLetters"]
        assert base64.b64decode(letter["payloadBase64"]) == ORDERS[42]
        assert sink.drained()["backlogBytes"] == 0
        assert receiver.bodies == [*ORDERS.values(), ORDERS[42]]
        assert receiver.requests[-1].key == receiver.requests[0].key
