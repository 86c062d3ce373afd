"""What the pool makes of a server's bytes."""

import asyncio

import pytest

from semel_core.http import OutcomeUnknown
from tests.core.http.peers import FLOOD_BYTES, MEBIBYTE, OK, after, answering, begin, fetch, hanging_up_after, settled
from tests.support.processes import eventually

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
STRAY = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
HINTS = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
WHOLE = {
    "length": (OK, 200, b"ok"),
    "empty": (b"HTTP/1.1 201 \r\nContent-Length: 0\r\n\r\n", 201, b""),
    "chunked": (CHUNKED + b"1;x=y\r\na\r\n2\r\nbc\r\n0\r\nX-Trailer: 1\r\n\r\n", 200, b"abc"),
    "interim": (HINTS + OK, 200, b"ok"),
    "204": (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
    "204 with length": (b"HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n", 204, b""),
    "304 with length": (b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", 304, b""),
    "304 chunked": (b"HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n", 304, b""),
    "offers an upgrade": (OK.replace(b"OK\r\n", b"OK\r\nUpgrade: h2\r\nConnection: Upgrade\r\n"), 200, b"ok"),
    "unknown status": (OK.replace(b"200 OK", b"799"), 799, b"ok"),
}


@pytest.mark.parametrize("piece", [1, 1000])
@pytest.mark.parametrize("case", WHOLE)
async def test_a_whole_response_leaves_its_connection_reusable(peers, case, piece):
    answer, status, body = WHOLE[case]

    async def script(wire):
        while True:
            await wire.request()
            for start in range(0, len(answer), piece):
                wire.write(answer[start : start + piece])
                await asyncio.sleep(0)

    server, pool = await peers.start(script)
    assert [await fetch(pool), await fetch(pool)] == [(status, body)] * 2
    assert len(server.wires) == 1


async def test_headers_keep_their_order_and_values_and_gain_no_others(peers):
    head = b"HTTP/1.1 200 OK\r\nB: caf\xe9 \r\nEmpty:\r\nA: 1\r\nb: 2\r\nTransfer-Encoding: chunked\r\n\r\n"
    _, pool = await peers.start(answering(HINTS + head + b"0\r\nX-Trailer: 1\r\n\r\n"))
    interim = []
    with await begin(pool, on_interim=lambda *response: interim.append(response)) as response:
        await response.read(0)
    expected = [(b"b", b"caf\xe9"), (b"empty", b""), (b"a", b"1"), (b"b", b"2"), (b"transfer-encoding", b"chunked")]
    assert list(response.headers) == expected
    assert interim == [(100, []), (103, [(b"Link", b"</a>")])]


async def test_a_body_that_came_with_its_head_is_read_without_suspending(peers):
    _, pool = await peers.start(answering())
    with await begin(pool) as response, pytest.raises(StopIteration) as returned:
        response.read(100).send(None)
    assert returned.value.value == (b"ok", True)


@pytest.mark.parametrize(
    ("method", "answer", "body"),
    [
        (b"HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", b""),
        (b"HEAD", CHUNKED, b""),
        (b"HEAD", b"HTTP/1.1 200 OK\r\n\r\n", b""),
        (b"HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(STRAY) + STRAY, b""),
        (b"GET", b"HTTP/1.1 204 No Content\r\nContent-Length: 4\r\n\r\n", b""),
        (b"GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 4\r\n\r\nnull", b""),
        (b"GET", OK + STRAY, b"ok"),
        (b"GET", OK + b"H", b"ok"),
        (b"GET", OK + b"junk", b"ok"),
        (b"GET", OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"), b"ok"),
        (b"GET", OK.replace(b"1.1", b"1.0"), b"ok"),
    ],
)
async def test_a_connection_that_may_have_bytes_left_over_is_closed(peers, method, answer, body):
    server, pool = await peers.start(answering(answer))
    assert (await fetch(pool, method))[1] == body
    assert await fetch(pool) == (200, b"ok")
    assert len(server.wires) == 2


async def test_bytes_on_an_idle_connection_close_it(peers):
    server, pool = await peers.start(answering())
    await fetch(pool)
    server.wires[0].write(STRAY)
    await eventually(lambda: not server.open)
    assert await fetch(pool) == (200, b"ok")


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
async def test_a_body_without_framing_ends_when_the_server_closes(peers, version):
    _, pool = await peers.start(hanging_up_after(b"HTTP/%b 200 OK\r\n\r\n" % version + bytes(MEBIBYTE)))
    assert await fetch(pool) == (200, bytes(MEBIBYTE))


async def test_a_reset_does_not_end_a_body_without_framing(peers):
    server, pool = await peers.start(answering(b"HTTP/1.1 200 OK\r\n\r\nhalf"))
    with await begin(pool) as response:
        server.wires[0].reset()
        with pytest.raises(OutcomeUnknown, match="reset"):
            await response.read(100)


@pytest.mark.parametrize("case", ["length", "chunked", "interim"])
async def test_a_response_cut_at_any_byte_is_an_unknown_outcome(peers, case):
    answer = WHOLE[case][0]
    cuts = iter(range(len(answer)))

    async def script(wire):
        await wire.request()
        wire.write(answer[: next(cuts)])

    _, pool = await peers.start(script)
    for _ in answer:
        with pytest.raises(OutcomeUnknown):
            await fetch(pool)


async def test_iterating_gives_what_came_and_then_reports_truncation(peers):
    _, pool = await peers.start(hanging_up_after(CHUNKED + b"4\r\nhalf\r\n"))
    with await begin(pool) as response:
        chunks = aiter(response)
        assert await anext(chunks) == b"half"
        with pytest.raises(OutcomeUnknown):
            await anext(chunks)


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 099 Low\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX: a\0b\r\n\r\n",
        CHUNKED + b"zz\r\n",
    ],
)
async def test_a_malformed_response_is_an_unknown_outcome(peers, answer):
    _, pool = await peers.start(answering(answer))
    with pytest.raises(OutcomeUnknown, match="not valid HTTP"):
        await fetch(pool)


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX: " + b"a" * 66_000 + b"\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"a" * MEBIBYTE,
        b"HTTP/1.1 200 OK\r\n" + b"X: a\r\n" * 20_000,
        b"HTTP/1.1 200 " + b"a" * MEBIBYTE,
        CHUNKED + b"0\r\nX: " + b"a" * MEBIBYTE,
        HINTS * 10_000,
    ],
    ids=["whole", "endless value", "many", "reason", "trailer", "interim"],
)
async def test_headers_are_limited(peers, answer):
    _, pool = await peers.start(answering(answer))
    with pytest.raises(OutcomeUnknown, match="headers are over 65536 bytes"):
        await fetch(pool)


