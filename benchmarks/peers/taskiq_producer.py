"""A producer on taskiq-redis's fastest durable broker, which enqueues when the benchmark tells it to."""

import asyncio
import os
import time

from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from taskiq_redis import ListQueueBroker

broker = ListQueueBroker(os.environ["REDIS_URL"])
redis = Redis(connection_pool=broker.connection_pool)


@broker.task
async def deliver(payload):
    """Only ever enqueued."""


async def publish(request):
    order = await request.json()
    latencies = []
    started = time.perf_counter()

    async def produce():
        while (before := time.perf_counter()) < started + order["seconds"]:
            await deliver.kiq(order["payload"])
            latencies.append(time.perf_counter() - before)

    await asyncio.gather(*(produce() for _ in range(order["connections"])))
    return JSONResponse({"seconds": time.perf_counter() - started, "latencies": latencies})


async def backlog(_):
    return JSONResponse(await redis.llen(broker.queue_name))


app = Starlette(routes=[Route("/publish", publish, methods=["POST"]), Route("/backlog", backlog)])
