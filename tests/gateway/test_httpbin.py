"""`semel serve gateway` in front of an app that knows nothing of it, called with curl."""

import asyncio
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.gateway.conftest import Client
from tests.support.processes import Server, free_port, semel_service, wait_until
from tests.support.resources import write_policy


@pytest.fixture(scope="module")
def httpbin(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "flask", "--app", "httpbin:app", "run", "--port", port]
    with Server(command, port, tmp_path_factory.mktemp("httpbin")) as server:
        yield server


@pytest.fixture(scope="module")
def gateways(tmp_path_factory, store, httpbin):
    folder = tmp_path_factory.mktemp("gateways")
    config = write_policy(folder, "httpbin", {"rules": [{"methods": ["GET", "POST"]}]})
    options = ["--config", config, "--store", store.url, "--upstream", httpbin.url]
    with semel_service(folder, "gateway", *options) as one, semel_service(folder, "gateway", *options) as two:
        yield one, two


def curl(gateway, path, *options):
    output = subprocess.check_output(["curl", "-q", "-si", "--noproxy", "*", *options, gateway.url + path]).decode()
    head, _, body = output.partition("\r\n\r\n")
    head = re.sub(r"(?m)^date: [^\r]+", "date: now", head.lower())  # A replay is dated when it is sent.
    return int(head.split()[1]), head.split("\r\n"), body


def runs(httpbin, path):
    return wait_until(lambda: httpbin.log().count(f" {path} "))


def test_curl(gateways, httpbin):
    one, two = gateways
    examples = [
        (200, "/response-headers?freeform=hello", "-X", "POST", "-H", "Idempotency-Key: A"),
        (250, "/status/250", "-H", "Idempotency-Key: B"),
        (250, "/status/250", "-H", "Idempotency-Key: C", "-H", "foo: bar"),
        (200, "/uuid", "-H", "Idempotency-Key: D"),
    ]
    for status, *request in examples:
        first, retry = curl(one, *request), curl(two, *request)
        assert first[0] == status
        assert retry == (status, [*first[1], "idempotent-replayed: true"], first[2])
    assert (runs(httpbin, "/response-headers?freeform=hello"), runs(httpbin, "/status/250")) == (1, 2)

    for refused, options in [((422, "key-reused"), ["-H", "Idempotency-Key: A"]), ((400, "key-missing"), [])]:
        status, _, body = curl(one, "/status/250", "-H", "foo: bar", *options)
        assert (status, json.loads(body)["code"]) == refused


async def test_200_simultaneous_duplicates_over_two_gateways_run_the_app_once(gateways, httpbin):
    request = b"POST /delay/2 HTTP/1.1\r\nidempotency-key: burst\r\ncontent-length: 6\r\n\r\n10 EUR"

    async def send(client):
        async with client.raw(request) as (reader, _):
            head = await reader.readuntil(b"\r\n\r\n")
        return "replayed" if b"idempotent-replayed" in head else int(head.split()[1])

    async with Client(gateways[0].url) as one, Client(gateways[1].url) as two:
        answers = Counter(await asyncio.gather(*map(send, [one, two] * 100)))
        assert answers[200] == 1
        assert answers[409] > 0
        assert answers[409] + answers["replayed"] == 199
        assert await send(one) == await send(two) == "replayed"
    assert runs(httpbin, "/delay/2") == 1
