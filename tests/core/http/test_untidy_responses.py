"""Responses that break the letter of HTTP/1.1: those with one meaning are taken, and the others are not."""

import asyncio

import pytest

from semel_core.http import OutcomeUnknown
from tests.core.http.peers import MEBIBYTE, OK, answering, begin, fetch, hanging_up_after

STATUS = b"HTTP/1.1 200 OK\r\n"
NOTE = b"X-Note: a b\r\n"
SIZED = b"Content-Length: 5\r\n\r\nhello"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"
# Each is a 200 with the header `X-Note: a b` and the body `hello`.
UNTIDY = {
    "folded": STATUS + b"X-Note: a \r\n\t b\r\n" + SIZED,
    "folded length": STATUS + NOTE + SIZED.replace(b": ", b":\r\n "),
    "bare LF": (STATUS + NOTE + SIZED).replace(b"\r", b""),
    "bare LF, chunked": (STATUS + NOTE + CHUNKS).replace(b"\r", b""),
    "bare LF, only where chunked": STATUS + NOTE + CHUNKS.partition(b"5")[0] + b"5\nhello\n0\nX: 1\n\n",
    "tab after chunked": STATUS + NOTE + CHUNKS.replace(b"chunked", b"Chunked\t"),
    "one bare LF": STATUS + NOTE.replace(b"\r", b"") + SIZED,
    "bare LF last": STATUS + NOTE + b"Content-Length: 5\r\n\nhello",
    "CR twice": (STATUS + NOTE + SIZED).replace(b"\r", b"\r\r"),
    "length twice": STATUS + b"content-length: 5\r\n" + NOTE + SIZED,
    "length as a list": STATUS + NOTE + SIZED.replace(b"5", b"5, 05"),
    "length, then chunked": STATUS + NOTE + b"Content-Length: 2\r\n" + CHUNKS,
    "chunked, then length": STATUS + NOTE + CHUNKS.replace(b"chunked", b"chunked\r\nContent-Length: 99"),
    "identity": STATUS + NOTE + b"Transfer-Encoding: identity\r\n" + SIZED,
    "space before colon": STATUS + (NOTE + SIZED).replace(b":", b" :"),
    "control character": STATUS + b"X-Note: a\x01b\r\n" + SIZED,
    "lines that are no headers": STATUS + b"no colon\r\nBad Name: 1\r\n: 2\r\n" + NOTE + SIZED,
    "spaces in the status line": b"HTTP/1.1  200  OK\r\n" + NOTE + SIZED,
    "lower case, no reason": b"\r\nhttp/1.1 200\n" + NOTE + SIZED,
    "later minor version": b"HTTP/1.2 200 OK\r\n" + NOTE + SIZED,
    "after an interim": b"HTTP/1.1 100 Continue\r\n\r\n" + STATUS + NOTE + SIZED.replace(b"5", b"5,5"),
    "untidy interim": b"HTTP/1.1 103 Hints\nLink: </a>\n\n" + STATUS + NOTE + SIZED,
}
AMBIGUOUS = {
    "two lengths": STATUS + SIZED.replace(b"5", b"5, 4"),
    "two lengths, one spaced": STATUS + b"Content-Length : 4\r\n" + SIZED,
    "folded into two numbers": STATUS + SIZED.replace(b"5", b"0\r\n 5"),
    "signed length": STATUS + SIZED.replace(b"5", b"+5"),
    "empty length": STATUS + SIZED.replace(b"5", b""),
    "huge length": STATUS + SIZED.replace(b"5", b"9" * 5000),
    "length and another coding": STATUS + b"Transfer-Encoding: gzip\r\n" + SIZED,
    "mangled coding": STATUS + b"Transfer-Encoding\x0b: chunked\r\n" + SIZED,
    "indented length": STATUS + b" Content-Length: 4\r\n" + SIZED,
    "lone CR": STATUS + b"X: a\rContent-Length: 4\r\n" + SIZED,
    "chunk longer than its size": b"HTTP/1.1 200 OK\n" + CHUNKS.replace(b"5", b"4"),
    "chunk that runs into a size": b"HTTP/1.1 200 OK\n" + CHUNKS.replace(b"hello\r\n", b"hello"),
    "long status": b"HTTP/1.1 2000 OK\r\n" + SIZED,
    "no status line": b"hello",
}


def trickling(answer, piece):
    async def script(wire):
        while True:
            await wire.request()
            for start in range(0, len(answer), piece):
                if wire.writer.is_closing():
                    return
                wire.write(answer[start : start + piece])
                await asyncio.sleep(0)

    return script


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize("case", UNTIDY)
async def test_an_untidy_response_is_taken_clean_and_ends_its_connection(peers, case, piece):
    server, pool = await peers.start(trickling(UNTIDY[case], piece))
    for _ in range(2):
        with await begin(pool) as response:
            assert (response.status, await response.read(100)) == (200, (b"hello", True))
        framing = (b"transfer-encoding", b"chunked") if "chunked" in case else (b"content-length", b"5")
        assert list(response.headers) == [(b"x-note", b"a b"), framing]
    assert len(server.wires) == 2


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200\r\n" + SIZED,
        STATUS + CHUNKS.replace(b"5\r", b"5  \r"),
        STATUS + b"Transfer-Encoding: chunked\r\n" + CHUNKS,
        STATUS + SIZED.replace(b"5", b"\t5\t"),
        b"HTTP/1.0 200 OK\n\nhello",
    ],
)
async def test_other_habits_of_servers_are_understood(peers, answer):
    _, pool = await peers.start(hanging_up_after(answer))
    assert await fetch(pool) == (200, b"hello")


@pytest.mark.parametrize("piece", [1, 10_000])
@pytest.mark.parametrize("case", AMBIGUOUS)
async def test_an_ambiguous_response_is_an_unknown_outcome(peers, case, piece):
    _, pool = await peers.start(trickling(AMBIGUOUS[case], piece))
    with pytest.raises(OutcomeUnknown, match="not valid HTTP"):
        await fetch(pool)


@pytest.mark.parametrize("case", ["bare LF", "bare LF, chunked", "length, then chunked"])
async def test_an_untidy_response_that_is_cut_short_is_an_unknown_outcome(peers, case):
    for cut in range(len(UNTIDY[case])):
        _, pool = await peers.start(hanging_up_after(UNTIDY[case][:cut]))
        with pytest.raises(OutcomeUnknown):
            await fetch(pool)


async def test_what_follows_an_untidy_response_answers_nothing(peers):
    _, pool = await peers.start(answering(OK, UNTIDY["folded"] + OK.replace(b"ok", b"no")))
    assert [(await fetch(pool))[1] for _ in range(3)] == [b"ok", b"hello", b"ok"]


@pytest.mark.parametrize("rest", [b"X: " + b"a" * MEBIBYTE, b"X: a\n" * 20_000 + b"\n"], ids=["endless", "many"])
async def test_an_untidy_head_is_limited_too(peers, rest):
    _, pool = await peers.start(answering(b"HTTP/1.1 200 OK\n" + rest))
    with pytest.raises(OutcomeUnknown, match="headers are over"):
        await fetch(pool)


async def test_an_untidy_upgrade_keeps_the_bytes_after_it(peers):
    _, pool = await peers.start(answering(b"HTTP/1.1 101 X\nConnection: Upgrade\nUpgrade: websocket\n\nfirst"))
    raw = (await begin(pool)).detach()
    raw.transport.close()
    assert raw.received == b"first"
