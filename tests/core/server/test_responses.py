"""How an app's responses are framed, and what happens when it fails."""

import asyncio

import h11
import pytest

from semel_core.api.asgi import respond
from semel_core.api.problems import Problem
from tests.core.http.peers import FLOOD_BYTES, MEBIBYTE, settled
from tests.core.server.clients import GET, post, send_part, start_response
from tests.support.processes import eventually

LENGTH = (b"Content-Length", b"4")
CHUNKS = b"transfer-encoding: chunked\r\n\r\n2\r\nab\r\n2\r\ncd\r\n0\r\n\r\n"


@pytest.mark.parametrize(
    ("method", "status", "headers", "expected"),
    [
        (b"GET", 200, [LENGTH], b"200 OK\r\nContent-Length: 4\r\n\r\nabcd"),
        (b"GET", 799, [LENGTH], b"799 \r\nContent-Length: 4\r\n\r\nabcd"),
        (b"GET", 200, [], b"200 OK\r\n" + CHUNKS),
        (b"GET", 200, [(b"Transfer-Encoding", b"chunked")], b"200 OK\r\n" + CHUNKS),
        (b"HEAD", 200, [LENGTH], b"200 OK\r\nContent-Length: 4\r\n\r\n"),
        (b"HEAD", 200, [], b"200 OK\r\n\r\n"),
        (b"GET", 204, [LENGTH], b"204 No Content\r\n\r\n"),
        (b"GET", 204, [], b"204 No Content\r\n\r\n"),
        (b"GET", 304, [LENGTH], b"304 Not Modified\r\nContent-Length: 4\r\n\r\n"),
        (b"GET", 304, [(b"transfer-encoding", b"chunked")], b"304 Not Modified\r\n\r\n"),
    ],
)
async def test_a_response_gains_its_framing_and_nothing_else(service, caplog, method, status, headers, expected):
    async def app(scope, receive, send):
        await start_response(send, status, *headers)
        for part in (b"ab", b"", b"cd"):
            await send_part(send, part, more=part != b"cd")

    caplog.set_level("INFO")
    await service.start(app)
    client = await service.connect(GET.replace(b"GET", method) * 2)
    expected = (b"HTTP/1.1 " + expected) * 2
    assert await client.reader.readexactly(len(expected)) == expected
    assert not service.logs
    assert not caplog.records


async def test_an_http_1_0_client_gets_no_chunks_and_no_interim_responses(service):
    async def app(scope, receive, send):
        await receive()
        scope["cycle"].send_interim(103, [])
        await start_response(send)
        await send_part(send, b"ab")
        await send_part(send, b"cd", more=False)

    await service.start(app)
    client = await service.connect(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\nExpect: 100-continue\r\n\r\n")
    assert await client.rest() == b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nabcd"


@pytest.mark.parametrize("by_app", [False, True])
async def test_either_side_can_ask_to_close(service, by_app):
    async def app(scope, receive, send):
        service.scopes.append(scope)
        await respond(send, 200, [(b"Connection", b"close")] if by_app else [], b"")

    await service.start(app)
    client = await service.connect(post(extra=b"" if by_app else b"Connection: close\r\n") + GET)
    assert (await client.rest()).lower().count(b"connection: close") == 1
    assert len(service.scopes) == 1


async def test_interim_responses_and_a_streams_head_leave_at_once(service):
    async def app(scope, receive, send):
        scope["cycle"].send_interim(100, [])
        scope["cycle"].send_interim(103, [(b"link", b"</a>")])
        await start_response(send)
        scope["cycle"].send_interim(103, [])
        await seen.wait()
        await send_part(send, b"", more=False)

    seen = asyncio.Event()
    await service.start(app)
    client = await service.connect(GET)
    assert await client.head() == b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
    assert (await client.head()).startswith(b"HTTP/1.1 200")
    seen.set()
    assert await client.head() == b"0\r\n\r\n"


async def test_a_raised_problem_is_sent_and_the_connection_carries_on(service):
    async def app(scope, receive, send):
        raise Problem(409, "busy", "Wait.", retry_after=3)

    await service.start(app)
    client = await service.connect(GET * 2)
    for _ in range(2):
        answer = await client.answer()
        assert (answer.problem, answer.headers[b"retry-after"]) == ((409, "busy"), b"3")


def take_logged_failure(service):
    [entry] = [entry for entry in service.logs if entry["event"] == "request_failed"]
    service.logs.remove(entry)
    return entry


@pytest.mark.parametrize("fault", ["raises", "returns", "splits a value", "splits a name"])
async def test_a_faulty_app_gives_a_logged_500(service, fault):
    async def app(scope, receive, send):
        if fault == "raises":
            raise LookupError("secret")
        if fault != "returns":
            await respond(send, 200, [(b"x", b"a\r\nsecret: b") if "value" in fault else (b"secret: a", b"b")], b"")

    await service.start(app)
    answer = await service.ask(post(target=b"/pay?secret"))
    assert answer.problem == (500, "internal-error")
    assert "secret" not in str(answer)
    assert take_logged_failure(service)["path"] == "/pay"


@pytest.mark.parametrize("body", [b"abc", b"abcde"])
async def test_a_body_of_the_wrong_length_is_broken_off(service, body):
    async def app(scope, receive, send):
        await start_response(send, 200, LENGTH)
        await send_part(send, body, more=False)

    await service.start(app)
    with pytest.raises(h11.RemoteProtocolError):
        await service.ask(GET)
    take_logged_failure(service)


@pytest.mark.parametrize(("version", "headers"), [(b"1.1", []), (b"1.1", [LENGTH]), (b"1.0", [])])
@pytest.mark.parametrize("ending", ["abort", "raise", "cancel"])
async def test_a_response_that_is_broken_off_cannot_pass_for_a_whole_one(service, version, headers, ending):
    async def app(scope, receive, send):
        await start_response(send, 200, *headers)
        await send_part(send, b"ab")
        if ending != "abort":
            raise LookupError if ending == "raise" else asyncio.CancelledError
        scope["cycle"].abort()

    await service.start(app)
    with pytest.raises((h11.RemoteProtocolError, ConnectionResetError)):
        await service.ask(GET.replace(b"1.1", version))
    if ending == "raise":
        take_logged_failure(service)


@pytest.mark.parametrize("earlier", [0, 1])
async def test_an_app_hears_that_its_client_left_and_runs_on(service, earlier):
    events = []

    async def app(scope, receive, send):
        if scope["method"] == "POST":
            await receive()
            scope["cycle"].on_disconnect = lambda: events.append("callback")
            events.append("waiting")
            events.append((await receive())["type"])
        await respond(send, 200, [], b"")
        if scope["cycle"].disconnected:
            events.append("finished")

    await service.start(app)
    client = await service.connect(GET * earlier + post(b"hi"))
    await eventually(lambda: events)
    client.writer.close()
    await eventually(lambda: "finished" in events)
    assert events == ["waiting", "callback", "http.disconnect", "finished"]


async def test_an_app_cannot_send_faster_than_the_client_reads(service):
    sent = 0

    async def app(scope, receive, send):
        nonlocal sent
        await start_response(send, 200, (b"content-length", b"%d" % FLOOD_BYTES))
        while sent < FLOOD_BYTES:
            sent += MEBIBYTE
            await send_part(send, bytes(MEBIBYTE), more=sent < FLOOD_BYTES)

    await service.start(app)
    client = await service.connect(GET)
    assert await settled(lambda: sent) < FLOOD_BYTES / 2
    await client.head()
    for _ in range(FLOOD_BYTES // MEBIBYTE):
        await client.reader.readexactly(MEBIBYTE)
