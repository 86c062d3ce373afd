"""What becomes of an answer once it is stored: failures, redirects, streams and dated headers."""

import asyncio
import time
from email.utils import parsedate_to_datetime

import pytest

from semel_core.http.headers import LAST_CHUNK, encode_chunk
from tests.gateway.parts import hang_up, http_response, refusal, replayed
from tests.support.processes import eventually


def redrive(number, **others):
    return {"headers": {"Idempotency-Redrive": str(number), **others}}


@pytest.mark.parametrize("status", [302, 404, 500, 502, 503])
async def test_each_redrive_runs_a_stored_failure_once_more(gateway, app, status):
    client, app.answer = await gateway(), http_response(status)
    answers = [await client.charge(**redrive(number)) for number in (0, 0, 5, 5, 4, 0)]
    assert list(map(replayed, answers)) == [False, True, False, True, True, True]
    app.answer = None
    assert [(await client.charge(**redrive(number))).text for number in (6, 7, 0)] == ["run 3"] * 3


async def test_a_redrive_gets_past_a_failure_of_another_url_or_token_but_no_unknown_outcome(gateway, app):
    client, app.answer = await gateway(), http_response(404)
    await client.charge(headers={"Authorization": "old"})
    assert not replayed(await client.charge(**redrive(1, Authorization="new")))
    assert replayed(await client.charge(headers={"Authorization": "old"}))
    app.answer = hang_up
    for number in (2, 3):
        assert refusal(await client.charge(path="/v2", **redrive(number, Authorization="new")))[1] == "outcome-unknown"
    assert len(app.requests) == 3
    for bad in ("x", "-1", "1.5", 2**47, "9" * 5000):
        assert refusal(await client.charge(**redrive(bad))) == (400, "header-invalid")


async def test_release_on_status_applies_to_what_is_stored(gateway, app):
    strict, lenient, app.answer = await gateway(), await gateway({"releaseOnStatus": ["5xx"]}), http_response(500)
    await strict.charge("a")
    await strict.charge("b")
    app.answer = None
    assert [(await lenient.charge("a")).text, (await strict.charge("a")).text] == ["run 3", "run 3"]
    assert (await lenient.charge("b", b"mended", headers={"Cookie": "sid=new"})).text == "run 4"


@pytest.mark.parametrize("status", [307, 308])
@pytest.mark.parametrize(
    ("location", "there"),
    [
        ("/v2/charges", {"path": "/v2/charges"}),
        ("charges/", {"path": "/charges/"}),
        ("?page=2", {"path": "/charges?page=2"}),
        ("https://shop.example/prefix/v2", {"path": "/v2"}),
        ("https://eu.shop.example/charges", {"headers": {"Host": "eu.shop.example"}}),
    ],
)
async def test_a_redirect_is_replayed_and_the_key_works_at_its_location(gateway, app, status, location, there):
    client, app.answer = await gateway(), http_response(status, b"", f"Location: {location}")
    await client.charge()
    app.answer = None
    assert refusal(await client.charge(content=b"another")) == (422, "key-reused")
    assert refusal(await client.charge(headers={"Cookie": "sid=new"})) == (422, "caller-changed")
    for number in range(3):
        again = await client.charge(**redrive(number))
        assert (again.status_code, again.headers["location"], replayed(again)) == (status, location, True)
        assert (await client.charge(**there)).text == "run 2"
    assert refusal(await client.charge(content=b"another", **there)) == (422, "key-reused")
    assert len(app.requests) == 2


@pytest.mark.parametrize("location", ["/charges", "https://Shop.example/charges", "#a"])
async def test_a_redirect_to_the_same_place_is_not_replayed_for_ever(gateway, app, location):
    client, app.answer = await gateway(), http_response(308, b"", f"Location: {location}")
    await client.charge(headers={"Host": "shop.example"})
    app.answer = None
    assert (await client.charge(headers={"Host": "shop.example"})).text == "run 2"


