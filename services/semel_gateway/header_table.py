"""Common headers, which a sealed response holds by their index. Stored records depend on these: only append.

Each name is here in both usual spellings, because a replay keeps the app's letter case.
"""

from semel_core.api.asgi import Header

_NAMES = b"""
    Content-Type Content-Length Server Location Cache-Control ETag Etag Last-Modified Expires Pragma Vary Allow Link
    Content-Encoding Content-Language Content-Location Content-Disposition Retry-After X-Request-Id X-Request-ID
    X-Correlation-Id Request-Id X-Runtime X-Powered-By Server-Timing Strict-Transport-Security Content-Security-Policy
    Referrer-Policy Permissions-Policy X-Content-Type-Options X-Frame-Options X-XSS-Protection
    Cross-Origin-Opener-Policy Cross-Origin-Resource-Policy Access-Control-Allow-Origin
    Access-Control-Allow-Credentials Access-Control-Allow-Headers Access-Control-Allow-Methods
    Access-Control-Expose-Headers
""".split()

_HEADERS = (
    (b"Date", b""),  # a replay has its own
    (b"Content-Type", b"application/json"),
    (b"Content-Type", b"application/json; charset=utf-8"),
    (b"Content-Type", b"application/json;charset=UTF-8"),
    (b"Content-Type", b"application/problem+json"),
    (b"Content-Type", b"text/html; charset=utf-8"),
    (b"Content-Type", b"text/plain; charset=utf-8"),
    (b"Content-Length", b"0"),
    (b"Content-Encoding", b"gzip"),
    (b"Server", b"nginx"),
    (b"Server", b"uvicorn"),
    (b"Server", b"gunicorn"),
    (b"Server", b"Kestrel"),
    (b"X-Powered-By", b"Express"),
    (b"Cache-Control", b"no-store"),
    (b"Cache-Control", b"no-cache"),
    (b"Cache-Control", b"private, no-store"),
    (b"Cache-Control", b"max-age=0, private, must-revalidate"),
    (b"Cache-Control", b"no-cache, no-store, max-age=0, must-revalidate"),
    (b"Pragma", b"no-cache"),
    (b"Expires", b"0"),
    (b"Vary", b"Accept"),
    (b"Vary", b"Accept-Encoding"),
    (b"Vary", b"Cookie"),
    (b"Vary", b"Origin"),
    (b"Strict-Transport-Security", b"max-age=31536000; includeSubDomains"),
    (b"Referrer-Policy", b"no-referrer"),
    (b"Referrer-Policy", b"same-origin"),
    (b"Referrer-Policy", b"strict-origin-when-cross-origin"),
    (b"X-Content-Type-Options", b"nosniff"),
    (b"X-Frame-Options", b"DENY"),
    (b"X-Frame-Options", b"SAMEORIGIN"),
    (b"X-XSS-Protection", b"0"),
    (b"Cross-Origin-Opener-Policy", b"same-origin"),
    (b"Access-Control-Allow-Origin", b"*"),
    (b"Access-Control-Allow-Credentials", b"true"),
)

NAMES: tuple[bytes, ...] = tuple(spelling for name in _NAMES for spelling in (name, name.lower()))
HEADERS: tuple[Header, ...] = tuple((spelling, value) for name, value in _HEADERS for spelling in (name, name.lower()))
