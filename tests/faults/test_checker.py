"""Each of the checker's rules, on the smallest history that breaks it and the nearest one that does not."""

import pytest

from tests.faults.harness.checker import DRAINED, check
from tests.faults.harness.history import Delivery, History, Message, Receipt, Reply, Request, Run

PAY, REFUND, OTHERS_PAY = Request("k", "a", "pay"), Request("k", "a", "refund"), Request("k", "b", "pay")
OTHERS_REFUND = Request("k", "b", "refund")
PAID, PAID_REPLY = Run(0, PAY, "run 0"), Reply(1, PAY, 201, "run 0")
FIRST, SECOND, CHANGED = Message("s", "1"), Message("s", "2"), Message("s", "1", revision=1)
ACCEPTED, DELIVERED = Receipt(0, FIRST, "accepted", "K1"), Delivery(1, FIRST, "K1", 2)


def in_order(*deliveries):
    return History(streams=[[FIRST, SECOND]], deliveries=list(deliveries))


CASES = [
    (None, History(runs=[PAID, Run(1, OTHERS_REFUND, "run 1")], replies=[PAID_REPLY, PAID_REPLY])),
    ("ran-twice", History(runs=[PAID, Run(1, PAY, "run 1")])),
    ("ran-twice", History(runs=[PAID, Run(1, OTHERS_PAY, "run 1")])),
    ("ran-twice", History(runs=[PAID, Run(1, REFUND, "run 1")])),
    ("wrong-response", History(runs=[PAID], replies=[Reply(1, OTHERS_PAY, 201, "run 0")])),
    ("wrong-response", History(runs=[PAID], last_replies=[Reply(1, REFUND, 201, "run 0")])),
    ("wrong-response", History(replies=[PAID_REPLY])),
    (None, History(runs=[PAID], replies=[PAID_REPLY, Reply(1, REFUND, 422, "key-reused")])),
    (None, History(runs=[PAID], replies=[PAID_REPLY, Reply(1, OTHERS_PAY, 422, "caller-changed")])),
    (None, History(replies=[Reply(1, PAY, 503, "store-unavailable"), Reply(2, PAY, 502, "outcome-unknown")])),
    ("wrong-answer", History(runs=[PAID], replies=[PAID_REPLY, Reply(1, OTHERS_REFUND, 422, "key-reused")])),
    ("wrong-answer", History(replies=[Reply(1, PAY, 422, "caller-changed")])),
    ("wrong-answer", History(replies=[Reply(1, PAY, 500, "internal-error")])),
    ("wrong-answer", History(receipts=[Receipt(0, FIRST, "422 late", "")])),
    (None, History(receipts=[ACCEPTED, Receipt(3, CHANGED, "duplicate", "K1")], deliveries=[DELIVERED, DELIVERED])),
    ("lost", History(receipts=[ACCEPTED], deliveries=[Delivery(1, FIRST, "K1")])),
    ("lost", History(receipts=[Receipt(0, FIRST, "duplicate", "K1")])),
    ("accepted-twice", History(receipts=[ACCEPTED, ACCEPTED], deliveries=[DELIVERED])),
    ("accepted-twice", History(receipts=[Receipt(3, CHANGED, "accepted", "K1")], deliveries=[DELIVERED])),
    ("wrong-key", History(receipts=[ACCEPTED], deliveries=[Delivery(1, FIRST, "K2", 2)])),
    ("wrong-key", History(deliveries=[DELIVERED, Delivery(1, SECOND, "K1", 2)])),
    ("wrong-payload", History(deliveries=[Delivery(1, CHANGED, "K1", 2)])),
    (None, in_order(DELIVERED, Delivery(3, SECOND, "K2", 4), Delivery(5, FIRST, "K1", 6))),
    ("out-of-order", in_order(DELIVERED, Delivery(1.5, SECOND, "K2", 4))),
    ("out-of-order", in_order(Delivery(1, FIRST, "K1"), Delivery(3, SECOND, "K2", 4), Delivery(5, FIRST, "K1", 6))),
    (None, History(sinks={"s": DRAINED}, runs=[PAID], fresh_replies=[PAID_REPLY])),
    ("unsettled", History(sinks={"s": DRAINED | {"inFlight": 1}})),
    ("unsettled", History(sinks={"s": {}})),
    ("unsettled", History(unfinished=1)),
    ("unsettled", History(fresh_replies=[Reply(1, PAY, 502, "outcome-unknown")])),
]


@pytest.mark.parametrize(("rule", "history"), CASES)
def test_a_history_breaks_exactly_its_rule(rule, history):
    assert [violation.rule for violation in check(history)] == ([rule] if rule else [])
