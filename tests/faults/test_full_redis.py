"""A backlog fills a small Redis, and drains again with nobody's help."""

import asyncio
import itertools
from contextlib import AsyncExitStack

from redis.asyncio import Redis

from tests.gateway.conftest import Client
from tests.gateway.parts import App, refusal, replayed
from tests.support.processes import eventually, redis_server, semel_service
from tests.support.resources import write_policy, write_sink

MAX_MEMORY = 16 * 2**20
PAYLOAD_BYTES = 15_000


async def test_publishes_are_refused_first_and_everything_recovers(tmp_path):
    async with AsyncExitStack() as stack:
        app, receiver = await stack.enter_async_context(App()), await stack.enter_async_context(App())
        redis = stack.enter_context(redis_server(tmp_path, "--maxmemory", MAX_MEMORY))
        direct = await stack.enter_async_context(Redis.from_url(redis.url))
        store = stack.enter_context(semel_service(tmp_path, "store", "--redis", redis.url))

        async def client_of(service, config, *options):
            server = semel_service(tmp_path, service, "--config", config, "--store", store.url, *options)
            return await stack.enter_async_context(Client(stack.enter_context(server).url))

        api = await client_of("gateway", write_policy(tmp_path, "app", {}), "--upstream", app.url)
        patient = {"attemptTimeout": "5m", "requestTimeout": "5m"}
        sink = await client_of("sink", write_sink(tmp_path, "orders", {"url": receiver.url, "retry": patient}))
        numbers, accepted = itertools.count(), []

        async def publish():
            number = next(numbers)
            payload = str(number).ljust(PAYLOAD_BYTES)
            response = await sink.charge(str(number), payload, path="/v1/namespaces/default/sinks/orders/messages")
            if response.status_code == 202:
                accepted.append(number)
            return response

        async def share_in_use():
            return (await direct.info("memory"))["used_memory"] / MAX_MEMORY

        receiver.gate.clear()
        while (response := await publish()).status_code == 202:
            assert len(accepted) * PAYLOAD_BYTES < MAX_MEMORY
        assert refusal(response) == (429, "store-full")
        assert response.headers["retry-after"]
        share = await share_in_use()
        print(f"\nrefused after {len(accepted)} messages, at {share:.0%}")
        assert 0.55 < share < 0.75
        assert "sink's share" in response.json()["detail"]
        status = (await sink.get("/v1/namespaces/default/sinks/orders")).json()
        assert 0.9 < (status["storedBytes"] + status["reservedBytes"]) / status["shareBytes"] < 1.1
        assert status["causes"][-1]["code"] == "short-of-room"

        for key in map(str, range(30)):
            first, again = await api.charge(key), await api.charge(key)
            assert (first.status_code, replayed(first), replayed(again)) == (201, False, True)
        assert len(app.requests) == 30

        # Other data takes Redis past maxmemory itself, while a request is running. Now new keys are refused too.
        app.gate.clear()
        running = asyncio.create_task(api.charge("running"))
        await eventually(lambda: len(app.requests) == 31)
        await direct.setrange("other data", int(MAX_MEMORY * 0.46), "x")
        assert await share_in_use() > 1
        app.gate.set()

        async def refused_key():
            key = f"new-{next(numbers)}"
            response = await api.charge(key)
            return response.status_code != 201 and (key, refusal(response))

        key, problem = await eventually(refused_key)
        assert problem == (503, "store-unavailable")
        assert (await running).status_code == 201
        assert replayed(await api.charge("running"))
        assert replayed(await api.charge("0"))

        async def drained():
            return (await sink.get("/v1/namespaces/default/sinks/orders")).json()["backlogMessages"] == 0

        async def published():
            return (await publish()).status_code == 202

        receiver.gate.set()
        await eventually(drained)
        assert not replayed(await api.charge_until(201, key))
        await eventually(published)
        await eventually(drained)
        assert sorted(int(request.body) for request in receiver.requests) == accepted
