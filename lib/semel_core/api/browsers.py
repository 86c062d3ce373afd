"""Keeps web pages out of a service that has no root key.

Binding loopback keeps other machines out, but not a page that is open in this machine's browser.
"""

import re
from collections.abc import Awaitable, Mapping

from semel_core.api.asgi import App, Receive, Scope, Send
from semel_core.api.problems import Problem

# A page cannot set or remove Origin and Sec-Fetch-Site. It can change Accept-Language, but not remove it.
_BROWSER_HEADERS = frozenset({b"origin", b"sec-fetch-site", b"accept-language"})
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def is_from_page(fields: Mapping[bytes, bytes]) -> bool:
    """Whether a page caused the request with these headers, and neither a program nor an address typed by hand."""
    site = fields.get(b"sec-fetch-site")
    if b"origin" in fields or site not in (None, b"none"):
        return True
    if _LOOPBACK_HOST.fullmatch(fields.get(b"host", b"")):
        return False
    # After DNS rebinding, a page's GET has no Origin or Sec-Fetch header, and only Accept-Language gives it away.
    # Node's fetch sends Accept-Language too, but it also sends Sec-Fetch-Mode.
    return site is not None or (b"accept-language" in fields and b"sec-fetch-mode" not in fields)


def refusing_pages(app: App) -> App:
    def guarded(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        fields = scope["headers"].fields
        if not fields.keys().isdisjoint(_BROWSER_HEADERS) and is_from_page(fields):
            detail = (
                "This service has no root key, so it refuses what may come from a web page. "
                "Call it from a program, at 127.0.0.1 or localhost, with no Origin or Sec-Fetch-Site header."
            )
            raise Problem(403, "browser-refused", detail)
        return app(scope, receive, send)

    return guarded
