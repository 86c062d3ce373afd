"""Each service is offered five times what it can hold. `pytest -s` prints the figures.

A stalled dependency pins the capacity, so that the overload is the same on any machine.
"""

import asyncio
import contextlib
import json
import os
import resource
from collections import Counter

import httpx
import msgspec
import pytest

from semel_core.server import Capacity
from semel_core.store.records import UNIDENTIFIED, Claim, Complete, Held, Outcome, Verdict
from semel_core.store.wire import BATCH_PATH, MAX_BATCH_OPERATIONS, Failure
from semel_store.api.batch_route import MAX_OPERATIONS_IN_PROGRESS
from tests.core.server.clients import Client, post
from tests.gateway.parts import App
from tests.support import usage
from tests.support.processes import eventually, paused, redis_server, semel_service
from tests.support.resources import write_policy, write_sink

CAPACITY = Capacity().requests
OFFERED = 5 * CAPACITY
FLOOD_CONNECTIONS = 2 * CAPACITY
ORDINARY_CONNECTIONS = 1000
MEMORY_LIMIT_MIB = 256  # the gateway's in the chart, which is the smallest
OVERLOADED = (503, "overloaded")
UNAVAILABLE = (503, "store-unavailable")  # for those that were taken on, if the stall outlasts their wait

_decode = msgspec.msgpack.Decoder(list[Verdict | Held | Failure]).decode


@pytest.fixture(autouse=True)
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * FLOOD_CONNECTIONS), hard))


@pytest.fixture
def redis(tmp_path):
    with redis_server(tmp_path) as server:
        yield server


@pytest.fixture
def store(tmp_path, redis):
    with semel_service(tmp_path, "store", "--redis", redis.url) as server:
        yield server


class Offer:
    """Sends each request once, on whichever connection is free. Awaiting it gives the answers, in the same order."""

    def __init__(self, server, requests, connections):
        self.answers = [None] * len(requests)
        self.unanswered = len(requests)
        self._task = asyncio.create_task(self._send(server, enumerate(requests), connections))

    def __await__(self):
        return self._task.__await__()

    async def _send(self, server, requests, connections):
        async def converse(client):
            with contextlib.closing(client.writer):
                for number, request in requests:
                    client.write(request)
                    self.answers[number] = await client.answer()
                    self.unanswered -= 1

        clients = [Client(*await asyncio.open_connection("127.0.0.1", server.port)) for _ in range(connections)]
        await asyncio.gather(*map(converse, clients))
        return self.answers


def outcome(answer):
    if answer.status < 400:
        return answer.status
    assert answer.headers[b"retry-after"] == b"1"
    return answer.problem


def outcomes(answers):
    return Counter(map(outcome, answers))


def keyed(number, target=b"/"):
    return post(b"%-1024d" % number, extra=b"Idempotency-Key: %d\r\n" % number, target=target)


def to_repeat(answers):
    """The numbers of all requests that were taken on, and of some that were shed."""
    shed = [number for number, answer in enumerate(answers) if outcome(answer) == OVERLOADED]
    return sorted(set(range(len(answers))) - set(shed[ORDINARY_CONNECTIONS:]))


def numbers_seen(app):
    return sorted(int(request.body) for request in app.requests)


async def admin_page(server, path):
    async with httpx.AsyncClient(timeout=30) as http:
        return (await http.get(server.admin_url + path)).raise_for_status().text


async def check_recovery(name, server, answers):
    peak = usage.peak_resident_mib(server)
    print(f"\n{name}: {dict(outcomes(answers))}, peak {peak:.0f} MiB")
    assert peak < MEMORY_LIMIT_MIB
    await eventually(lambda: usage.open_sockets(server) < 50 and usage.tasks(server) < 50)


async def test_the_gateway_sheds_before_it_claims_and_stores_every_answer(tmp_path, store):
    requests = [keyed(number) for number in range(OFFERED)]
    async with App() as app:
        options = ("--config", write_policy(tmp_path, "app", {}), "--upstream", app.url, "--store", store.url)
        with semel_service(tmp_path, "gateway", *options) as gateway:
            app.gate.clear()
            flood = Offer(gateway, requests, FLOOD_CONNECTIONS)
            await eventually(lambda: flood.unanswered == len(app.requests) == CAPACITY, seconds=60)
            await admin_page(gateway, "/readyz")
            app.gate.set()
            first = await flood
            assert outcomes(first) == {201: CAPACITY, OVERLOADED: OFFERED - CAPACITY}

            numbers = to_repeat(first)
            again = await Offer(gateway, [requests[number] for number in numbers], ORDINARY_CONNECTIONS)
            assert outcomes(again) == {201: len(numbers)}
            for number, answer in zip(numbers, again, strict=True):
                assert (b"idempotent-replayed" in answer.headers) == (first[number].status == 201)
            assert numbers_seen(app) == numbers
            await check_recovery("gateway", gateway, first)