async def test_headers_within_the_limit_pass_however_often(peers):
    _, pool = await peers.start(answering(*[OK.replace(b"OK\r\n", b"OK\r\nX: " + b"a" * 65_000 + b"\r\n")] * 3))
    assert [await fetch(pool) for _ in range(3)] == [(200, b"ok")] * 3


async def test_a_download_goes_no_faster_than_it_is_read(peers):
    sent = 0

    async def script(wire):
        nonlocal sent
        await wire.request()
        wire.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % FLOOD_BYTES)
        while sent < FLOOD_BYTES:
            wire.write(bytes(MEBIBYTE))
            sent += MEBIBYTE
            await wire.writer.drain()
        await answering()(wire)

    server, pool = await peers.start(script)
    with await begin(pool) as response:
        start, whole = await response.read(MEBIBYTE)
        assert MEBIBYTE < len(start) < 2 * MEBIBYTE
        assert not whole
        assert await settled(lambda: sent) < FLOOD_BYTES / 2
        assert len(start) + sum([len(chunk) async for chunk in response]) == FLOOD_BYTES
    assert await fetch(pool) == (200, b"ok")
    assert len(server.wires) == 1


@pytest.mark.parametrize("answer", [b"", OK[:-1]], ids=["head", "body"])
@pytest.mark.parametrize("earlier_seconds", [None, 30])
async def test_the_deadline_covers_the_whole_response(peers, answer, earlier_seconds):
    server, pool = await peers.start(answering(OK, answer))
    (await pool.request(b"GET", b"/", [(b"host", b"x")], deadline=earlier_seconds and after(earlier_seconds))).close()
    with pytest.raises(OutcomeUnknown, match="timed out") as failure:
        await fetch(pool, seconds=0.1)
    assert failure.value.timed_out
    await eventually(lambda: not server.open)


async def test_an_earlier_requests_deadline_gives_way_to_the_present_one(peers):
    server, pool = await peers.start(answering(OK, b""))
    await fetch(pool, seconds=0.5)
    deadline = after(0.7)
    with pytest.raises(OutcomeUnknown, match="timed out"):
        await fetch(pool, seconds=0.7)
    assert after(0.01) >= deadline
    assert len(server.wires) == 1


async def test_a_cancelled_request_cannot_leave_its_answer_to_the_next(peers):
    server, pool = await peers.start(answering(b""))
    request = asyncio.create_task(fetch(pool))
    await eventually(lambda: server.requests)
    request.cancel()
    await eventually(lambda: not server.open)
    assert await fetch(pool) == (200, b"ok")


async def test_leaving_a_body_unread_closes_the_connection_and_wakes_its_reader(peers):
    server, pool = await peers.start(answering(OK[:-1]))
    with await begin(pool) as response:
        reader = asyncio.create_task(response.read(100))
        await asyncio.sleep(0)
    with pytest.raises(OutcomeUnknown, match="abandoned"):
        await reader
    await eventually(lambda: not server.open)


async def test_closing_a_finished_response_leaves_the_next_request_alone(peers):
    server, pool = await peers.start(answering(OK, OK[:-1]))
    first = await begin(pool)
    with await begin(pool) as second:
        first.close()
        server.wires[0].write(b"!")
        assert await second.read(100) == (b"o!", True)
    assert await first.read(100) == (b"ok", True)


async def test_the_limit_on_header_lines_is_exact(peers):
    def answer(size):
        return b"HTTP/1.1 204 X\r\n" + b"X: ".ljust(size - 2, b"a") + b"\r\n\r\n"

    _, pool = await peers.start(answering(answer(65_536), answer(65_537)))
    assert await fetch(pool) == (204, b"")
    with pytest.raises(OutcomeUnknown, match="headers are over"):
        await fetch(pool)
