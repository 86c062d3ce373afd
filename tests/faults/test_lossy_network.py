"""Producer, sink, gateway and app, over a network that loses a fifth of everything."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, closing

import httpx

import semel
from tests.gateway.parts import App, Listener, http_response
from tests.support.processes import eventually, redis_server, semel_service
from tests.support.resources import write_policy, write_sink

MESSAGES = 20_000
LOSS = 0.2


class Lossy(Listener):
    """Relays to a port, and breaks the connection in place of a request or a reply."""

    def __init__(self, port, seed, *, loses_requests=True):
        self.port = port
        self.chance = random.Random(seed)
        self.loses = {"request": loses_requests, "reply": True}
        self.seen, self.lost = Counter(), Counter()

    async def converse(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        turn = None

        async def relay(kind, source, destination):
            nonlocal turn
            with closing(writer), closing(far_writer):
                while data := await source.read(2**16):
                    if turn != kind:  # its first bytes
                        turn = kind
                        self.seen[kind] += 1
                        if self.loses[kind] and self.chance.random() < LOSS:
                            self.lost[kind] += 1
                            return
                    destination.write(data)

        await asyncio.gather(
            relay("request", reader, far_writer), relay("reply", far_reader, writer), return_exceptions=True
        )


async def test_every_message_has_exactly_one_effect(tmp_path):
    async with AsyncExitStack() as stack:
        hops = []

        async def lossy(port, **options):
            hops.append(await stack.enter_async_context(Lossy(port, len(hops), **options)))
            return hops[-1].url

        async def start(server):
            stack.callback(server.kill)
            return await asyncio.to_thread(server.start)

        app = await stack.enter_async_context(App())
        app.answer = http_response(201)
        redis = await start(redis_server(tmp_path))
        store = await start(
            semel_service(tmp_path, "store", "--redis", (await lossy(redis.port)).replace("http", "redis"))
        )
        # A request lost inside the app's own pod looks like a lost reply, so the gateway must not send it again.
        upstream = await lossy(httpx.URL(app.url).port, loses_requests=False)
        policy = ("--config", write_policy(tmp_path, "app", {}), "--upstream", upstream)
        gateway = await start(semel_service(tmp_path, "gateway", *policy, "--store", await lossy(store.port)))
        retry = {"initialDelay": "10ms", "minimumDelay": "1ms", "replayDelay": "10ms"}
        sinks = write_sink(tmp_path, "orders", {"url": await lossy(gateway.port), "retry": retry, "maxInFlight": 200})
        sink = await start(semel_service(tmp_path, "sink", "--config", sinks, "--store", await lossy(store.port)))

        payloads = [b"%d" % number for number in range(MESSAGES)]
        async with semel.AsyncSink("default/orders", url=await lossy(sink.port)) as producer:
            await asyncio.gather(*(producer.publish_many(payloads[start::200]) for start in range(200)))

        async with httpx.AsyncClient(timeout=30) as http:

            async def settled():
                await asyncio.sleep(0.5)
                status = (await http.get(f"{sink.url}/v1/namespaces/default/sinks/orders")).json()
                return status.get("backlogMessages") == 0 and status

            status = await eventually(settled, seconds=500)

    assert Counter(request.body for request in app.requests) == Counter(payloads)
    assert status["deadLetters"] == hops[1].lost["reply"]  # they ran, but nobody can know
    for hop in hops:
        for kind in filter(hop.loses.get, hop.loses):
            assert LOSS / 2 < hop.lost[kind] / hop.seen[kind] < LOSS * 2
