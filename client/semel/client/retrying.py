"""When a call is repeated. No I/O: a plan yields steps, and connections carry them out, blocking or async."""

import logging
import math
import random
import time
from collections.abc import Generator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

import httpx

from semel.client.errors import REFUSALS, DeadlineExceeded, Refused
from semel.retry_after import retry_after_seconds

log = logging.getLogger("semel")

TIMEOUT_SECONDS = 10.0  # for one try; longer than the services wait for the store, so that their answer arrives
FIRST_PAUSE_SECONDS = 0.05
MAX_PAUSE_SECONDS = 5.0
NEW_SINK_SECONDS = 120.0  # the kubelet may take this long to hand a new sink's config to the service
MAX_DETAIL_CHARACTERS = 500  # of an answer that is not Semel's
PASSING_STATUSES = frozenset({408, 425, 429, *range(500, 600)}) - {501, 505}
JSON = {b"content-type": b"application/json"}


class Post(NamedTuple):
    path: str
    body: bytes
    headers: Mapping[bytes, bytes]
    timeout: float


class Pause(NamedTuple):
    seconds: float


T = TypeVar("T")
Reply = httpx.Response | httpx.RequestError | None
Plan = Generator[Post | Pause, Reply, T]


def moment_after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def pauses(longest: float = MAX_PAUSE_SECONDS) -> Generator[float, None, None]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(pause * 2, longest)


def acknowledged(post: Post, until: float, *, sink_may_be_new: bool = False) -> Plan[httpx.Response]:
    """Send the same bytes until they are answered with success, refused for good, or `until` has come."""
    new_until = moment_after(NEW_SINK_SECONDS if sink_may_be_new else 0)
    backoff = pauses()
    while True:
        reply = yield post._replace(timeout=min(post.timeout, max(until - time.monotonic(), FIRST_PAUSE_SECONDS)))
        pause = next(backoff)
        cause: Exception | None
        if isinstance(reply, httpx.Response):
            if reply.is_success:
                return reply
            cause = refusal(reply)
            awaited = cause.code == "sink-not-found" and time.monotonic() < new_until
            if cause.status not in PASSING_STATUSES and not awaited:
                raise cause
            pause += retry_after_seconds(reply.headers.get("retry-after", "").encode(), datetime.now(UTC))
        elif isinstance(reply, httpx.LocalProtocolError):
            raise ValueError(f"the request cannot be sent: {reply}") from reply
        else:
            cause = reply
        if time.monotonic() + pause >= until:
            raise DeadlineExceeded(f"{post.path} was not acknowledged in time; the last try met {cause!r}") from cause
        log.warning("%s will be tried again in %.2f s, after %r", post.path, pause, cause)
        yield Pause(pause)


def refusal(response: httpx.Response) -> Refused:
    try:
        problem = response.json()
        code, detail = str(problem["code"]), problem["detail"]
    except (ValueError, KeyError, TypeError):
        code, detail = "", response.text[:MAX_DETAIL_CHARACTERS]
    return REFUSALS.get(code, Refused)(response.status_code, code, detail)
