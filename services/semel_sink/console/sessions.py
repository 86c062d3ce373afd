"""Console sessions. They are signed and not stored, so any replica can check one. No I/O.

Browsers send a host's cookies to all of its ports. So a session's pages are under a random path, and its cookie is
for that path alone: a server on another port cannot name the path, and never gets the cookie.
"""

import hmac
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

ROOT = "/console"
SESSION_SECONDS = 8 * 3600  # One on-call shift.
ID_BYTES = 12  # Too long to guess, and short enough for a URL.


@dataclass(frozen=True)
class Session:
    id: str
    expires: int
    # The sign-in token signs the session, so the session ends when that token's root key is withdrawn.
    token: str = field(repr=False)

    @property
    def path(self) -> str:
        return f"{ROOT}/~{self.id}"

    @property
    def cookie(self) -> str:
        return f"{self.expires}.{self._sign('cookie')}"

    @property
    def form_token(self) -> str:
        return self._sign("form")

    def _sign(self, purpose: str) -> str:
        return hmac.digest(self.token.encode(), f"console.{purpose}.{self.id}.{self.expires}".encode(), "sha256").hex()


def begin(given: str, tokens: Iterable[str], now: float) -> Session | None:
    for token in tokens:
        if same(given.strip(), token):
            return Session(secrets.token_urlsafe(ID_BYTES), int(now) + SESSION_SECONDS, token)
    return None


def recognise(session_id: str, cookie: str, tokens: Iterable[str], now: float) -> Session | None:
    try:
        expires = int(cookie.partition(".")[0])
    except ValueError:
        return None
    candidates = (Session(session_id, expires, token) for token in tokens)
    return next((session for session in candidates if now < expires and same(cookie, session.cookie)), None)


def is_same_origin(headers: Mapping[str, str]) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback, and Origin with every POST. Programs send neither."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
