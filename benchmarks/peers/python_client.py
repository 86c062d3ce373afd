"""Calls Semel's client when the benchmark tells it to: the blocking forms for one caller, the async forms for more."""

import asyncio
import time
import uuid

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import semel

charged = []


async def repeat(order, call):
    latencies = []
    started = time.perf_counter()

    async def caller():
        while (before := time.perf_counter()) < started + order["seconds"]:
            await call()
            latencies.append(time.perf_counter() - before)

    await asyncio.gather(*(caller() for _ in range(order["connections"])))
    return JSONResponse({"seconds": time.perf_counter() - started, "latencies": latencies})


async def publish(request):
    order = await request.json()
    payload = order["payload"]

    async def publish_blocking():
        if order["rows"] == 1:
            sink.publish(payload)
        else:
            sink.publish_many(semel.Message(payload) for _ in range(order["rows"]))

    if order["connections"] == 1:
        with semel.Sink() as sink:
            return await repeat(order, publish_blocking)
    async with semel.AsyncSink() as sink:
        return await repeat(order, lambda: sink.publish(payload))


def charge(key):
    charged.append(key)
    return {"id": "ch_benchmark", "amount": 1000, "currency": "eur", "status": "succeeded"}


async def charge_async(key):
    return charge(key)


async def once(request):
    order = await request.json()

    async def run():
        key = str(uuid.uuid4())
        if order["connections"] == 1:
            semel.once(key).run(charge, key)
        else:
            await semel.once(key).run_async(charge_async, key)

    return await repeat(order, run)


async def effects(request):
    if request.method == "DELETE":
        charged.clear()
    return JSONResponse({"total": len(charged), "distinct": len(set(charged))})


app = Starlette(
    routes=[
        Route("/publish", publish, methods=["POST"]),
        Route("/once", once, methods=["POST"]),
        Route("/effects", effects, methods=["GET", "DELETE"]),
    ]
)
