"""Blocking connections to a service.

Each is an httpx transport that carries one request at a time. A shared one would compare every waiting request with
every connection at each step.
"""

import atexit
import os
import time
from collections import deque
from contextlib import closing, suppress
from functools import cache

import httpx

from semel.client.retrying import Pause, Plan, Post, Reply, T
from semel.client.settings import Endpoint

MAX_CONNECTIONS = 100  # that are kept, and that tasks use at once: enough to fill the service's batches to the store


class Connections:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._headers = endpoint.headers()
        self._url = cache(lambda path: httpx.URL(endpoint.url + path))
        self._idle: deque[httpx.HTTPTransport] = deque()
        self._closed = False

    def drive(self, plan: Plan[T]) -> T:
        reply: Reply = None
        while True:
            try:
                step = plan.send(reply)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                time.sleep(step.seconds)
            else:
                reply = self._post(step)

    def _post(self, post: Post) -> Reply:
        headers, timeouts = {**self._headers, **post.headers}, httpx.Timeout(post.timeout).as_dict()
        url = self._url(post.path)
        request = httpx.Request("POST", url, content=post.body, headers=headers, extensions={"timeout": timeouts})
        transport = self._take()
        try:
            with closing(transport.handle_request(request)) as response:
                response.read()
        except httpx.RequestError as error:
            return error
        finally:
            if self._closed or len(self._idle) >= MAX_CONNECTIONS:
                transport.close()
            else:
                self._idle.append(transport)
        return response

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> httpx.HTTPTransport:
        if self._closed:
            raise RuntimeError("the client is closed")
        with suppress(IndexError):
            return self._idle.pop()
        # A transport reads no proxy variables: a pod's HTTP_PROXY is for leaving the cluster, and must not see tokens.
        return httpx.HTTPTransport(verify=self._endpoint.tls())


_shared: dict[Endpoint, Connections] = {}


def shared_connections(endpoint: Endpoint) -> Connections:
    """For calls that have no object to keep their connections in. They last as long as the process."""
    return _shared.get(endpoint) or _shared.setdefault(endpoint, Connections(endpoint))


def _close_shared() -> None:
    while _shared:
        _shared.popitem()[1].close()


atexit.register(_close_shared)
if hasattr(os, "register_at_fork"):  # Windows has no fork
    # On its parent's connection, a child could read the answer to another's claim.
    os.register_at_fork(after_in_child=_shared.clear)
