"""What reaches an app, and what is refused before it."""

import asyncio

import pytest

from semel_core.api.asgi import respond
from tests.core.http.peers import FLOOD_BYTES, MEBIBYTE, settled
from tests.core.server.clients import CHUNKED, GET, post

H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
WEBSOCKET = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"


def with_headers(request, extra):
    return request.replace(b"Host: test\r\n", b"Host: test\r\n" + extra)


@pytest.mark.parametrize(
    ("target", "path", "raw_path", "query"),
    [
        (b"/a%2Fb/../%C3%A9?x=%zz&y", "/a/b/../é", b"/a%2Fb/../%C3%A9", b"x=%zz&y"),
        (b"//a?", "//a", b"//a", b""),
        (b"http://other.test/a?b", "/a", b"/a", b"b"),
        (b"http://other.test", "/", b"/", b""),
        (b"*", "*", b"*", b""),
    ],
)
async def test_the_target_is_kept_as_it_came(service, target, path, raw_path, query):
    await service.start()
    await service.ask(b"OPTIONS %b HTTP/1.1\r\nHost: test\r\n\r\n" % target)
    [scope] = service.scopes
    assert (scope["target"], scope["path"], scope["raw_path"], scope["query_string"]) == (target, path, raw_path, query)


async def test_headers_are_passed_on_but_never_believed(service):
    await service.start()
    await service.ask(with_headers(GET, b"X-Forwarded-For: 192.0.2.1\r\nEmpty:\r\nX: caf\xe9 \r\n"))
    [scope] = service.scopes
    assert list(scope["headers"])[1:] == [(b"x-forwarded-for", b"192.0.2.1"), (b"empty", b""), (b"x", b"caf\xe9")]
    assert scope["client"][0] == "127.0.0.1"


async def test_trailers_do_not_become_headers(service):
    await service.start()
    client = await service.connect(CHUNKED + b"2\r\nhi\r\n0\r\nAuthorization: other\r\n\r\n" + GET)
    assert [(await client.answer()).body for _ in range(2)] == [b"hi", b""]
    assert [[name for name, _ in scope["headers"]] for scope in service.scopes] == [
        [b"host", b"transfer-encoding"],
        [b"host"],
    ]


@pytest.mark.parametrize("piece", [1, 7, 150, 10_000])
async def test_an_offer_to_upgrade_loses_no_body_and_no_later_request(service, piece):
    await service.start()
    requests = [
        (post(b"first", extra=H2C), b"first"),
        (with_headers(CHUNKED, H2C) + b"6\r\nsecond\r\n0\r\n\r\n", b"second"),
        (with_headers(GET, H2C), b""),
        (post(GET, extra=WEBSOCKET), GET),
        (with_headers(GET, WEBSOCKET), b""),
        (post(b"last"), b"last"),
    ]
    data = b"".join(request for request, _ in requests)
    client = await service.connect()
    for start in range(0, len(data), piece):
        client.write(data[start : start + piece])
        await asyncio.sleep(0)
    assert [(await client.answer()).body for _ in requests] == [body for _, body in requests]
    upgrades = [False, False, False, False, True, False]
    assert [scope["cycle"].wants_upgrade for scope in service.scopes] == upgrades
    assert [b"upgrade" in dict(scope["headers"]) for scope in service.scopes] == upgrades
    assert [scope["cycle"].request_length for scope in service.scopes] == [5, None, 0, len(GET), 0, 4]


