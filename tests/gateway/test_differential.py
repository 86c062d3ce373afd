"""Generated exchanges go straight to an app and through a gateway. Both ends are h11, not the gateway's parser."""

import asyncio
import contextlib
import gzip
import random
import time
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import h11
import pytest

CASES = 150
TARGETS = [
    *["/", "//a//b/", "/a/../b", "/./%2e%2E/x", "/%61%2Fb%00", "/%zz%", "/a;v=1/b.json", "/caf%C3%A9", "/a\\b", "/a?"],
    *["/?a[]=1&a[]=2&b=+%20", '/?q={"a":1}|^', "/a??b=/../", "/" + "long/" * 800, "http://shop.example/whole?url"],
]
ANY_HEADERS = [
    *[("X-Twice", "1"), ("x-twice", "2"), ("X-TWICE", "1"), ("X_Under.Dot", "a,  b\tc"), ("X-Empty", "")],
    *[("X-Bytes", b"caf\xe9 \xc3\xa9"), ("X-Long", "v" * 7000), ("Keep-Alive", "timeout=5"), ("Via", "1.1 edge")],
]
REQUEST_HEADERS = [
    *[("Cookie", "a=1"), ("Cookie", "b=2"), ("Accept-Encoding", "gzip, br"), ("Authorization", "Bearer t")],
    *[("Range", "bytes=0-9,20-"), ("If-None-Match", 'W/"1"'), ("X-Forwarded-For", "192.0.2.1"), ("TE", "trailers")],
]
RESPONSE_HEADERS = [
    *[("Set-Cookie", "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"), ("Set-Cookie", "b=2"), ("ETag", 'W/"1"')],
    *[("Location", "//a/../b"), ("Server", "Puma"), ("Date", "Thu, 01 Jan 2026 00:00:00 GMT"), ("Vary", "*")],
]
INTERIM = [(102, []), (103, [("Link", "</a.css>; rel=preload"), ("Link", "</b.js>; rel=preload")])]
ONE_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"upgrade"}


@dataclass
class Message:
    """All that one end can observe, but for where the body was cut into chunks."""

    start: tuple
    headers: list
    reason: bytes = b""
    body: bytes = b""
    trailers: list = field(default_factory=list)
    interim: list = field(default_factory=list)

    def has(self, *names):
        return any(name.lower() in names for name, _ in self.headers)

    def drop(self, *names):
        self.headers = [header for header in self.headers if header[0].lower() not in names]


class AddedName(bytes):
    """The name of a header that the gateway adds, which it may spell as it likes."""

    def __eq__(self, other):
        return self.lower() == other.lower()


def allow_differences(request, response):
    """Turns a direct exchange into the one expected through a gateway. docs/idempotency-policy.md has this list."""
    for message in (request, response):
        message.drop(*ONE_HOP)
        message.trailers = []
    request.drop(b"expect")
    if not request.has(b"x-forwarded-for"):
        request.headers.append((b"x-forwarded-for", b"127.0.0.1"))
    if request.has(b"idempotency-key"):
        request.drop(b"transfer-encoding")
        if not request.has(b"content-length") and (request.body or request.start[0] in (b"POST", b"PUT", b"PATCH")):
            request.headers.append((AddedName(b"content-length"), b"%d" % len(request.body)))
    elif request.has(b"transfer-encoding"):
        request.drop(b"transfer-encoding")
        request.headers.append((b"Transfer-Encoding", b"chunked"))
    response.drop(b"transfer-encoding")
    response.reason = b""


def without_own_hop(request, response):
    """Removes what the gateway says for itself: the framing and state of its connections, and the reason phrase."""
    request.drop(b"connection", b"upgrade")
    response.drop(b"connection", b"upgrade", b"transfer-encoding")
    response.reason = b""


