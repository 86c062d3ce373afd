"""Serves the calls that every once() makes. FastAPI would take longer over each than the store and Redis together.

FastAPI still describes them in OpenAPI, and they are refused in the same words as the calls that it does serve.
"""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_type_hints

from fastapi import Response
from pydantic import BaseModel, ValidationError

from semel_core.api.asgi import App, Receive, Scope, Send, header
from semel_core.api.fastapi_app import invalid_request, unreadable_body
from semel_core.server import BodyBudget
from semel_core.server.router import resource_in

NAMESPACE_PATTERN, NAME_PATTERN = r"^[a-z0-9-]{1,63}$", r"^[a-z0-9.-]{1,253}$"

_PATH_PATTERNS = {"namespace": re.compile(NAMESPACE_PATTERN), "name": re.compile(NAME_PATTERN)}
_JSON_TYPE = re.compile(rb"\s*application/([^;/]*\+)?json\s*(;|$)", re.IGNORECASE)

Call = TypeVar("Call", bound=BaseModel)
Endpoint = Callable[[str, Any], Awaitable[Response | None]]


def direct_handler(endpoint: Endpoint, bodies: BodyBudget, max_body_bytes: int) -> App:
    """The endpoint takes a policy and a `call`, whose annotation is the body's model. For None, it answers 204."""
    model = get_type_hints(endpoint)["call"]

    async def handle(scope: Scope, _receive: Receive, _send: Send) -> None:
        cycle = scope["cycle"]
        async with bodies.read(cycle, max_body_bytes) as body:
            content = _parse(body, header(scope, b"content-type"))
            response = await endpoint(_policy(scope["path_params"]), _validate(model, content))
        if response is None:
            cycle.respond(204, [], b"")
        else:
            cycle.respond(response.status_code, response.raw_headers, response.body)

    return handle


def _parse(body: bytes, content_type: bytes | None) -> object:
    """A body of another type stays bytes, which no model accepts."""
    if not body:
        raise invalid_request(("body",), "Field required")
    if not _JSON_TYPE.match(content_type or b""):
        return body
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        raise invalid_request(("body", error.pos), "JSON decode error") from error
    except (ValueError, RecursionError) as error:
        raise unreadable_body() from error


def _policy(path_params: dict[str, str]) -> str:
    for part, pattern in _PATH_PATTERNS.items():
        if not pattern.fullmatch(path_params[part]):
            raise invalid_request(("path", part), f"String should match pattern '{pattern.pattern}'")
    return resource_in(path_params)


def _validate(model: type[Call], content: object) -> Call:
    try:
        return model.model_validate(content, from_attributes=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid_request(("body", *first["loc"]), first["msg"]) from error
