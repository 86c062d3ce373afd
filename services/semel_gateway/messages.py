"""What the gateway changes in the requests and responses that cross it."""

from semel_core.asgi import Header, Scope
from semel_core.http import HOP_BY_HOP
from semel_core.http.headers import ReceivedHeaders

REPLAYED = (b"idempotent-replayed", b"true")

# The gateway's own server answers `Expect: 100-continue`.
_NOT_FORWARDED = HOP_BY_HOP | {b"expect"}
# A cookie is meant for the one client that was sent it.
_NOT_REPLAYED = frozenset({b"set-cookie", REPLAYED[0]})


class Request:
    """`headers` is what the app is sent. `fields` has them by lower-case name, with repeated values a line each."""

    __slots__ = ("fields", "headers", "method", "target")

    def __init__(self, scope: Scope, default_host: bytes) -> None:
        self.method: str = scope["method"]
        self.target: bytes = scope["target"]
        self.headers = headers = end_to_end(scope["headers"], _NOT_FORWARDED)
        self.fields = fields = {name.lower(): value for name, value in headers}
        if len(fields) < len(headers):
            fields.clear()
            for spelling, value in headers:
                name = spelling.lower()
                fields[name] = fields[name] + b"\n" + value if name in fields else value
        if b"host" not in fields:
            headers.append((b"host", default_host))
        if b"x-forwarded-for" not in fields and scope["client"]:
            headers.append((b"x-forwarded-for", scope["client"][0].encode()))


def end_to_end(headers: ReceivedHeaders, dropped: frozenset[bytes] = HOP_BY_HOP) -> list[Header]:
    """The headers as their sender spelled them, less those of one connection and any that Connection names."""
    kept = []
    named: set[bytes] = set()
    for spelling, (name, value) in zip(headers.spellings, headers, strict=True):
        if name not in dropped:
            kept.append((spelling, value))
        elif name == b"connection" and value != b"keep-alive":
            named.update(map(bytes.strip, value.lower().split(b",")))
    return [header for header in kept if header[0].lower() not in named] if named else kept


def upgrade_headers(headers: list[Header]) -> list[Header]:
    """The headers of one hop that ask for, or grant, another protocol."""
    return [(b"connection", b"Upgrade"), *(header for header in headers if header[0] == b"upgrade")]


def replayable(headers: list[Header]) -> list[Header]:
    return [header for header in headers if header[0].lower() not in _NOT_REPLAYED]


def frees_key(status: int, headers: list[Header], release_on_status: frozenset[int]) -> bool:
    """Whether the app says that it did nothing. Any other answer, a 500 too, may have had effects."""
    if status in release_on_status:
        return True
    for spelling, value in headers:
        name = spelling.lower()
        if (name == b"idempotency-release" and value.lower() == b"true") or (name == b"retry-after" and status == 503):
            return True
    return False
