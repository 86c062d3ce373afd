"""Saving a spec while the sink works."""

import threading

from semel_core.config.format import DYNAMIC_FILE
from semel_core.config.render import sink_file
from tests.sink.service import ASLEEP, QUICK, problem
from tests.support.processes import wait_until
from tests.support.receiver import Reply
from tests.support.resources import remove_sink


def test_a_shorter_delay_wakes_deliveries_that_are_asleep(new_sink, receiver):
    receiver.script(404)
    sink = new_sink(ASLEEP, maxInFlight=32)
    sink.publish_many(300)
    receiver.wait_for(300)
    sink.wait_for(inFlight=0, backlogMessages=300)
    receiver.script(200)
    sink.save(retry=QUICK).drained()
    assert len(receiver.requests) == 600


def test_a_longer_delay_keeps_a_delivery_asleep(new_sink, receiver):
    receiver.script(500, 200)
    sink = new_sink({"initialDelay": "1s"})
    sink.publish()
    sink.error()
    sink.save(retry=QUICK | {"initialDelay": "1500ms"})
    first, second = receiver.wait_for(2)
    assert second.at - first.at > 1.45


def test_a_smaller_budget_exhausts_a_delivery_that_is_asleep(new_sink, receiver):
    receiver.script(500)
    sink = new_sink(ASLEEP)
    sink.publish()
    sink.error()
    sink.save(retry=ASLEEP | {"maxAttemptCount": 1, "onExhausted": "DeadLetter"})
    assert sink.dead_letters()[0]["error"].startswith("retry policy exhausted after 1 attempt:")
    assert len(receiver.requests) == 1


def test_an_attempt_under_way_is_retried_by_the_new_settings(new_sink, receiver):
    go = threading.Event()
    receiver.script(Reply(500, after=go), 200)
    sink = new_sink(ASLEEP)
    sink.publish()
    receiver.wait_for(1)
    sink.save(retry=QUICK)
    go.set()
    sink.drained()
    assert sink.counters() == ({500: 1, 200: 1}, 0)


def test_a_static_edit_drains_this_sink_while_others_carry_on(new_sink, receiver, new_receiver):
    go, moved = threading.Event(), new_receiver()
    receiver.script(Reply(after=go), 200)
    sink, other = new_sink(), new_sink()
    sink.publish(b"under way")
    receiver.wait_for(1)
    sink.save(url=moved.url).publish(b"next")
    other.publish(b"other")
    other.drained()
    assert (sink.status()["inFlight"], moved.bodies) == (1, [])
    go.set()
    sink.drained()
    assert (receiver.bodies, moved.bodies) == ([b"under way", b"other"], [b"next"])


def test_a_bad_config_disturbs_nothing(new_sink, receiver, service):
    go = threading.Event()
    receiver.script(Reply(after=go))
    sink = new_sink()
    sink.publish(b"under way")
    receiver.wait_for(1)
    file = service.config / sink_file(f"default/{sink.name}", DYNAMIC_FILE)
    file.write_text(file.read_text().replace('"Replay"', '"Drop"'))
    wait_until(lambda: "onExhausted" in service.admin("/configz").json()["errors"].get(f"default/{sink.name}", ""))
    sink.publish(b"next")
    receiver.wait_for(2)
    go.set()
    sink.drained()
    assert receiver.bodies == [b"under way", b"next"]
    assert sink.counters() == ({200: 2}, 0)


def test_a_deleted_sink_finishes_its_attempts_and_leaves_no_metrics(new_sink, receiver, service):
    go = threading.Event()
    receiver.script(Reply(after=go))
    sink = new_sink()
    sink.publish()
    receiver.wait_for(1)
    remove_sink(service.folder, sink.name)
    wait_until(lambda: not service.loaded(sink.name))
    go.set()
    wait_until(lambda: not receiver.open_connections)
    assert sink.name not in service.admin("/metrics").text
    sink.save().drained()
    assert len(receiver.requests) == 1


def test_a_deleted_sink_keeps_its_backlog(new_sink, receiver, service):
    sink = new_sink(suspend=True)
    key = sink.publish()["messageId"]
    sink.wait_for(state="Suspended", backlogMessages=1, inFlight=0)
    remove_sink(service.folder, sink.name)
    wait_until(lambda: not service.loaded(sink.name))
    assert problem(sink.post()) == (404, "sink-not-found")
    assert receiver.requests == []
    sink.save(suspend=False).drained()
    assert [request.key for request in receiver.requests] == [key]
