"""HTTP that a strict parser refuses, and that works without a gateway."""

import asyncio

import pytest

from tests.core.http.test_untidy_responses import UNTIDY
from tests.gateway.parts import Listener, http_response, refusal, replayed

TARGET = "/menu/café?q=é".encode() + b"\xff"


class LineApp(Listener):
    """Takes any request line, as the h11 app does not. Requests have no bodies."""

    def __init__(self):
        self.lines = []

    async def converse(self, reader, writer):
        while line := await reader.readline():
            await reader.readuntil(b"\r\n\r\n")
            self.lines.append(line)
            writer.write(http_response(200, b"run %d" % len(self.lines)))


@pytest.mark.parametrize("method", [b"GET", b"POST", b"BAN", b"LIST"])
@pytest.mark.parametrize("protected", [False, True])
async def test_any_method_and_target_reach_the_app_and_can_be_protected(gateway, method, protected):
    line = b"%b %b HTTP/1.1\r\n" % (method, TARGET)
    rule = {"methods": [method.decode()], "paths": ["/menu/café" if protected else "/other"]}
    async with LineApp() as app:
        client = await gateway({"rules": [rule]}, upstream_url=app.url)
        answers = []
        for _ in range(2):
            async with client.raw(line + b"Host: a\r\nIdempotency-Key: k\r\nConnection: close\r\n\r\n") as (reader, _):
                answers.append(await asyncio.wait_for(reader.read(), 30))
    assert [answer[-5:] for answer in answers] == [b"run 1", b"run 1" if protected else b"run 2"]
    assert app.lines == [line] * (1 if protected else 2)


async def test_a_method_in_lower_case_cannot_slip_past_the_rules(gateway, app):
    async with (await gateway()).raw(b"post /charges HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\n\r\n") as (reader, _):
        assert (await reader.read()).startswith(b"HTTP/1.1 501")
    assert not app.requests


async def test_an_untidy_response_is_forwarded_and_replayed_clean(gateway, app):
    client = await gateway()
    for number, app.answer in enumerate(UNTIDY.values()):
        responses = [await client.charge(key) for key in (None, f"k{number}", f"k{number}")]
        assert [replayed(response) for response in responses] == [False, False, True]
        for response in responses:
            assert (response.status_code, response.headers["x-note"], response.text) == (200, "a b", "hello")
            assert response.headers.get_list("content-length") in ([], ["5"])
    assert len(app.requests) == 2 * len(UNTIDY)


async def test_a_response_with_two_lengths_stays_unknown(gateway, app):
    client, app.answer = await gateway(), http_response(200, b"hello", "content-length: 4")
    assert refusal(await client.charge()) == (502, "outcome-unknown")
