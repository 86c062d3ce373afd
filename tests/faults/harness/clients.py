"""Clients that behave as the docs ask: they retry with the same key, on any replica, until the answer is final."""

import asyncio
import time

import msgspec

from semel_core.http import HttpError, Pool, split_url
from tests.faults.harness.checker import is_passing
from tests.faults.harness.history import Receipt, Reply
from tests.faults.harness.witness import APP_PATH

PATIENCE_SECONDS = 2.0  # less than the longer faults, so that a retry can overtake its first try
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 1.0
IDLE_CONNECTIONS = 128
MAX_ANSWER_BYTES = 2**20


class Clients:
    def __init__(self, history, gateway_urls, sink_urls, chance):
        self._history = history
        self._chance = chance
        self._gateways, self._sinks = (
            [Pool(split_url(url)[0], max_idle=IDLE_CONNECTIONS) for url in urls] for urls in (gateway_urls, sink_urls)
        )

    def close(self):
        for pool in self._gateways + self._sinks:
            pool.close()

    async def request(self, request):
        """Returns the final reply. Those before it go into the history."""
        headers = [(b"idempotency-key", request.key.encode()), (b"authorization", request.caller.encode())]
        async for status, text in self._tries(self._gateways, b"POST", APP_PATH, headers, request.body.encode()):
            reply = Reply(time.monotonic(), request, status, text)
            if not is_passing(status, text):
                return reply
            self._history.replies.append(reply)
        raise AssertionError

    async def publish(self, messages, ordering_key):
        """One message goes to /messages, and more to /batches."""
        payloads = [msgspec.json.encode(message) for message in messages]
        if len(messages) == 1:
            call, headers, body = "/messages", [(b"idempotency-key", messages[0].id.encode())], payloads[0]
            if ordering_key:
                headers.append((b"ordering-key", ordering_key.encode()))
        else:
            rows = [
                {"id": message.id, "orderingKey": ordering_key, "payload": payload.decode()}
                for message, payload in zip(messages, payloads, strict=True)
            ]
            call, headers, body = "/batches", [(b"content-type", b"application/json")], msgspec.json.encode(rows)
        status, text = await self._call_sink(b"POST", messages[0].sink, call, headers, body)
        if status == 202:
            answer = msgspec.json.decode(text)
            results = [(result["status"], result["messageId"]) for result in answer.get("results", [answer])]
        else:
            results = [(f"{status} {text}", "")] * len(messages)
        now = time.monotonic()
        return [Receipt(now, message, *result) for message, result in zip(messages, results, strict=True)]

    async def sink_status(self, sink):
        status, text = await self._call_sink(b"GET", sink, "", [], b"")
        return msgspec.json.decode(text) if status == 200 else {}

    async def _call_sink(self, method, sink, call, headers, body):
        path = f"/v1/namespaces/default/sinks/{sink}{call}".encode()
        async for status, text in self._tries(self._sinks, method, path, headers, body):
            if not is_passing(status, text):
                return status, text
        raise AssertionError

    async def _tries(self, pools, method, path, headers, body):
        """Yields the status and text of each answer; a problem's text is its code."""
        headers, pause = [(b"host", b"shop.example"), *headers], FIRST_PAUSE_SECONDS
        while True:
            deadline = time.monotonic() + PATIENCE_SECONDS
            try:
                with await self._chance.choice(pools).request(method, path, headers, body, deadline=deadline) as answer:
                    content, _ = await answer.read(MAX_ANSWER_BYTES)
            except HttpError:
                pass
            else:
                is_problem = answer.status >= 400 and content.startswith(b"{")
                yield answer.status, msgspec.json.decode(content)["code"] if is_problem else content.decode()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
