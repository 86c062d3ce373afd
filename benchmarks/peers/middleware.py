"""asgi-idempotency-header in a FastAPI app. The app is in this process, so it counts its own effects."""

import os

from fastapi import FastAPI, Request
from idempotency_header_middleware import IdempotencyHeaderMiddleware
from idempotency_header_middleware.backends import RedisBackend
from redis.asyncio import Redis

MAX_REDIS_CONNECTIONS = 2048  # more than any load has requests under way

app = FastAPI()
redis = Redis.from_url(os.environ["REDIS_URL"], max_connections=MAX_REDIS_CONNECTIONS)
app.add_middleware(IdempotencyHeaderMiddleware, backend=RedisBackend(redis))
keys = []


@app.post("/charges", status_code=201)
async def charge(request: Request) -> dict[str, str | int]:
    keys.append(request.headers["idempotency-key"])
    return {"id": "ch_benchmark", "amount": 1000, "currency": "eur", "status": "succeeded"}


@app.get("/effects")
async def count_effects():
    return {"total": len(keys), "distinct": len(set(keys))}


@app.delete("/effects")
async def forget_effects():
    keys.clear()
