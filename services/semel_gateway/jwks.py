"""Verifying bearer tokens against an issuer's published keys. Imported only for a policy with `scope.jwt`."""

import asyncio
import math
import time

import jwt
import msgspec
import structlog

from semel_core.config.policy_settings import JwtSettings
from semel_core.http import Pool, split_url

log = structlog.get_logger()

REFRESH_SECONDS = 300.0  # how long a key that the issuer has withdrawn is still trusted
FETCH_PAUSE_SECONDS = 5.0  # between fetches, so that tokens with made-up key ids cannot flood the issuer
FETCH_SECONDS = 3.0  # a request may be waiting for it
MAX_JWKS_BYTES = 2**20
MAX_KEYS = 64  # a token without a key id is tried against each
MAX_REMEMBERED_BYTES = 2 * 2**20  # of verified tokens: checking a signature costs more than the rest of a request
CLOCK_SKEW_SECONDS = 30


class _KeySet(msgspec.Struct):
    keys: list[dict[str, object]]


class TokenVerifier:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        origin, self._target = split_url(settings.jwks_uri)
        self._issuer = Pool(origin, max_idle=0)
        self._keys: list[jwt.PyJWK] = []
        self._fetching = asyncio.Lock()
        self._next_fetch_at = 0.0
        self._verified: dict[bytes, tuple[bytes, float]] = {}  # by Authorization header: claims, and their expiry
        self._verified_bytes = 0

    async def verify(self, authorization: bytes) -> bytes | None:
        """The claims that name the caller, as a JSON array sorted by claim name. None unless the token is good."""
        claims, expires_at = self._verified.get(authorization, (None, 0.0))
        if time.time() < expires_at:
            return claims
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        try:
            payload = await self._decode(token.strip())
        except jwt.PyJWTError:
            return None
        values = [payload.get(name) for name in sorted(set(self._settings.claims))]
        if None in values or "" in values:
            return None
        claims = msgspec.json.encode(values, order="sorted")
        self._verified_bytes += len(authorization) + len(claims)
        if self._verified_bytes > MAX_REMEMBERED_BYTES:
            self._forget_tokens()
        expiry = payload.get("exp", math.inf)
        self._verified[authorization] = (claims, expiry if isinstance(expiry, int | float) else 0.0)
        return claims

    async def keep_refreshing(self) -> None:
        while True:
            await self._refresh()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _decode(self, token: bytes) -> dict[str, object]:
        key_id = jwt.get_unverified_header(token).get("kid")
        if not self._keys_for(key_id):
            await self._refresh()
        settings = self._settings
        for key in self._keys_for(key_id):
            try:
                # The algorithm is the key's, never the one that the token asks for.
                return jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    audience=settings.audience,
                    issuer=settings.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
        raise jwt.InvalidSignatureError

    def _keys_for(self, key_id: object) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _refresh(self) -> None:
        """Fetch the keys, unless that was just done. If it fails, the last good ones stay."""
        async with self._fetching:
            if time.monotonic() < self._next_fetch_at:
                return
            try:
                self._keys = await self._fetch()
                self._forget_tokens()
            except Exception as error:  # whatever the issuer sends, it must not stop the gateway
                log.warning("jwks_unavailable", error=str(error))
            self._next_fetch_at = time.monotonic() + FETCH_PAUSE_SECONDS

    async def _fetch(self) -> list[jwt.PyJWK]:
        host = self._issuer.origin.authority
        headers = [(b"host", host), (b"accept", b"application/json"), (b"user-agent", b"semel-gateway")]
        deadline = time.monotonic() + FETCH_SECONDS
        with await self._issuer.request(b"GET", self._target, headers, deadline=deadline) as response:
            body, _ = await response.read(MAX_JWKS_BYTES)
        if response.status != 200 or len(body) > MAX_JWKS_BYTES:
            raise ValueError(f"jwksUri must answer 200 with at most {MAX_JWKS_BYTES} bytes; got {response.status}")
        published = msgspec.json.decode(body, type=_KeySet).keys
        # Anyone could sign with a shared secret or a private key that has been published.
        usable = [key for key in published if key.get("use", "sig") == "sig" and not key.keys() & {"k", "d"}]
        return jwt.PyJWKSet(usable[:MAX_KEYS]).keys

    def _forget_tokens(self) -> None:
        self._verified.clear()
        self._verified_bytes = 0
