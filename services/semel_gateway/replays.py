"""Which of the app's answers are kept for retries, and which headers a replay has. No I/O."""

import re
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import urljoin, urlsplit
from zlib import crc32

from semel_core.api.asgi import Header
from semel_core.http.headers import cached_by_name
from semel_core.store.records import REDIRECT_STATUSES
from semel_gateway.messages import Request

REPLAYED = (b"idempotent-replayed", b"true")
# A cookie is meant for the one client that was sent it.
_NOT_STORED = frozenset({b"set-cookie", REPLAYED[0]})
TARGET_BYTES = 4  # of a destination; the rest stands for the host

# These tell of the moment of the first answer, and a client that believed them later would slow down for nothing.
_is_dated = cached_by_name(re.compile(rb"^(date|age)$|rate-?limit|call-limit|quota|throttl|-nonce$", re.I).search)


def frees_key(status: int, fields: dict[bytes, bytes], release_on_status: frozenset[int], request: Request) -> bool:
    """Whether the app says that it did nothing. Any other answer, a 500 too, may have had effects."""
    if status in release_on_status or (status == 503 and b"retry-after" in fields):
        return True
    # A redirect to the same place, as from HTTP to HTTPS, would be replayed to the request that follows it.
    if status in REDIRECT_STATUSES and _redirect_keeps(request, fields) == (True, True):
        return True
    return b"idempotency-release" in fields and b"true" in fields[b"idempotency-release"].lower().split(b"\n")


def destination(request: Request, salt: bytes) -> bytes:
    """Checksums of the target and the host. If two places share one, the key is only held where it could be free."""
    fields, start = request.fields, crc32(salt)
    host = crc32(fields.get(b"x-forwarded-host", b""), crc32(fields.get(b"host", b""), start))
    return (crc32(request.target, start) << 32 | host).to_bytes(8)


def redirected_from(status: int, fields: dict[bytes, bytes], request: Request, its_destination: bytes) -> bytes:
    """As much of the request's destination as tells it from the redirect's."""
    if status not in REDIRECT_STATUSES:
        return b""
    same_target, _ = _redirect_keeps(request, fields)
    return its_destination if same_target else its_destination[:TARGET_BYTES]


def is_replayed(name: bytes) -> bool:
    """Whether a replay has this header as the app sent it."""
    return name.lower() not in _NOT_STORED and not _is_dated(name)


def replay_headers(stored: list[Header], now: float) -> list[Header]:
    headers = []
    for header in stored:
        if not _is_dated(name := header[0]):
            headers.append(header)
        elif name.lower() == b"date":
            headers.append((name, _http_date(int(now))))
    headers.append(REPLAYED)
    return headers


@lru_cache(maxsize=1)
def _http_date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


def _redirect_keeps(request: Request, fields: dict[bytes, bytes]) -> tuple[bool, bool]:
    """Whether the Location has the request's own target, and its own host."""
    try:
        own = urlsplit(request.target.decode("latin-1"))._replace(scheme="", netloc="")
        there = urlsplit(urljoin(own.geturl(), fields[b"location"].decode("latin-1")))
    except (KeyError, ValueError):
        return False, False
    hosts = [request.fields.get(name, b"").decode("latin-1").lower() for name in (b"host", b"x-forwarded-host")]
    return (there.path or "/", there.query) == (own.path, own.query), there.netloc.lower() in ("", *hosts)
