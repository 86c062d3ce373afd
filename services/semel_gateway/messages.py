"""What the gateway changes in the requests and responses that cross it."""

from semel_core.api.asgi import Header, Scope
from semel_core.api.problems import Problem
from semel_core.http import HOP_BY_HOP
from semel_core.http.headers import ReceivedHeaders
from semel_core.store.records import MAX_REDRIVE

REDRIVE = b"idempotency-redrive"

# The gateway's own server answers `Expect: 100-continue`.
_NOT_FORWARDED = HOP_BY_HOP | {b"expect"}


class Request:
    """`headers` is what the app is sent. `fields` has them by lower-case name, with repeated values a line each."""

    __slots__ = ("fields", "headers", "method", "target")

    def __init__(self, scope: Scope, default_host: bytes) -> None:
        self.method: str = scope["method"]
        self.target: bytes = scope["target"]
        forwarded = end_to_end(scope["headers"], _NOT_FORWARDED)
        self.headers = headers = forwarded.original.copy()
        self.fields = fields = forwarded.fields
        if b"host" not in fields:
            headers.append((b"host", default_host))
        if b"x-forwarded-for" not in fields and scope["client"]:
            headers.append((b"x-forwarded-for", scope["client"][0].encode()))


def parse_redrive(value: bytes) -> int:
    if value.isdigit() and len(value) <= len(str(MAX_REDRIVE)) and int(value) <= MAX_REDRIVE:
        return int(value)
    raise Problem(400, "header-invalid", f"Idempotency-Redrive must be one whole number from 0 to {MAX_REDRIVE}.")


def end_to_end(headers: ReceivedHeaders, dropped: frozenset[bytes] = HOP_BY_HOP) -> ReceivedHeaders:
    """The headers without the hop-by-hop ones, which include any that Connection names."""
    if (named := headers.fields.get(b"connection", b"keep-alive")) != b"keep-alive":
        dropped = dropped.union(map(bytes.strip, named.lower().replace(b"\n", b",").split(b",")))
    return headers.without(dropped)


def upgrade_headers(headers: ReceivedHeaders) -> list[Header]:
    """The hop-by-hop headers that ask for, or grant, another protocol."""
    return [(b"connection", b"Upgrade"), *(header for header in headers if header[0] == b"upgrade")]
