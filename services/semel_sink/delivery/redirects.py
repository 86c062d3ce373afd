"""Where a redirect leads, and whether it may be followed. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urljoin

from semel.errors import SemelError
from semel_core.api.asgi import Header
from semel_core.http import Origin, split_url

REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class NotFollowed(SemelError):
    """The redirect may not be followed. The message never quotes the Location, which may contain a secret."""


class Hop(NamedTuple):
    url: str
    origin: Origin
    host: Header
    target: bytes
    # This is true until the chain first leaves the sink's origin, and only trusted hops get credentials. Otherwise
    # another origin could choose where they are sent, even if that is back at the sink's own origin.
    trusted: bool


def first_hop(url: str) -> Hop:
    origin, target = split_url(url)
    return Hop(url, origin, (b"Host", origin.authority), target, trusted=True)


def next_hop(hop: Hop, headers: Iterable[Header], followed: int, limit: int) -> Hop:
    if followed >= limit:
        raise NotFollowed(f"maxRedirectCount is {limit}")
    try:
        url = urljoin(hop.url, dict(headers)[b"location"].decode().strip())
        origin, target = split_url(url)
    except (KeyError, ValueError):
        raise NotFollowed("its Location is missing, or is no http or https URL") from None
    if hop.origin.scheme == "https" and origin.scheme == "http":
        raise NotFollowed("it leads from HTTPS to HTTP")
    return Hop(url, origin, (b"Host", origin.authority), target, hop.trusted and origin == hop.origin)