async def test_a_replay_has_a_fresh_date_and_no_stale_limits(gateway, app):
    limits = ["RateLimit: a", "RateLimit-Policy: b", "X-RateLimit-Remaining: 0", "x-rate-limit-reset: 1", "Age: 5"]
    app.answer = http_response(202, b"", "Date: Thu, 01 Jan 2026 00:00:00 GMT", *limits, "Retry-After: 5", "ETag: x")
    client, began = await gateway(), int(time.time())
    first, replay = await client.charge(), await client.charge()
    assert (first.headers["date"], first.headers["ratelimit"]) == ("Thu, 01 Jan 2026 00:00:00 GMT", "a")
    assert list(replay.headers) == ["content-length", "date", "retry-after", "etag", "idempotent-replayed"]
    assert began <= parsedate_to_datetime(replay.headers["date"]).timestamp() <= time.time()


async def begin_stream(client, app, header="Content-Type: text/event-stream"):
    """The client's response, once it has the head, and the app's side of the stream."""

    async def answer(seen):
        seen.writer.write(f"HTTP/1.1 200 OK\r\n{header}\r\ntransfer-encoding: chunked\r\n\r\n".encode())
        await seen.reader.read()

    app.answer = answer
    request = client.build_request("POST", "/charges", content=b"10 EUR", headers={"Idempotency-Key": "k"})
    return await client.send(request, stream=True), app.requests[-1].writer


@pytest.mark.parametrize(
    "header",
    ["Content-Type: Text/Event-Stream; charset=utf-8", "Content-Type: application/x-ndjson", "X-Accel-Buffering: no"],
)
async def test_a_stream_is_relayed_as_it_comes_and_stored_before_its_end(gateway, app, header):
    client = await gateway()
    response, writer = await begin_stream(client, app, header)
    pieces, events = response.aiter_raw(), [b"data: 1\n\n", b"x" * 300_000, b"data: 3\n\n"]
    for event in events:
        writer.write(encode_chunk(event))
        received = b""
        while received != event:
            received += await anext(pieces)
    assert refusal(await client.charge()) == (409, "request-in-flight")
    writer.write(encode_chunk(b"done") + LAST_CHUNK)
    assert b"".join([piece async for piece in pieces]) == b"done"
    replay = await client.charge()
    assert (replay.content, replayed(replay), len(app.requests)) == (b"".join(events) + b"done", True, 1)


@pytest.mark.parametrize("leaves", [True, False])
async def test_a_stream_is_stored_although_its_client_leaves_or_stops_reading(gateway, app, leaves):
    client = await gateway({"maxResponseBytes": "16Mi"})
    response, writer = await begin_stream(client, app)
    if leaves:
        await response.aclose()
    writer.write(encode_chunk(b"x" * 12_000_000) + LAST_CHUNK)
    assert (await client.charge_until(200)).content == b"x" * 12_000_000
    assert leaves or await response.aread() == b"x" * 12_000_000


async def test_a_stream_over_the_limit_arrives_whole_and_does_not_run_again(gateway, app):
    client = await gateway({"maxResponseBytes": 10})
    response, writer = await begin_stream(client, app)
    reading = asyncio.create_task(response.aread())
    writer.write(encode_chunk(b"12345") + encode_chunk(b"678901"))
    await client.charge_until(410)
    writer.write(encode_chunk(b"2") + LAST_CHUNK)
    assert await reading == b"123456789012"


async def test_a_stream_that_breaks_off_looks_broken_and_its_outcome_is_unknown(gateway, app, name):
    client = await gateway()
    response, writer = await begin_stream(client, app)
    writer.write(encode_chunk(b"data: 1\n\n"))
    writer.close()
    with pytest.raises(Exception, match="incomplete chunked read"):
        await response.aread()
    assert refusal(await client.charge()) == (502, "outcome-unknown")
    await eventually(lambda: client.metric("semel_gateway_requests_total", policy=name, outcome="outcome-unknown"))
