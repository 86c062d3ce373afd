"""Clients, stores and gateways that leave at the worst moment."""

import asyncio
import random
import signal
import time

import pytest
from redis import Redis

from semel_core.api.tokens import mint, policy_subject
from semel_core.runtime.batching import Batcher
from semel_core.store import client as store_client
from semel_gateway import claims, memory
from tests.gateway.conftest import Client
from tests.gateway.parts import http_response, refusal, replayed
from tests.support.processes import eventually, free_port, listening, redis_server, semel_service
from tests.support.resources import write_policy


@pytest.fixture(autouse=True)
def no_resends(monkeypatch):
    monkeypatch.setattr(store_client, "RESEND_PAUSES_SECONDS", ())


@pytest.fixture
def process(tmp_path, name, app, link):
    def create(spec):
        config = write_policy(tmp_path, name, spec)
        return semel_service(tmp_path, "gateway", "--config", config, "--store", link.url, "--upstream", app.url)

    return create


async def start_charge(client, app):
    """A request that the app has received, and does not answer until its gate opens."""
    app.gate.clear()
    task = asyncio.create_task(client.charge())
    await eventually(lambda: app.requests)
    return task


async def test_the_answer_is_stored_after_the_client_has_left(gateway, app):
    client = await gateway()
    (await start_charge(client, app)).cancel()
    assert refusal(await client.charge()) == (409, "request-in-flight")
    app.gate.set()
    assert (await client.charge_until(201)).text == "run 1"


async def test_half_a_request_claims_nothing(gateway):
    client = await gateway()
    head = b"POST /charges HTTP/1.1\r\nidempotency-key: k\r\nexpect: 100-continue\r\ncontent-length: 6\r\n\r\n"
    async with client.raw(head) as (reader, writer):
        assert b" 100 " in await reader.readline()
        writer.write(b"10")
    assert (await client.charge()).text == "run 1"


async def test_without_the_store_only_unprotected_requests_run(gateway, app, link):
    client, link.cut = await gateway(), True
    refused = await client.charge()
    assert (refusal(refused), refused.headers["retry-after"]) == ((503, "store-unavailable"), "1")
    assert (await client.charge(None)).text == "run 1"
    assert (await client.get(f"{client.admin_url}/readyz")).status_code == 200


async def test_a_claim_whose_reply_was_lost_is_released(gateway, app, link, store):
    client, direct, link.deaf = await gateway(), await gateway(store_url=store.url), True
    assert refusal(await client.charge()) == (503, "store-unavailable")
    link.cut = True
    assert refusal(await direct.charge()) == (409, "request-in-flight")
    link.cut = link.deaf = False
    assert (await direct.charge_until(201)).text == "run 1"


async def test_forward_runs_requests_without_the_store(gateway, link, name):
    client, link.cut = await gateway({"onStoreUnavailable": "Forward"}), True
    assert [(await client.charge()).text for _ in range(2)] == ["run 1", "run 2"]
    assert await client.metric("semel_gateway_requests_total", policy=name, outcome="unrecorded") == 2


async def test_forward_still_records_the_answer_if_its_claim_had_landed(gateway, link):
    client, link.deaf = await gateway({"onStoreUnavailable": "Forward"}), True
    assert (await client.charge()).text == "run 1"
    link.deaf = False
    assert (await client.charge_until(201)).text == "run 1"


def after_each_claim(monkeypatch, interfere):
    take = claims.Claims.take

    def take_and_interfere(self, claim, then):
        take(self, claim, lambda verdict: (interfere(claim), then(verdict)))

    monkeypatch.setattr(claims.Claims, "take", take_and_interfere)


async def test_forward_does_not_run_a_known_duplicate(gateway, app, link, monkeypatch):
    client = await gateway({"onStoreUnavailable": "Forward", "inFlightWait": "30s"})
    first = await start_charge(client, app)
    after_each_claim(monkeypatch, lambda _: setattr(link, "cut", True))
    assert refusal(await client.charge()) == (503, "store-unavailable")
    app.gate.set()
    assert ((await first).text, len(app.requests)) == ("run 1", 1)


async def test_a_full_store_refuses_claims_and_still_replays(gateway, tmp_path):
    with (
        redis_server(tmp_path) as redis,
        semel_service(tmp_path, "store", "--redis", redis.url) as store,
        Redis.from_url(redis.url) as database,
    ):
        client = await gateway(store_url=store.url)
        await client.charge("old")
        # A policy keeps its responses up to a hundredth of `maxmemory`, so that must be of a real size.
        database.setrange("other data", 2**24, "x")
        database.config_set("maxmemory", 2**24)
        await eventually(lambda: is_refused(client))
        assert replayed(await client.charge("old"))
        assert (await (await gateway({"onStoreUnavailable": "Forward"}, store_url=store.url)).charge()).is_success


async def is_refused(client):
    return (await client.charge(str(time.monotonic()))).status_code == 503


