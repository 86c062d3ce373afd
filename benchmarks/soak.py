"""Light mixed traffic through a real gateway, sink and store. Fails if any of them gathers memory, sockets or tasks.

python -m benchmarks.soak [--minutes 15]
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import uvloop

from benchmarks.measuring import require
from tests.core.server.clients import GET, Client, post
from tests.gateway.parts import App, http_response
from tests.support import usage
from tests.support.processes import WAIT_SECONDS, eventually, redis_server, semel_service
from tests.support.resources import remove_sink, write_policy, write_sink

ACTIONS_PER_SECOND = 25
SAMPLES = 180
WINDOW = SAMPLES // 5  # the first is the warm-up; the second and the last are compared by their medians
EDIT_SECONDS = 10
# A leak of 100 bytes an action, or of one socket or task for each edit, passes these in 15 minutes.
ALLOWED_GROWTH = {usage.resident_mib: 1.25, usage.open_sockets: 5, usage.tasks: 5}
RETRY = {"initialDelay": "50ms", "minimumDelay": "10ms", "replayDelay": "50ms", "maxAttemptCount": 3}


class Traffic:
    def __init__(self, folder, app, receiver):
        self.folder, self.app, self.receiver = folder, app, receiver
        self.chance = random.Random(0)
        self.numbers = itertools.count()
        self.done = Counter()
        self.published = set()
        self._kept = {}
        app.answer, receiver.answer = self._as_app, self._as_receiver

    async def _as_app(self, request):
        if request.target == b"/hang-up":
            return None
        if request.target == b"/stream":
            request.writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n")
            await request.reader.read()
            return None
        if request.target == b"/slow":
            await asyncio.sleep(0.2)
        return http_response(201, bytes(100_000 if request.target == b"/large" else 200))

    async def _as_receiver(self, _):
        return self.chance.choices([http_response(200), http_response(500), http_response(400), None], [85, 10, 2, 3])[
            0
        ]

    def configure(self, edit):
        """Changes dynamic and static settings, and adds or removes a sink. Returns the two config folders."""
        policy = write_policy(self.folder, "app", {"retention": f"{60 + edit % 7}s"}, generation=edit + 1)
        spec = {"url": self.receiver.url, "retry": RETRY, "headers": {"X-Edit": str(edit // 2)}}
        sinks = write_sink(self.folder, "orders", spec | {"maxInFlight": 10 + edit % 5}, generation=edit + 1)
        if edit % 2:
            write_sink(self.folder, f"passing-{edit}", spec)
        else:
            remove_sink(self.folder, f"passing-{edit - 1}")
        return policy, sinks

    async def connect(self, server):
        return Client(*await asyncio.open_connection("127.0.0.1", server.port))

    async def ask(self, server, request, *statuses):
        client = self._kept.pop(server, None) or await self.connect(server)
        client.write(request)
        answer = await client.answer()
        require(answer.status in statuses, f"{request[:60]} got {answer.status}: {answer.body[:300]}")
        if answer.closes or self.chance.random() < 0.2:
            client.writer.close()
        else:
            self._kept[server] = client

    def key(self):
        return b"Idempotency-Key: key-%d\r\n" % next(self.numbers)

    async def keyed_request(self):
        await self.ask(self.gateway, post(b'{"amount": 1}', extra=self.key()), 201)

    async def replay(self):
        target = self.chance.choice([b"/", b"/", b"/large"])
        request = post(bytes(100_000 if target == b"/large" else 10), extra=self.key(), target=target)
        await self.ask(self.gateway, request, 201)
        await self.ask(self.gateway, request, 201)

    async def refusal(self):
        key = self.key()
        await self.ask(self.gateway, post(b"one", extra=key, target=b"/hang-up"), 502)
        await self.ask(self.gateway, post(b"another", extra=key), 422)
        await self.ask(self.chance.choice([self.gateway, self.sink, self.store]), b"not HTTP\r\n\r\n", 400)

    async def pass_through(self):
        await self.ask(self.gateway, GET, 201)

    async def dropped_client(self):
        server, request = self.chance.choice(
            [
                (self.gateway, post(b"whole", extra=self.key(), target=b"/slow")),
                (self.gateway, post(b"half", length=8, extra=self.key())),
                (self.gateway, post(target=b"/stream")),
                (self.sink, post(b"half", length=8, target=b"/v1/namespaces/default/sinks/orders/messages")),
                (self.store, b"POST /internal"),
            ]
        )
        client = await self.connect(server)
        client.write(request)
        asyncio.get_running_loop().call_later(0.05, client.writer.transport.abort)

    async def publish(self):
        key = self.key()
        await self.ask(self.sink, post(key, extra=key, target=b"/v1/namespaces/default/sinks/orders/messages"), 202)
        self.published.add(key)

    async def key_call(self):
        call = b'{"key": "%d", "owner": "sixteen characters"}' % next(self.numbers)
        for name, status in (b"claim", 201), (b"release", 204):
            target = b"/v1/namespaces/default/policies/app/keys/" + name
            await self.ask(self.store, post(call, extra=b"Content-Type: application/json\r\n", target=target), status)

    async def run(self):
        mix = {self.keyed_request: 5, self.replay: 2, self.refusal: 1, self.pass_through: 3}
        mix |= {self.dropped_client: 2, self.publish: 6, self.key_call: 1}
        for turn in itertools.count(1):
            pause = asyncio.create_task(asyncio.sleep(1 / ACTIONS_PER_SECOND))
            [action] = self.chance.choices(list(mix), mix.values())
            await asyncio.wait_for(action(), WAIT_SECONDS)
            self.done[action.__name__] += 1
            if turn % (EDIT_SECONDS * ACTIONS_PER_SECOND) == 0:
                self.done["edit"] += 1
                self.configure(self.done["edit"])
            await pause


async def watch(services, seconds):
    samples, started = defaultdict(list), time.monotonic()
    for number in range(1, SAMPLES + 1):
        await asyncio.sleep(started + seconds * number / SAMPLES - time.monotonic())
        for (name, server), gauge in itertools.product(services.items(), ALLOWED_GROWTH):
            samples[name, gauge].append(await asyncio.to_thread(gauge, server))
    return samples


def report(samples):
    leaks = []
    for (name, gauge), values in samples.items():
        medians = [statistics.median(values[start : start + WINDOW]) for start in range(WINDOW, SAMPLES, WINDOW)]
        print(f"{name:8}{gauge.__name__:14}", *(f"{median:7.1f}" for median in medians))
        if medians[-1] - medians[0] > ALLOWED_GROWTH[gauge]:
            leaks.append(f"the {name}'s {gauge.__name__}")
    require(not leaks, f"growth in {', '.join(leaks)}")


async def soak(folder, seconds):
    async with App() as app, App() as receiver, contextlib.AsyncExitStack() as stack:
        traffic = Traffic(folder, app, receiver)
        policy, sinks = traffic.configure(0)

        def start(*arguments):
            return stack.enter_context(semel_service(folder, *arguments))

        traffic.store = store = start("store", "--redis", stack.enter_context(redis_server(folder)).url)
        traffic.gateway = start("gateway", "--config", policy, "--upstream", app.url, "--store", store.url)
        traffic.sink = start("sink", "--config", sinks, "--store", store.url)
        async with asyncio.TaskGroup() as group:
            running = group.create_task(traffic.run())
            samples = await watch({"gateway": traffic.gateway, "sink": traffic.sink, "store": store}, seconds)
            running.cancel()
        await eventually(lambda: traffic.published <= {request.body for request in receiver.requests})

    print(f"{traffic.done.total()} actions: {dict(traffic.done)}; {len(receiver.requests)} delivery attempts")
    keys = Counter(value for request in app.requests for name, value in request.headers if name == b"idempotency-key")
    require(set(keys.values()) == {1}, "a keyed request ran twice")
    report(samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(soak(Path(scratch), parser.parse_args().minutes * 60))
