import asyncio
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
import trustme

import semel
from semel.client.connections import MAX_CONNECTIONS
from tests.sink.service import QUICK, Service, Sink, server_tls
from tests.support.processes import eventually
from tests.support.receiver import Receiver, Reply

RECEIPT = Reply(202, body=b'{"messageId": "AB", "status": "accepted", "sequence": 1}')
LONG_AGO = datetime.now(UTC) - timedelta(days=30)


@pytest.fixture(scope="module")
def service(tmp_path_factory, store):
    with Service(tmp_path_factory.mktemp("sink"), store.url) as running:
        yield running


@pytest.fixture
def resource(service, receiver, name, monkeypatch):
    """A sink, with its Secret in the environment."""
    made = Sink(service, name).save(url=receiver.url, retry=QUICK, payloadColumn="body", maxBacklogBytes="2Mi")
    monkeypatch.setenv("SEMEL_SINK_URL", service.server.url)
    monkeypatch.setenv("SEMEL_SINK_TOKEN", made.authorization["Authorization"].split()[1] + "\n")
    return made


async def test_both_clients_and_both_calls_agree_on_an_id(resource, receiver):
    with semel.Sink() as sink:
        first = sink.publish("é", id="ü 1", content_type="text/plain")
    async with semel.AsyncSink(resource.name, payload_column="body") as sink:
        again, other = await sink.publish_many([semel.Message(b"other", id="ü 1"), b"\xff"])
        assert (await sink.publish(b"third", id="ü 1")).status == "duplicate"
    assert (first.status, again.status, other.status) == ("accepted", "duplicate", "accepted")
    got = {request.key: request for request in receiver.wait_for(2)}
    assert (got[again.message_id].body, got[other.message_id].body) == ("é".encode(), b"\xff")
    assert got[first.message_id].headers["Content-Type"] == "text/plain"


def test_a_lazy_iterable_is_published_in_order_up_to_its_fault_and_late_is_raised(resource):
    resource.save(suspend=True)
    with semel.Sink(payload_column="body") as sink:
        assert [receipt.sequence for receipt in sink.publish_many(map(str, range(2100)))] == list(range(1, 2101))
        with pytest.raises(TypeError, match="not dict"):
            sink.publish_many(iter(["kept", {}]))
        assert resource.status()["backlogMessages"] == 2101
        with pytest.raises(semel.Late):
            sink.publish("old", first_sent_at=LONG_AGO)
        with pytest.raises(semel.Late) as late:
            sink.publish_many(["new", semel.Message("old", first_sent_at=LONG_AGO)])
        assert [receipt.status for receipt in late.value.receipts] == ["accepted", "late"]
    with semel.Sink() as sink, pytest.raises(semel.Refused, match="payload_column is 'payload'"):
        sink.publish_many(["x"])


def test_every_try_is_the_same_and_retry_after_is_obeyed(receiver):
    receiver.script(Reply(None), 503, Reply(429, {"Retry-After": "1.5"}), RECEIPT)
    with semel.Sink("orders", url=receiver.url) as sink:
        assert sink.publish("x") == semel.Receipt("AB", "accepted", 1)
    [(key, sent_at)] = {(request.key, request.headers["First-Sent-At"]) for request in receiver.requests}
    assert key
    assert sent_at
    assert receiver.requests[3].at - receiver.requests[2].at >= 1.5


def test_a_batch_too_large_is_halved_and_a_deadline_hands_back_the_rest(receiver):
    receiver.script(413, Reply(202, body=b'{"results": [%s]}' % RECEIPT.body), Reply(503, {"Retry-After": "60"}))
    with semel.Sink("orders", url=receiver.url, deadline=30) as sink, pytest.raises(semel.DeadlineExceeded) as failed:
        sink.publish_many(["a", "b"])
    [rest] = failed.value.unconfirmed
    assert (len(failed.value.receipts), rest.payload) == (1, "b")
    assert [rest.id.encode() in body for body in receiver.bodies] == [True, False, True]


async def test_tasks_share_a_bounded_number_of_connections_and_a_cancelled_one_gives_its_turn_back(receiver):
    answer = threading.Event()
    receiver.script(Reply(202, body=RECEIPT.body, after=answer))
    async with semel.AsyncSink("orders", url=receiver.url) as sink:
        tasks = [asyncio.create_task(sink.publish("x")) for _ in range(MAX_CONNECTIONS + 20)]
        await eventually(lambda: len(receiver.requests) >= MAX_CONNECTIONS)
        tasks.pop(0).cancel()
        await eventually(lambda: len(receiver.requests) > MAX_CONNECTIONS)
        answer.set()
        assert {receipt.status for receipt in await asyncio.gather(*tasks)} == {"accepted"}
    assert len({request.connection for request in receiver.requests}) == MAX_CONNECTIONS + 1
    await eventually(lambda: not receiver.open_connections)


def test_proxy_variables_are_ignored_and_a_certificate_is_checked(receiver, monkeypatch):
    with Receiver(RECEIPT, tls=server_tls(trustme.CA())) as untrusted:
        monkeypatch.setenv("ALL_PROXY", receiver.url)
        with semel.Sink("a", url=untrusted.url, deadline=0.5) as sink, pytest.raises(semel.DeadlineExceeded) as failed:
            sink.publish("x")
    assert "CERTIFICATE_VERIFY_FAILED" in str(failed.value)
    assert receiver.requests == untrusted.requests == []


@pytest.mark.parametrize("fields", [{"id": ""}, {"id": " a"}, {"id": "a" * 256}, {"ordering_key": "a\r\nb: c"}])
def test_a_label_that_cannot_travel_is_refused(fields):
    with pytest.raises(ValueError, match="printable characters"):
        semel.Message("x", **fields)


def test_importing_loads_nothing_heavy():
    check = (
        "import sys, semel.errors; assert 'semel.client' not in sys.modules; semel.Sink; "
        "assert not {'semel_core', 'httpx', 'asyncio', 'pydantic', 'fastapi', 'structlog', 'redis', 'uvicorn'} "
        "& set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_an_async_sink_works_in_a_later_loop_and_in_a_forked_child(resource):
    program = """
import asyncio, os, semel
sink = semel.AsyncSink(deadline=5)
for id in "ab":
    print(asyncio.run(sink.publish(b"x", id=id)).status, flush=True)
if child := os.fork():
    os.waitpid(child, 0)
else:
    print(asyncio.run(sink.publish(b"x", id="a")).status, flush=True)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert ran.stdout.split() == ["accepted", "accepted", "duplicate"], ran.stderr