REFUSED = {
    "not HTTP": (b"\x16\x03\x01\x02\x00", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "version": (GET.replace(b"1.1", b"2.0"), 505),
    "CONNECT": (b"CONNECT other.test:443 HTTP/1.1\r\nHost: test\r\n\r\n", 501),
    "bad target": (GET.replace(b" / ", b" http:// "), 400),
    "two hosts": (with_headers(GET, b"Host: other\r\n"), 400),
    "two lengths": (post(b"hi", extra=b"Content-Length: 2\r\n"), 400),
    "signed length": (post(b"hi").replace(b": 2", b": +2"), 400),
    "huge length": (post(length=10**30), 400),
    "chunked, then length": (post(b"0\r\n\r\n", extra=b"Transfer-Encoding: chunked\r\n"), 400),
    "length, then chunked": (with_headers(CHUNKED, b"Content-Length: 0\r\n") + b"0\r\n\r\n", 400),
    "both, with h2c": (post(b"0\r\n\r\n", extra=H2C + b"Transfer-Encoding: chunked\r\n"), 400),
    "chunked twice": (with_headers(CHUNKED, b"Transfer-Encoding: chunked\r\n") + b"0\r\n\r\n", 400),
    "other coding": (CHUNKED.replace(b"chunked", b"gzip, chunked") + b"0\r\n\r\n", 400),
    "chunked HTTP/1.0": (CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n", 400),
    "bad chunk": (CHUNKED + b"2\r\nhi\r\nzz\r\n", 400),
    "space before colon": (post(b"hi").replace(b"Length:", b"Length :"), 400),
    "folded line": (with_headers(GET, b"X: a\r\n b\r\n"), 400),
    "bare LF": (with_headers(GET, b"X: a\nY: b\r\n"), 400),
    "NUL": (with_headers(GET, b"X: a\0b\r\n"), 400),
    "large head": (with_headers(GET, b"X: " + b"a" * 66_000 + b"\r\n"), 431),
    "many headers": (with_headers(GET, b"X: a\r\n" * 12_000), 431),
    "long target": (GET.replace(b" / ", b" /" + b"a" * 66_000 + b" "), 431),
    "endless header": (b"GET / HTTP/1.1\r\nX: " + b"a" * 4 * MEBIBYTE, 431),
    "endless trailer": (CHUNKED + b"0\r\nX: " + b"a" * MEBIBYTE, 431),
    "endless chunk extension": (CHUNKED + b"1;" + b"a" * MEBIBYTE, 431),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_bad_request_is_refused_in_its_turn_and_nothing_after_it_runs(service, case):
    request, status = REFUSED[case]
    await service.start()
    for earlier in (0, 2):
        service.scopes.clear()
        client = await service.connect(post(b"good") * earlier + request + GET)
        assert [(await client.answer()).body for _ in range(earlier)] == [b"good"] * earlier
        answer = await client.answer()
        assert answer.problem == (status, "headers-too-large" if status == 431 else "malformed-request")
        assert answer.closes
        assert await client.rest() == b""
        assert len(service.scopes) == earlier


async def test_heads_within_the_limit_pass_however_often(service):
    await service.start()
    client = await service.connect(post(bytes(200_000), extra=b"X: " + b"a" * 65_000 + b"\r\n") * 4)
    assert [(await client.answer()).status for _ in range(4)] == [200] * 4


async def test_a_client_is_told_to_continue_when_the_app_reads(service):
    await service.start()
    client = await service.connect(post(length=2, extra=b"Expect: 100-Continue\r\n"))
    assert await client.head() == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.write(b"hi")
    answer = await client.answer()
    assert (answer.body, answer.closes) == (b"hi", False)


async def refuse(scope, receive, send):
    await respond(send, 401, [], scope["target"])


async def test_an_answer_instead_of_continue_closes_the_connection(service):
    await service.start(refuse)
    client = await service.connect(post(length=len(GET), extra=b"Expect: 100-continue\r\n"))
    assert (await client.head()).startswith(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 1\r\nconnection: close")
    client.write(GET)
    assert await client.rest() == b"/"


async def test_a_small_body_is_skipped_after_an_early_answer(service):
    await service.start(refuse)
    client = await service.connect(post(length=len(GET), target=b"/first"))
    assert (await client.answer()).body == b"/first"
    client.write(GET + post(target=b"/second"))
    assert (await client.answer()).body == b"/second"


async def test_a_client_that_reads_only_after_a_large_upload_still_gets_its_early_answer(service):
    await service.start()
    client = await service.connect(post(bytes(32 * MEBIBYTE)))
    await client.writer.drain()
    answer = await client.answer()
    assert answer.problem == (413, "request-too-large")
    assert answer.closes


@pytest.mark.parametrize("pipelined", [False, True])
async def test_a_client_cannot_send_faster_than_the_app_takes(service, pipelined):
    done = asyncio.Event()

    async def app(scope, receive, send):
        await receive()
        await done.wait()
        await respond(send, 200, [], b"")

    async def flood():
        nonlocal sent
        while sent < FLOOD_BYTES:
            client.write(block)
            sent += len(block)
            await client.writer.drain()

    await service.start(app)
    block, sent = post(bytes(10_000)) * 100, 0
    client = await service.connect(b"" if pipelined else post(length=2 * FLOOD_BYTES))
    flooding = asyncio.create_task(flood())
    assert await settled(lambda: sent) < FLOOD_BYTES / 2
    flooding.cancel()
    done.set()
