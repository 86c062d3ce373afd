"""What the pool writes, and when it writes nothing."""

import asyncio
import socket
import time

import pytest

from semel_core.http import NotSent, Origin, OutcomeUnknown, Pool
from tests.core.http.peers import (
    FLOOD_BYTES,
    HOST,
    MEBIBYTE,
    OK,
    after,
    answering,
    begin,
    fetch,
    hanging_up_after,
    parts,
    settled,
)
from tests.support.processes import eventually


async def test_headers_go_out_byte_for_byte(peers):
    server, pool = await peers.start(answering())
    headers = [(b"hOsT", b"test"), (b"X-Twice", b"1"), (b"x-twice", b"caf\xe9 \t2"), (b"X-Empty", b"")]
    await fetch(pool, headers=headers, target=b"/a%2fb/../c?x=%zz")
    expected = (
        b"GET /a%2fb/../c?x=%zz HTTP/1.1\r\nhOsT: test\r\nX-Twice: 1\r\nx-twice: caf\xe9 \t2\r\nX-Empty: \r\n\r\n"
    )
    assert server.requests == [(expected, b"")]


@pytest.mark.parametrize(
    ("method", "given", "body", "framing"),
    [
        (b"GET", [], b"", b""),
        (b"POST", [], b"", b"Content-Length: 0\r\n"),
        (b"DELETE", [], b"abc", b"Content-Length: 3\r\n"),
        (b"POST", [(b"CONTENT-LENGTH", b"3")], b"abc", b"CONTENT-LENGTH: 3\r\n"),
        (b"POST", [(b"transfer-encoding", b"chunked")], b"abc", b"transfer-encoding: chunked\r\n"),
        (b"POST", [(b"transfer-encoding", b"chunked")], b"", b"transfer-encoding: chunked\r\n"),
        (b"POST", [], [b"a", b"", b"bc"], b"Transfer-Encoding: chunked\r\n"),
        (b"POST", [(b"content-length", b"3")], [b"a", b"bc"], b"content-length: 3\r\n"),
    ],
)
async def test_framing_is_added_only_where_missing(peers, method, given, body, framing):
    server, pool = await peers.start(answering())
    streamed = isinstance(body, list)
    for _ in range(2):
        await fetch(pool, method, parts(*body) if streamed else body, HOST + given)
    head = method + b" / HTTP/1.1\r\nHost: test\r\n" + framing + b"\r\n"
    assert server.requests == [(head, b"".join(body) if streamed else body)] * 2
    assert len(server.wires) == 1


@pytest.mark.parametrize(
    "fault",
    [
        *({"headers": [(b"x", b"secret" + byte + b"y: z")]} for byte in (b"\r", b"\n", b"\r\n", b"\0")),
        *({"headers": [(name, b"secret")]} for name in (b"", b"a b", b"a:b", b"a\r\nb", b" a", b"\xe9")),
        *({"target": target} for target in (b"", b"/?secret x", b"/\r\n", b"/\0", b"/\tx", b"/ ")),
        *({"method": method} for method in (b"", b"GET /", b"GET\n")),
        {"method": b"GET /", "target": b""},
        {"headers": [(b"Content-Length", b"2")], "body": b"abc"},
        {"headers": [(b"Content-Length", b"+3")], "body": b"abc"},
        {"headers": [(b"Content-Length", b"3"), (b"content-length", b"3")], "body": b"abc"},
        {"headers": [(b"Content-Length", b"3"), (b"Transfer-Encoding", b"chunked")], "body": b"abc"},
        {"headers": [(b"Transfer-Encoding", b"gzip")]},
    ],
    ids=str,
)
async def test_a_request_that_could_be_misread_is_not_sent(peers, fault):
    server, pool = await peers.start(answering())
    with pytest.raises(NotSent, match="not valid") as failure:
        await fetch(pool, **fault)
    assert "secret" not in str(failure.value)
    assert not server.wires


@pytest.mark.parametrize("chunks", [[b"ab"], [b"ab", b"cd"]])
async def test_a_stream_of_the_wrong_length_never_makes_a_whole_request(peers, chunks):
    server, pool = await peers.start(answering())
    with pytest.raises(OutcomeUnknown, match="Content-Length"):
        await fetch(pool, b"POST", parts(*chunks), [*HOST, (b"content-length", b"3")])
    await eventually(lambda: server.wires and not server.open)
    assert not server.requests


