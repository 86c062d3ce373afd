"""Decides whether a history kept the guarantees. No I/O."""

from collections import defaultdict
from itertools import pairwise
from math import inf
from typing import NamedTuple

RAN = 201
# Answers that ask the client to try again. 429 is also how the app declines to act.
PASSING = {(409, "request-in-flight"), (502, "upstream-unavailable")}
PASSING_STATUSES = {429, 503}
UNKNOWN = {(502, "outcome-unknown"), (504, "outcome-unknown")}
DRAINED = {"state": "Running", "backlogMessages": 0, "backlogBytes": 0, "inFlight": 0, "deadLetters": 0}


class Violation(NamedTuple):
    rule: str
    evidence: object


def check(history):
    rules = (ran_once, answered_rightly, nothing_lost, queued_once, order_held, settled)
    return [violation for rule in rules for violation in rule(history)]


def is_passing(status, text):
    return status in PASSING_STATUSES or (status, text) in PASSING


def is_drained(status):
    return DRAINED.items() <= status.items()


def ran_once(history):
    """A key runs once for each caller, and once for each request whoever sends it."""
    for runs in _grouped(history.runs, lambda run: run.request.key).values():
        if len({run.request.caller for run in runs}) < len(runs) or len({run.request.body for run in runs}) < len(runs):
            yield Violation("ran-twice", runs)


def answered_rightly(history):
    """A response is that of the caller's own run, and a refusal has a rival that explains it."""
    replies = history.replies + history.last_replies + history.fresh_replies
    runs = {run.response: run for run in history.runs}
    ran = {run.request for run in history.runs}
    sent = _grouped({reply.request for reply in replies}, lambda request: request.key)
    pressed_from = min((fault.at for fault in history.faults if fault.kind == "memory pressure"), default=inf)
    for reply in replies:
        own, answer = reply.request, (reply.status, reply.text)
        if reply.status == RAN:
            if reply.text not in runs or runs[reply.text].request != own:
                yield Violation("wrong-response", reply)
        elif answer == (422, "key-reused"):
            if not any(rival.caller == own.caller and rival.body != own.body for rival in sent[own.key]):
                yield Violation("wrong-answer", reply)
        elif answer == (422, "caller-changed"):
            if not any(
                rival in ran and rival.caller != own.caller and rival.body == own.body for rival in sent[own.key]
            ):
                yield Violation("wrong-answer", reply)
        elif answer == (410, "response-not-stored"):
            if own not in ran or reply.at < pressed_from:
                yield Violation("wrong-answer", reply)
        elif answer not in UNKNOWN and not is_passing(*answer):
            yield Violation("wrong-answer", reply)


def nothing_lost(history):
    acknowledged = {_identity(one) for one in history.deliveries if one.acknowledged_at is not None}
    for receipt in history.receipts:
        if receipt.status not in ("accepted", "duplicate"):
            yield Violation("wrong-answer", receipt)
        elif _identity(receipt) not in acknowledged:
            yield Violation("lost", receipt)


def queued_once(history):
    """An id is accepted once, and only its first payload goes out, under a key that is its alone."""
    for receipts in _grouped(history.receipts, _identity).values():
        accepted = [receipt for receipt in receipts if receipt.status == "accepted"]
        if len(accepted) > 1 or any(receipt.message.revision for receipt in accepted):
            yield Violation("accepted-twice", receipts)
    first_keys, owners = {}, {}
    for event in [receipt for receipt in history.receipts if receipt.key] + history.deliveries:
        identity = _identity(event)
        if (
            first_keys.setdefault(identity, event.key) != event.key
            or owners.setdefault(event.key, identity) != identity
        ):
            yield Violation("wrong-key", event)
    for delivery in history.deliveries:
        if delivery.message.revision:
            yield Violation("wrong-payload", delivery)


def order_held(history):
    """No copy of a message arrives until the receiver has acknowledged the one before it.

    A repeat of the earlier one may still come afterwards: a paused sender or a slow network can hold it for any time.
    """
    arrived, acknowledged = {}, {}
    for delivery in history.deliveries:
        arrived.setdefault(delivery.message, delivery.at)
        if delivery.acknowledged_at is not None:
            acknowledged[delivery.message] = min(delivery.acknowledged_at, acknowledged.get(delivery.message, inf))
    for stream in history.streams:
        for earlier, later in pairwise(stream):
            if arrived.get(later, inf) < acknowledged.get(earlier, inf):
                yield Violation("out-of-order", (earlier, later))


def settled(history):
    if history.unfinished:
        yield Violation("unsettled", f"{history.unfinished} clients never got a final answer")
    for reply in history.fresh_replies:
        if reply.status != RAN:
            yield Violation("unsettled", reply)
    for name, status in history.sinks.items():
        if not is_drained(status):
            yield Violation("unsettled", {name: status})


def _identity(event):
    return event.message.sink, event.message.id


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
