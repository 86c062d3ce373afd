"""How commands reach a running service, and what they say when it does not go well."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any, NoReturn

import httpx

from semel.client.retrying import PASSING_STATUSES, refusal
from semel.client.settings import Endpoint
from semel_cli.terminal import CommandError, Status
from semel_core.formatting import escape_unprintable

CALL_SECONDS = 30.0  # someone is waiting, and can run the command again
MAX_ANSWER_BYTES = 256 * 2**20
_FINDING_A_SERVICE = "Is `semel dev` running? For a cluster, run the command under `semel connect`."

Query = Mapping[str, str | int | None]

_LISTS_OF_OBJECTS = ("records", "shards", "sinks")


class _Fields(dict[str, Any]):
    """An object in an answer. A field that a command needs and does not find shows that another program answered."""

    def __init__(self, address: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._address = address

    def __missing__(self, name: str) -> NoReturn:
        raise _not_semel(self._address, f"the field {name} is missing")


def call(
    endpoint: Endpoint,
    method: str,
    path: str,
    body: object = None,
    query: Query | None = None,
    seconds: float = CALL_SECONDS,
) -> Any:
    """Make one JSON call, once, and return its answer. Raises Failure."""
    given = {name: value for name, value in (query or {}).items() if value is not None}
    address = httpx.URL(endpoint.url).netloc.decode()
    try:
        # No proxy variables: a proxy must not see the token.
        with httpx.Client(verify=endpoint.tls(), trust_env=False, timeout=seconds) as client:
            request = client.build_request(
                method, endpoint.url + path, params=given, json=body, headers=endpoint.headers()
            )
            answer = _whole_answer(client, request, time.monotonic() + seconds)
    except httpx.RequestError as error:
        cause = escape_unprintable(f"no answer from {address}: {str(error) or type(error).__name__}")
        raise CommandError(f"{cause}\n{_FINDING_A_SERVICE}", Status.UNAVAILABLE) from error
    if not answer.is_success:
        passing = answer.status_code in PASSING_STATUSES
        missing = answer.status_code == httpx.codes.NOT_FOUND
        status = Status.UNAVAILABLE if passing else Status.NOT_FOUND if missing else Status.ERROR
        raise CommandError(escape_unprintable(str(refusal(answer))), status)
    if answer.status_code == httpx.codes.NO_CONTENT:
        return _Fields(address, {})
    try:
        fields = answer.json(object_hook=partial(_Fields, address))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise _not_semel(address, "the body is not a JSON object")
    for name in _LISTS_OF_OBJECTS:
        if not isinstance(items := fields.get(name, []), list) or not all(isinstance(item, dict) for item in items):
            raise _not_semel(address, f"the field {name} is not a list of objects")
    return fields


def _whole_answer(client: httpx.Client, request: httpx.Request, deadline: float) -> httpx.Response:
    """httpx times each read alone, so it would follow an endless body for ever."""
    body = bytearray()
    with closing(client.send(request, stream=True)) as answer:
        for chunk in answer.iter_bytes():
            body += chunk
            if time.monotonic() > deadline or len(body) > MAX_ANSWER_BYTES:
                raise httpx.ReadTimeout("its body does not end")
    return httpx.Response(answer.status_code, content=bytes(body))


def _not_semel(address: str, cause: str) -> CommandError:
    return CommandError(f"{address} answered, but not as Semel does: {cause}.\n{_FINDING_A_SERVICE}")
