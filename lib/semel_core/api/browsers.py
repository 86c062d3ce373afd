"""Keeps web pages out of a service that has no root key.

Binding loopback keeps other machines out, but not a page that is open in this machine's browser.
"""

import re
from collections.abc import Awaitable, Mapping

from semel_core.api.asgi import App, Receive, Scope, Send
from semel_core.api.problems import Problem

# A page can change its Accept-Language, but cannot leave it out. The other two it cannot touch.
_SIGNS = frozenset({b"origin", b"sec-fetch-site", b"accept-language"})
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def is_from_page(fields: Mapping[bytes, bytes]) -> bool:
    """Whether a page caused the request with these headers, and neither a program nor an address typed by hand."""
    site = fields.get(b"sec-fetch-site")
    if b"origin" in fields or site not in (None, b"none"):
        return True
    if _LOOPBACK_HOST.fullmatch(fields.get(b"host", b"")):
        return False
    # A page whose own name has been pointed at this machine reads without Origin or any Sec-Fetch header. Programs
    # may use other names too, and the one that sends Accept-Language, Node's fetch, adds a lone Sec-Fetch-Mode.
    return site is not None or (b"accept-language" in fields and b"sec-fetch-mode" not in fields)


def refusing_pages(app: App) -> App:
    def guarded(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        fields = scope["headers"].fields
        if not fields.keys().isdisjoint(_SIGNS) and is_from_page(fields):
            detail = (
                "This service has no root key, so it refuses what may come from a web page. "
                "Call it from a program, at 127.0.0.1 or localhost, with no Origin or Sec-Fetch-Site header."
            )
            raise Problem(403, "browser-refused", detail)
        return app(scope, receive, send)

    return guarded
