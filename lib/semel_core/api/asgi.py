"""Types and helpers for plain ASGI handlers."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from semel_core.http.headers import Header as Header

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def header(scope: Scope, name: bytes) -> bytes | None:
    """The first value of a request header, whose name must be in lower case."""
    values: bytes | None = scope["headers"].fields.get(name)
    return values and values.partition(b"\n")[0]


async def respond(send: Send, status: int, headers: list[Header], body: bytes) -> None:
    headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
