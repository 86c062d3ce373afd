"""The demo's app. It knows nothing of idempotency, and counts all that it is made to do."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from fastapi import FastAPI, Request, Response

CHARGE_SECONDS = 0.1  # long enough for duplicates to arrive while a charge is under way
FAILURES = {"orders": 2, "invoices": 1}  # how many calls each receiver refuses before it recovers


class Call(NamedTuple):
    at: float
    key: str | None
    body: bytes
    status: int


class Shop:
    def __init__(self) -> None:
        self.charges: Counter[str] = Counter()  # by order
        self.calls: defaultdict[str, list[Call]] = defaultdict(list)  # by receiver
        self.app = FastAPI()
        self.app.post("/charges")(self._charge)
        self.app.post("/webhooks/{receiver}")(self._receive)

    async def _charge(self, request: Request) -> Response:
        order = await request.json()
        self.charges[order["order"]] += 1
        charge = {"charge": f"ch_{self.charges.total()}", "amount": order["amount"]}
        await asyncio.sleep(CHARGE_SECONDS)
        return Response(json.dumps(charge), 201, media_type="application/json")

    async def _receive(self, receiver: str, request: Request) -> Response:
        body = await request.body()
        status = 500 if len(self.calls[receiver]) < FAILURES[receiver] else 200
        self.calls[receiver].append(Call(time.monotonic(), request.headers.get("idempotency-key"), body, status))
        return Response(status_code=status)
