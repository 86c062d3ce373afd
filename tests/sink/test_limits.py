"""Ordering keys, maxInFlight and rateLimit."""

import threading

from semel_sink.delivery.queue_settings import MIN_LEASE_BATCH
from tests.sink.service import ASLEEP
from tests.support.receiver import Reply


def test_an_ordering_key_holds_up_only_its_own_messages(new_sink, receiver):
    receiver.script(lambda request: 500 if request.body == b"a0" else 200)
    sink = new_sink(ASLEEP)
    sink.publish_rows({"orderingKey": key, "payload": f"{key}{n}"} for n in range(3) for key in "ab")
    sink.publish(b"a3", {"Ordering-Key": "a"})
    sink.wait_for(backlogMessages=4, inFlight=0)
    assert [body for body in receiver.bodies if body != b"a0"] == [b"b0", b"b1", b"b2"]
    receiver.script(200)
    sink.call("POST", "/resume")
    sink.drained()
    assert receiver.bodies[4:] == [b"a0", b"a1", b"a2", b"a3"]


def test_max_in_flight_holds_and_can_be_raised(new_sink, receiver):
    go = threading.Event()
    receiver.script(Reply(after=go))
    sink = new_sink(maxInFlight=3)
    sink.publish_many(10)
    receiver.wait_for(3)
    assert sink.status()["inFlight"] == len(receiver.requests) == 3
    sink.save(maxInFlight=5)
    receiver.wait_for(5)
    assert sink.status()["inFlight"] == len(receiver.requests) == 5
    go.set()
    sink.drained()


def test_the_rate_limit_holds_and_can_be_raised(new_sink, receiver):
    sink = new_sink(rateLimit={"requests": 100, "per": "24h"})
    sink.publish_many(15)
    sink.wait_for(backlogMessages=10, inFlight=0)
    assert len(receiver.requests) == 5, "a twentieth of a period's requests may start together"
    sink.save(rateLimit={"requests": 5, "per": "200ms"}).drained()
    assert receiver.requests[-1].at - receiver.requests[5].at > 0.2


def test_max_in_flight_is_reached_over_several_store_calls(new_sink, receiver):
    go = threading.Event()
    receiver.script(Reply(after=go))
    sink = new_sink(maxInFlight=MIN_LEASE_BATCH + 3)
    sink.publish_many(MIN_LEASE_BATCH + 10)
    receiver.wait_for(MIN_LEASE_BATCH + 3)
    assert sink.status()["inFlight"] == len(receiver.requests) == MIN_LEASE_BATCH + 3
    go.set()
    sink.drained()