class Peer:
    def __init__(self, role, reader, writer):
        self.http, self.reader, self.writer = h11.Connection(role), reader, writer

    def send(self, *events):
        for event in events:
            self.writer.write(self.http.send(event))

    async def next(self):
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(2**16))
        return event

    async def head(self):
        interim = []
        while isinstance(event := await self.next(), h11.InformationalResponse) and event.status_code != 101:
            interim.append((event.status_code, event.headers.raw_items()))
        if isinstance(event, h11.ConnectionClosed):
            return None
        if isinstance(event, h11.Request):
            return Message((event.method, event.target, event.http_version), event.headers.raw_items())
        return Message((event.status_code,), event.headers.raw_items(), event.reason, interim=interim)

    async def body(self, message):
        while isinstance(event := await self.next(), h11.Data):
            message.body += event.data
        message.trailers = event.headers.raw_items()
        return message


def generate_body(rng, headers, framing):
    content = rng.randbytes(rng.choice([0, 0, 1, 300, 300, 150_000]))
    if content and rng.random() < 0.3:
        content = gzip.compress(content, 1, mtime=0)
        headers.append(("Content-Encoding", "gzip"))
    if framing == "length":
        headers.append((rng.choice(["Content-Length", "content-length"]), str(len(content))))
    elif framing == "chunked":
        headers.append(("Transfer-Encoding", "chunked"))
    rng.shuffle(headers)
    cut = rng.randint(0, len(content))
    trailers = [("X-Checksum", "1")] if framing == "chunked" and rng.random() < 0.3 else []
    return [*(h11.Data(part) for part in (content[:cut], content[cut:]) if part), h11.EndOfMessage(headers=trailers)]


