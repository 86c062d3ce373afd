"""What a page on another origin may read of the gateway's own answers. The app answers every preflight itself.

An error is shown to whichever origin asked. One that says anything about a key, such as `originalStatus`, answers a
request with the key's header. A browser sends that header only after the app has granted a preflight to that origin,
and sends cookies with it only if the app has allowed those too. Errors without a key are the same for every caller.

A replay is the app's own response, so it keeps the grant that the app gave it, and never gets another.
"""

import re
from collections.abc import Mapping

from semel_core.api.asgi import Header, Scope

_ALLOW_ORIGIN = b"access-control-allow-origin"
_EXPOSE = b"access-control-expose-headers"
_EXPOSED_OF_ERRORS = (_EXPOSE, b"Retry-After, Link")
_SENT_WITHOUT_PREFLIGHT = {"accept", "accept-language", "content-language", "content-type", "range"}
# One origin as browsers write it. This leaves out `null`, which any page can get for itself.
_is_origin = re.compile(rb"[a-z][-+.a-z0-9]*+://[-._:\[\]a-zA-Z0-9]{1,300}").fullmatch


class ErrorHeaders:
    """The policy's `errorHeaders`, and the CORS headers that they leave open."""

    def __init__(self, configured: Mapping[str, str], key_header: str) -> None:
        headers = [(name.encode(), value.encode()) for name, value in configured.items()]
        self._by_name = {name.lower(): value for name, value in headers}
        # An empty origin turns CORS off, for an ingress that adds its own headers.
        self._configured = [(name, value) for name, value in headers if value or name.lower() != _ALLOW_ORIGIN]
        self._key_needs_preflight = key_header.lower() not in _SENT_WITHOUT_PREFLIGHT

    def for_request(self, scope: Scope) -> list[Header]:
        added = self._cors_headers(scope["headers"].fields.get(b"origin", b""))
        return self._configured + [header for header in added if header[0] not in self._by_name]

    def _cors_headers(self, origin: bytes) -> list[Header]:
        if not _is_origin(origin):
            return []
        if _ALLOW_ORIGIN in self._by_name:  # whoever names the origin also decides about credentials
            return [_EXPOSED_OF_ERRORS] if self._by_name[_ALLOW_ORIGIN] else []
        if not self._key_needs_preflight:
            return []
        credentials = (b"access-control-allow-credentials", b"true")
        return [(_ALLOW_ORIGIN, origin), credentials, _EXPOSED_OF_ERRORS, (b"vary", b"Origin")]


def expose_replayed(headers: list[Header], request_fields: dict[bytes, bytes]) -> list[Header]:
    """A replay's headers, such that a page which may read the response also sees Idempotent-Replayed."""
    if b"origin" not in request_fields or not any(name.lower() == _ALLOW_ORIGIN for name, _ in headers):
        return headers
    exposed = [value for name, value in headers if name.lower() == _EXPOSE and value]
    others = [header for header in headers if header[0].lower() != _EXPOSE]
    return [*others, (_EXPOSE, b", ".join([*exposed, b"Idempotent-Replayed"]))]