async def test_the_sink_sheds_before_it_publishes_and_delivers_every_message(tmp_path, store):
    requests = [keyed(number, b"/v1/namespaces/default/sinks/orders/messages") for number in range(OFFERED)]
    async with App() as receiver:
        sinks = write_sink(tmp_path, "orders", {"url": receiver.url})
        with semel_service(tmp_path, "sink", "--config", sinks, "--store", store.url) as sink:
            with paused(store):
                flood = Offer(sink, requests, FLOOD_CONNECTIONS)
                await eventually(lambda: flood.unanswered <= CAPACITY, seconds=60)
                await admin_page(sink, "/readyz")
            first = await flood
            assert {OVERLOADED} <= set(outcomes(first)) <= {202, OVERLOADED, UNAVAILABLE}

            numbers = to_repeat(first)
            again = await Offer(sink, [requests[number] for number in numbers], ORDINARY_CONNECTIONS)
            assert outcomes(again) == {202: len(numbers)}
            statuses = {(outcome(first[n]), json.loads(a.body)["status"]) for n, a in zip(numbers, again, strict=True)}
            assert not statuses & {(OVERLOADED, "duplicate"), (202, "accepted")}
            await eventually(lambda: len(receiver.requests) >= len(numbers), seconds=60)
            assert numbers_seen(receiver) == numbers
            await check_recovery("sink", sink, first)


def key_call(name, key, owner="the first owner of a key", **fields):
    body = json.dumps({"key": str(key), "owner": owner, **fields}).encode()
    target = b"/v1/namespaces/default/policies/app/keys/" + name
    return post(body, extra=b"Content-Type: application/json\r\n", target=target)


async def test_the_store_sheds_claim_calls_but_no_renewal(redis, store):
    assert outcomes(await Offer(store, [key_call(b"claim", "held")], 1)) == {201: 1}
    requests = [key_call(b"claim", number) for number in range(OFFERED)]
    requests[::100] = [key_call(b"renew", "held")] * (OFFERED // 100)
    with paused(redis):
        flood = Offer(store, requests, FLOOD_CONNECTIONS)
        await eventually(lambda: flood.unanswered <= CAPACITY + OFFERED // 100, seconds=60)
        await admin_page(store, "/healthz")
    first = await flood
    assert set(outcomes(first[::100])) <= {204, UNAVAILABLE}
    assert {OVERLOADED} <= set(outcomes(first)) <= {201, 204, OVERLOADED, UNAVAILABLE}

    shed = [number for number, answer in enumerate(first) if outcome(answer) == OVERLOADED][:ORDINARY_CONNECTIONS]
    rivals = [key_call(b"claim", number, "another owner of a key") for number in shed]
    assert outcomes(await Offer(store, rivals, ORDINARY_CONNECTIONS)) == {201: len(shed)}
    await check_recovery("store, key calls", store, first)


def claim(key):
    digest = key.to_bytes(16)
    return Claim("default/app", digest, digest, os.urandom(16), digest, UNIDENTIFIED, 600_000, 600_000, False, b"")


def batch(operations):
    return post(msgspec.msgpack.encode(operations), target=BATCH_PATH.encode())


async def test_the_store_sheds_batches_of_claims_but_no_completion(redis, store):
    room = MAX_OPERATIONS_IN_PROGRESS // MAX_BATCH_OPERATIONS
    starts = range(0, 5 * MAX_OPERATIONS_IN_PROGRESS, MAX_BATCH_OPERATIONS)

    def batches():
        return [batch([claim(start + offset) for offset in range(MAX_BATCH_OPERATIONS)]) for start in starts]

    async def operations_taken(count):
        return f"semel_store_operations_total {count}.0" in await admin_page(store, "/metrics")

    held, requests = claim(2**64), batches()
    await Offer(store, [batch([held])], 1)
    with paused(redis):
        flood = Offer(store, requests, len(requests))
        await eventually(lambda: flood.unanswered <= room)
        completion = Complete(held.resource, held.key, held.caller, held.owner, 201, b"done")
        mixed = Offer(store, [batch([claim(2**65), completion])], 1)
        await eventually(lambda: operations_taken(1 + MAX_OPERATIONS_IN_PROGRESS + 2))
    first = await flood
    assert outcomes(first) == {200: room, OVERLOADED: 4 * room}
    assert _decode((await mixed)[0].body) == [Failure("the store is overloaded"), Held(True)]

    for before, after in zip(first, await Offer(store, batches(), room), strict=True):
        expected = Outcome.IN_FLIGHT if before.status == 200 else Outcome.CLAIMED
        assert {verdict.outcome for verdict in _decode(after.body)} == {expected}
    await check_recovery("store, batches", store, first)