async def test_a_failing_body_raises_its_own_error_and_is_not_finished(peers):
    async def body():
        yield b"half"
        raise LookupError

    server, pool = await peers.start(answering())
    with pytest.raises(LookupError):
        await fetch(pool, b"POST", body())
    await eventually(lambda: server.wires and not server.open)
    assert not server.requests


@pytest.mark.parametrize("method", [b"GET", b"PUT", b"DELETE", b"POST"])
async def test_nothing_is_resent_when_a_reused_connection_dies(peers, method):
    async def script(wire):
        await wire.request()
        wire.write(OK)
        await wire.request()

    server, pool = await peers.start(script)
    await fetch(pool)
    with pytest.raises(OutcomeUnknown, match="closed") as failure:
        await fetch(pool, method, target=b"/?secret")
    assert not failure.value.timed_out
    assert "secret" not in str(failure.value)
    assert (len(server.wires), len(server.requests)) == (1, 2)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("limit", ["send_by", "deadline"])
async def test_nothing_is_written_after_the_time_to_send(peers, warm, limit):
    server, pool = await peers.start(answering())
    if warm:
        await fetch(pool)
    with pytest.raises(NotSent) as failure:
        await pool.request(b"POST", b"/late", HOST, **{"deadline": None, limit: after(-1)})
    assert failure.value.timed_out
    await fetch(pool)
    assert not any(b"/late" in head for head, _ in server.requests)


async def test_a_pause_of_the_process_counts_against_the_time_to_send(peers):
    _, pool = await peers.start(answering())
    await fetch(pool)
    send_by = after(0.02)
    time.sleep(0.03)  # the pause: the loop does not turn
    with pytest.raises(NotSent):
        await fetch(pool, send_by=send_by)


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_answer_before_the_request_is_sent_is_returned(peers, streamed):
    async def script(wire):
        await wire.head()
        wire.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
        await asyncio.Event().wait()

    async def endless():
        while True:
            yield bytes(MEBIBYTE)

    server, pool = await peers.start(script)
    for _ in range(2):
        assert await fetch(pool, b"POST", endless() if streamed else bytes(32 * MEBIBYTE)) == (413, b"no")
    assert len(server.wires) == 2


async def test_an_early_answer_survives_the_reset_that_follows_it():
    async def body():
        # The loop does not turn here, so the pool writes again before it reads.
        with listener.accept()[0] as server:
            server.recv(1)
            server.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
        yield bytes(MEBIBYTE)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        pool = Pool(Origin("http", *listener.getsockname()))
        assert await fetch(pool, b"POST", body()) == (413, b"no")
        pool.close()


async def test_an_upload_goes_no_faster_than_the_server_reads(peers):
    reading = asyncio.Event()
    taken = 0

    async def body():
        nonlocal taken
        while taken < FLOOD_BYTES:
            taken += MEBIBYTE
            yield bytes(MEBIBYTE)

    async def script(wire):
        await wire.head()
        await reading.wait()
        for _ in range(FLOOD_BYTES // MEBIBYTE):
            await wire.reader.readexactly(MEBIBYTE)
        wire.write(OK)

    _, pool = await peers.start(script)
    request = asyncio.create_task(fetch(pool, b"PUT", body(), [*HOST, (b"content-length", b"%d" % FLOOD_BYTES)]))
    assert await settled(lambda: taken) < FLOOD_BYTES / 2
    reading.set()
    assert await request == (200, b"ok")


async def test_both_bodies_can_stream_at_once(peers):
    heard = asyncio.Event()

    async def body():
        yield b"ping"
        await heard.wait()
        yield b"done"

    async def script(wire):
        await wire.reader.readuntil(b"ping")
        wire.write(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\npong")
        await wire.reader.readuntil(b"done\r\n0\r\n\r\n")
        wire.write(b"over")

    _, pool = await peers.start(script)
    with await begin(pool, b"POST", body()) as response:
        assert await response.read(0) == (b"pong", False)
        heard.set()
        assert await response.read(100) == (b"over", True)


async def test_without_keep_alive_each_request_asks_to_close(peers):
    server, pool = await peers.start(hanging_up_after(OK), max_idle=0)
    await fetch(pool)
    await fetch(pool)
    assert [head.count(b"Connection: close\r\n") for head, _ in server.requests] == [1, 1]
