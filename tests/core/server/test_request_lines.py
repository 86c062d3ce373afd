"""Methods that the parser does not know, and targets beyond ASCII."""

import asyncio
import random

import pytest

from tests.core.server.clients import CHUNKED, GET, post
from tests.core.server.test_requests import H2C, WEBSOCKET

CAFE = "/menu/café".encode()


def request(method, target, body=b"", extra=b""):
    return method + post(body, target=target, extra=extra).removeprefix(b"POST")


def chunked(method, body):
    return method + CHUNKED.removeprefix(b"POST") + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)


@pytest.mark.parametrize(
    ("target", "path", "raw_path", "query"),
    [
        (CAFE, "/menu/café", CAFE, b""),
        (b"/a?q=\xe9\x85\xa0?\xff#\xe9", "/a", b"/a", b"q=\xe9\x85\xa0?\xff"),
        (b"/\xff%41#?", "/\ufffdA", b"/\xff%41", b""),
        (b"http://other.test" + CAFE + b"?x", "/menu/café", CAFE, b"x"),
        (b"http://other.test?\xe9", "/", b"/", b"\xe9"),
    ],
)
async def test_a_target_beyond_ascii_is_kept_as_it_came(service, target, path, raw_path, query):
    await service.start()
    await service.ask(request(b"GET", target))
    [scope] = service.scopes
    assert (scope["method"], scope["target"]) == ("GET", target)
    assert (scope["path"], scope["raw_path"], scope["query_string"]) == (path, raw_path, query)


HIDDEN = b"\r\n\r\nBAN /hidden HTTP/1.1\r\nHost: test\r\n\r\n\r"  # as a body, it must never pass for a request
MIXED = [
    (request(b"BAN", b"/"), "BAN", b"/", b""),
    (post(HIDDEN), "POST", b"/", HIDDEN),
    (request(b"LIST", CAFE, HIDDEN), "LIST", CAFE, HIDDEN),
    (chunked(b"POSTX", HIDDEN), "POSTX", b"/", HIDDEN),
    (b"\r\n" + request(b"PLAY", b"/"), "PLAY", b"/", b""),
    (GET, "GET", b"/", b""),
    (request(b"VERSION-CONTROL", CAFE, b"x", H2C), "VERSION-CONTROL", CAFE, b"x"),
    (request(b"GET", CAFE, extra=WEBSOCKET), "GET", CAFE, b""),
    (request(b"POST", CAFE, b"last"), "POST", CAFE, b"last"),
]


@pytest.mark.parametrize("longest_piece", [1, 2, 5, 40, 300, 100_000])
async def test_each_request_arrives_once_however_the_bytes_are_cut(service, longest_piece):
    await service.start()
    chance = random.Random(longest_piece)
    requests = MIXED + chance.choices(MIXED, k=40)
    data = b"".join(raw for raw, *_ in requests)
    client = await service.connect()
    while data:
        size = chance.randint(1, longest_piece)
        client.write(data[:size])
        data = data[size:]
        await asyncio.sleep(0)
    assert [(await client.answer()).body for _ in requests] == [body for *_, body in requests]
    assert [(scope["method"], scope["target"]) for scope in service.scopes] == [row[1:3] for row in requests]


@pytest.mark.parametrize(
    ("raw", "status", "cause"),
    [
        (request(b"post", b"/"), 501, b"The method post is not served"),
        (request(b"CONNECT", CAFE), 501, b"CONNECT"),
        (request(b"B(N", b"/"), 400, b"method"),
        (request(b"B" * 65, b"/"), 400, b"method"),
        (request(b"BAN", b"/\xe9\x00"), 400, b"url"),
        (request(b"BAN", b"/\xe9\ta"), 400, b"url"),
        (request(b"BAN", b"/\xe9 a"), 400, b"not valid"),
        (request(b"BAN", b"/", extra=b"Content-Length: 0\r\n"), 400, b"Content-Length"),
        (request(b"BAN", b"/", extra=b"X: a\nY: b\r\n"), 400, b"not valid"),
        (request(b"BAN", b"/" + b"\xe9" * 66_000), 431, b"65536"),
        (b"BAN /" + b"a" * 1_000_000, 431, b"65536"),
    ],
    ids=range(11),
)
async def test_an_unusual_line_excuses_nothing_else(service, raw, status, cause):
    await service.start()
    client = await service.connect(raw + GET)
    answer = await client.answer()
    assert (answer.status, answer.closes, service.scopes) == (status, True, [])
    assert cause.lower() in answer.body.lower()
