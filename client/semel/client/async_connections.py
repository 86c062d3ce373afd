"""Async connections to a service, on the services' own pool, which takes a quarter of httpx's CPU.

Import this only when it is needed: asyncio takes a blocking program longer to load than to publish.
"""

import asyncio

import httpx

from semel.client.connections import MAX_CONNECTIONS
from semel.client.retrying import Pause, Plan, Post, Reply, T
from semel.client.settings import Endpoint
from semel_core.http import InvalidRequest, NotSent, OutcomeUnknown, Pool, split_url

MAX_ANSWER_BYTES = 16 * 2**20  # far more than a batch's receipts or a stored result
MAX_IDLE_SECONDS = 4.0  # a proxy on the way may close after five


class AsyncConnections:
    def __init__(self, endpoint: Endpoint) -> None:
        self._origin, self._target = split_url(endpoint.url)
        self._headers = [(b"host", self._origin.authority), *endpoint.headers().items()]
        self._tls = endpoint.tls()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def drive(self, plan: Plan[T]) -> T:
        reply: Reply = None
        while True:
            try:
                step = plan.send(reply)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            else:
                reply = await self._post_in_turn(step)

    async def aclose(self) -> None:
        self._closed = True
        if self._loop is asyncio.get_running_loop():
            self._pool.close()
            await asyncio.sleep(0)  # a socket closes in the loop's next turn, and this may be its last

    async def _post_in_turn(self, post: Post) -> Reply:
        if self._closed:
            raise RuntimeError("the client is closed")
        if (loop := asyncio.get_running_loop()) is not self._loop:  # connections belong to the loop that made them
            self._loop, self._turns = loop, asyncio.Semaphore(MAX_CONNECTIONS)
            self._pool = Pool(self._origin, tls=self._tls, max_idle=MAX_CONNECTIONS, max_idle_seconds=MAX_IDLE_SECONDS)
        try:
            async with asyncio.timeout(post.timeout if self._turns.locked() else None):
                await self._turns.acquire()
        except TimeoutError:
            return httpx.PoolTimeout(f"all {MAX_CONNECTIONS} connections stayed busy")
        try:
            return await self._post(post, deadline=loop.time() + post.timeout)
        finally:
            self._turns.release()

    async def _post(self, post: Post, deadline: float) -> Reply:
        target, headers = self._target + post.path.encode(), [*self._headers, *post.headers.items()]
        try:
            with await self._pool.request(b"POST", target, headers, post.body, deadline=deadline) as response:
                body, _ = await response.read(MAX_ANSWER_BYTES)
        except InvalidRequest as error:
            return httpx.LocalProtocolError(str(error))
        except NotSent as error:
            return httpx.ConnectError(str(error))
        except OutcomeUnknown as error:
            return httpx.ReadError(str(error))
        return httpx.Response(response.status, headers=response.headers.original, content=body)