class Case:
    """One request, and the app's answer to it."""

    def __init__(self, seed, keyed):
        rng = random.Random(seed)
        method = rng.choice(["GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
        headers = [("Host", "Shop.example:80"), *rng.sample(ANY_HEADERS + REQUEST_HEADERS, rng.randint(0, 8))]
        if keyed:
            headers.append(("Idempotency-Key", f"key-{seed}"))
        framing = rng.choice([None, "length", "length", "chunked"])
        self.upload = generate_body(rng, headers, framing) if framing else [h11.EndOfMessage()]
        self.expects = len(self.upload) > 1 and rng.random() < 0.2
        if self.expects:
            headers.append(("Expect", "100-continue"))
        self.request = h11.Request(method=method, target=rng.choice(TARGETS), headers=headers)
        self.half_closes = rng.random() < 0.3

        self.interim = rng.sample(INTERIM, rng.choice([0, 0, 1, 2]))
        status = rng.choice([200, 200, 201, 204, 206, 302, 304, 404, 416, 500, 599])
        headers = rng.sample(ANY_HEADERS + RESPONSE_HEADERS, rng.randint(0, 8))
        if status in (206, 416):
            headers.append(("Content-Range", "bytes 0-299/900" if status == 206 else "bytes */900"))
        if rng.random() < 0.2:
            headers.append(("Connection", "close"))
        if status == 204:
            headers += rng.choice([[], [("Content-Length", "0")]])
        else:
            self.download = generate_body(rng, headers, rng.choice(["length", "chunked"]))
        if status in (204, 304) or method == "HEAD":
            self.download = [h11.EndOfMessage()]
        self.response = h11.Response(status_code=status, headers=headers, reason=rng.choice(["", "OK", "Fine"]))

    async def answer(self, app, request):
        if app.http.they_are_waiting_for_100_continue:
            app.send(h11.InformationalResponse(status_code=100, headers=[]))
        await app.body(request)
        app.send(*(h11.InformationalResponse(status_code=code, headers=headers) for code, headers in self.interim))
        app.send(self.response, *self.download)

    async def ask(self, client):
        client.send(self.request)
        if self.expects:
            assert (await client.next()).status_code == 100
        client.send(*self.upload)
        if self.half_closes:
            client.writer.write_eof()
        return await client.body(await client.head())


class Events:
    """The app sends each event only once the client has the one before, so buffering would stall it."""

    events = (b": hello\n\n", b"id: 1\ndata: one\n\n", b"data: two\r\n\r\n")

    def __init__(self):
        self.arrived = asyncio.Queue()

    async def answer(self, app, request):
        await app.body(request)
        app.send(h11.Response(status_code=200, headers=[("Content-Type", "text/event-stream")]))
        for event in self.events:
            await self.arrived.get()
            app.send(h11.Data(event))
        app.send(h11.EndOfMessage())

    async def ask(self, client):
        client.send(h11.Request(method="GET", target="/events", headers=[("Host", "a")]), h11.EndOfMessage())
        response = await client.head()
        for event in self.events:
            self.arrived.put_nowait(None)
            assert (await client.next()).data == event
        return await client.body(response)


class WebSocket:
    """A handshake, then frames both ways: text, a ping, a large binary one, and a close."""

    upgrade = (("Connection", "Upgrade"), ("Upgrade", "websocket"), ("Sec-WebSocket-Protocol", "chat"))
    frames = b"\x81\x02hi\x89\x00\x82\x7f" + (2**17).to_bytes(8) + random.Random(0).randbytes(2**17) + b"\x88\x00"

    async def answer(self, app, request):
        await app.body(request)
        app.send(h11.InformationalResponse(status_code=101, headers=self.upgrade))
        app.writer.write(self.frames)
        request.body = app.http.trailing_data[0] + await app.reader.read()

    async def ask(self, client):
        headers = [("Host", "a"), ("Sec-WebSocket-Version", "13"), *self.upgrade]
        client.send(h11.Request(method="GET", target="/cable", headers=headers), h11.EndOfMessage())
        response = await client.head()
        client.writer.write(self.frames)
        client.writer.write_eof()
        response.body = client.http.trailing_data[0] + await client.reader.read()
        assert response.body == self.frames
        return response


class Bench:
    """An app that answers as the present case says, and a client that asks it."""

    async def serve(self, reader, writer):
        app = Peer(h11.SERVER, reader, writer)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while request := await app.head():
                self.seen.append(request)
                await self.case.answer(app, request)
                if app.http.our_state is not h11.DONE:
                    return
                app.http.start_next_cycle()

    async def observe(self, case, port):
        self.case, self.seen = case, []
        client = Peer(h11.CLIENT, *await asyncio.open_connection("127.0.0.1", port))
        with contextlib.closing(client.writer):
            response = await asyncio.wait_for(case.ask(client), 10)
        return (*self.seen, response)

    async def compare(self, case, label=None):
        direct, proxied = await self.observe(case, self.app_port), await self.observe(case, self.gateway_port)
        allow_differences(*direct)
        without_own_hop(*proxied)
        assert proxied == direct, label
        return direct[1]


@pytest.fixture
async def bench(gateway):
    bench = Bench()
    with contextlib.closing(await asyncio.start_server(bench.serve, "127.0.0.1", 0)) as server:
        bench.app_port = server.sockets[0].getsockname()[1]
        rule = {"methods": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"], "key": "Optional"}
        client = await gateway({"rules": [rule]}, upstream_url=f"http://127.0.0.1:{bench.app_port}")
        bench.gateway_port = client.base_url.port
        yield bench


async def test_unprotected_exchanges_look_the_same(bench):
    for seed in range(CASES):
        await bench.compare(Case(seed, keyed=False), seed)


async def test_protected_exchanges_and_their_replays_look_the_same(bench):
    began = int(time.time())
    for seed in range(CASES, 2 * CASES):
        case = Case(seed, keyed=True)
        expected = await bench.compare(case, seed)
        [replay] = await bench.observe(case, bench.gateway_port)
        replay.drop(b"connection", b"transfer-encoding")
        expected.drop(b"set-cookie")
        dates = [value for name, value in replay.headers if name.lower() == b"date"]
        assert all(parsedate_to_datetime(date.decode()).timestamp() >= began for date in dates), seed
        expected.headers = [
            (name, dates.pop(0) if name.lower() == b"date" else value) for name, value in expected.headers
        ]
        assert (replay.start, replay.body) == (expected.start, expected.body), seed
        assert replay.headers == [*expected.headers, (b"idempotent-replayed", b"true")], seed


@pytest.mark.parametrize("stream", [Events, WebSocket])
async def test_streams_look_the_same(bench, stream):
    await bench.compare(stream())