@pytest.mark.parametrize(("size", "status"), [(100, 201), (250_000, 410)])
async def test_an_answer_waits_for_the_store_within_a_budget(gateway, app, link, monkeypatch, size, status):
    monkeypatch.setattr(memory, "BUDGET_BYTES", 2**21)
    monkeypatch.setattr(memory, "RESERVED_BYTES", 2**20)
    body = random.Random(1).randbytes(size)
    client, app.answer = await gateway(), http_response(201, body)
    first = await start_charge(client, app)
    link.cut = True
    app.gate.set()
    assert (await first).content == body
    link.cut = False
    await client.charge_until(status)
    assert len(app.requests) == 1


async def test_what_waits_for_the_store_is_bounded(gateway, link, name, monkeypatch):
    monkeypatch.setattr(claims, "ENDING_OVERHEAD_BYTES", memory.BUDGET_BYTES // 7)  # three fit in half of it
    client, link.cut = await gateway(), True
    await asyncio.gather(*map(client.charge, "abcdef"))
    assert await client.metric("semel_gateway_unstored_bytes", policy=name) == 3 * claims.ENDING_OVERHEAD_BYTES


async def test_a_claim_that_was_never_sent_needs_no_release(gateway, name):
    client = await gateway(store_url=f"http://127.0.0.1:{free_port()}")
    assert [(await client.charge(key)).status_code for key in "ab"] == [503, 503]
    assert await client.metric("semel_gateway_unstored_bytes", policy=name) == 0


async def test_a_claim_is_renewed_while_its_answer_waits_to_be_stored(gateway, app, monkeypatch):
    add, tries = Batcher.add, []

    def fail_completions(self, operation, size, recipient):
        if type(operation).__name__ != "Complete":
            return add(self, operation, size, recipient)
        tries.append(time.monotonic())
        return getattr(recipient, "set_exception", recipient)(store_client.StoreUnavailable("lost"))

    client = await gateway({"upstreamTimeout": "500ms", "onUnknownOutcome": "Reexecute"})
    with monkeypatch.context() as patch:
        patch.setattr(Batcher, "add", fail_completions)
        assert (await client.charge()).text == "run 1"
        await eventually(lambda: tries[-1] - tries[0] > 0.5 + claims.MARGIN_SECONDS)
        assert refusal(await client.charge()) == (409, "request-in-flight")
    assert (await client.charge_until(201)).text == "run 1"


async def test_a_gateway_that_paused_after_its_claim_does_not_forward(gateway, app, monkeypatch):
    monkeypatch.setattr(claims, "MARGIN_SECONDS", 0.1)
    client = await gateway({"upstreamTimeout": "300ms"})
    with monkeypatch.context() as patch:
        # The whole process stands still.
        after_each_claim(patch, lambda claim: time.sleep(max(0, claim.lapses_at - time.monotonic())))
        assert refusal(await client.charge()) == (502, "upstream-unavailable")
    assert (await client.charge()).text == "run 1"


async def test_a_killed_gateways_request_is_in_flight_and_then_unknown(gateway, process, app):
    other = await gateway()
    with process({"upstreamTimeout": "1s"}) as doomed:
        async with Client(doomed.url) as client:
            first = await start_charge(client, app)
            doomed.kill()
            await asyncio.gather(first, return_exceptions=True)
    assert refusal(await other.charge()) == (409, "request-in-flight")
    assert refusal(await other.charge_until(502)) == (502, "outcome-unknown")
    assert len(app.requests) == 1


async def test_a_late_answer_still_completes_its_claim(gateway, app, link, store):
    client, direct = await gateway({"upstreamTimeout": "1s"}), await gateway(store_url=store.url)
    first = await start_charge(client, app)
    link.cut = True
    app.gate.set()
    await first
    await direct.charge_until(502)
    link.cut = False
    assert (await direct.charge_until(201)).text == "run 1"


async def test_sigterm_finishes_and_stores_even_if_the_store_is_briefly_away(gateway, process, app, link):
    with process({}) as stopping:
        async with Client(stopping.url) as client:
            first = await start_charge(client, app)
            stopping.process.send_signal(signal.SIGTERM)
            await eventually(lambda: not listening(stopping.port))
            link.cut = True
            app.gate.set()
            assert (await first).text == "run 1"
        link.cut = False
        await eventually(lambda: stopping.process.poll() is not None)
        assert stopping.process.returncode == 0
    retry = await (await gateway()).charge()
    assert (retry.text, replayed(retry)) == ("run 1", True)


async def test_the_store_token_is_read_again_from_its_file(gateway, tmp_path, redis, name):
    root_key, key_file, token_file = "k" * 32, tmp_path / "root", tmp_path / "token"
    key_file.write_text(root_key)
    token_file.write_text(mint(root_key, policy_subject("default/other")))
    with semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", key_file) as store:
        client = await gateway(store_url=store.url, store_token_file=token_file)
        assert refusal(await client.charge()) == (503, "store-unavailable")
        token = mint(root_key, policy_subject(f"default/{name}"))
        token_file.write_text(f"\ufeff{token}\r\n")
        await client.charge_until(201)
        assert replayed(await (await gateway(store_url=store.url, store_token=token)).charge())
