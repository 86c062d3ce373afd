"""Clients that we did not write, each with its own way of retrying."""

import asyncio
import json
import shutil
import subprocess
import uuid

import pytest
import urllib3

from tests.gateway.edge import Edge
from tests.gateway.parts import Link, http_response
from tests.support.processes import eventually

CHARGE = {"id": "ch_1", "object": "charge"}
PATIENCE_SECONDS = 1

FETCH = """
const request = {method: "POST", headers: {"Idempotency-Key": process.argv[2]}, body: "amount=10"};
for (let attempt = 0; attempt < 20; attempt++) {
  const response = await fetch(process.argv[1], {...request, signal: AbortSignal.timeout(1000)}).catch(() => null);
  if (response?.ok) { console.log(await response.text()); break; }
  await new Promise(resolve => setTimeout(resolve, 1000 * (response?.headers.get("Retry-After") ?? 0.1)));
}
"""


def output_of(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, timeout=60).stdout


def with_stripe(url, key=None):
    import stripe  # slow to import

    http = stripe.RequestsClient(timeout=PATIENCE_SECONDS)
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": url}, max_network_retries=5, http_client=http)
    return client.v1.charges.create(
        {"amount": 10, "currency": "eur"}, {"idempotency_key": key} if key else {}
    ).to_dict()


def with_plain_curl(url, *options, key="k"):
    retrying = ("--retry", 5, "--retry-delay", 1, "--max-time", PATIENCE_SECONDS, *options)
    return json.loads(output_of("curl", "-sf", *retrying, "-H", f"Idempotency-Key: {key}", "-d", "amount=10", url))


def with_curl(url, key="k"):
    return with_plain_curl(url, "--retry-all-errors", key=key)


def with_urllib3(url, key="k"):
    retries = urllib3.Retry(5, allowed_methods=None, status_forcelist=[409, 504])
    headers = {"Idempotency-Key": key}
    return urllib3.request("POST", url, json={}, headers=headers, retries=retries, timeout=PATIENCE_SECONDS).json()


def with_fetch(url, key=None):
    return json.loads(output_of("node", "--input-type=module", "-e", FETCH, url, key or uuid.uuid4()))


CLIENTS = pytest.mark.parametrize("charge", [with_stripe, with_curl, with_urllib3, with_fetch])


@pytest.fixture(autouse=True)
def answer_with_a_charge(app):
    app.answer = http_response(200, json.dumps(CHARGE).encode(), "content-type: application/json")


class LosesFirstReply(Link):
    async def converse(self, reader, writer):
        self.deaf = len(self.tasks) == 1
        await super().converse(reader, writer)


@CLIENTS
async def test_a_lost_response_is_replayed(gateway, app, charge, name):
    client = await gateway()
    async with LosesFirstReply(client.base_url.port) as network:
        assert await asyncio.to_thread(charge, network.url) == CHARGE
    assert len(app.requests) == 1
    assert await client.metric("semel_gateway_requests_total", policy=name, outcome="replayed") >= 1


@CLIENTS
@pytest.mark.parametrize("key", ["8e03978e-40d5-43e8-bc93-6894a57f9324", "checkout-1"])
async def test_a_retry_is_replayed_though_cdns_meshes_and_tracers_change_their_headers(gateway, app, charge, key, name):
    client = await gateway()
    with Edge(client.base_url.port, to_lose=1) as edge:
        assert await asyncio.to_thread(charge, edge.url, key) == CHARGE
    [seen] = app.requests
    assert {(b"idempotency-key", key.encode()), (b"x-envoy-attempt-count", b"1")} <= set(seen.headers)
    assert await client.metric("semel_gateway_requests_total", policy=name, outcome="replayed") >= 1


async def answer_late(app, charging, has_retried):
    app.gate.clear()
    charging = asyncio.create_task(charging)

    async def retried_or_ended():
        return charging.done() or await has_retried()

    await eventually(retried_or_ended)
    app.gate.set()
    assert await charging == CHARGE
    assert len(app.requests) == 1


@CLIENTS
async def test_a_late_response_is_waited_out(gateway, app, charge, name):
    client = await gateway()
    await answer_late(
        app,
        asyncio.to_thread(charge, str(client.base_url)),
        lambda: client.metric("semel_gateway_requests_total", policy=name, outcome="request-in-flight"),
    )


async def test_in_flight_wait_serves_a_client_that_never_retries_a_409(gateway, app):
    client = await gateway({"inFlightWait": "30s"})
    async with Link(client.base_url.port) as network:

        async def has_retried():
            return len(network.tasks) > 1

        await answer_late(app, asyncio.to_thread(with_plain_curl, network.url), has_retried)


async def test_a_post_that_offers_h2c_keeps_its_body(gateway, app):
    url = str((await gateway()).base_url)
    for _ in range(2):
        assert await asyncio.to_thread(with_plain_curl, url, "--http2") == CHARGE
    assert [request.body for request in app.requests] == [b"amount=10"]
