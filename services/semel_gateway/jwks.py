"""Verifying bearer tokens against an issuer's published keys. Imported only for a policy with `scope.jwt`."""

import asyncio
import math
import time
from typing import NamedTuple

import jwt
import msgspec
import structlog
from cachetools import FIFOCache

from semel_core.config.policy_settings import JwtSettings
from semel_core.http import Pool, split_url

log = structlog.get_logger()

REFRESH_SECONDS = 300.0  # A key that the issuer has withdrawn is trusted for up to this long.
FETCH_PAUSE_SECONDS = 5.0  # Fetches are this far apart, so that made-up key ids cannot flood the issuer.
FETCH_SECONDS = 3.0  # This is short because a request may be waiting for the fetch.
MAX_JWKS_BYTES = 2**20
MAX_KEYS = 64  # A token without a key id is tried against every key.
MAX_CACHED_BYTES = 2 * 2**20  # Verified tokens are cached, since a signature costs more than the rest of a request.
CLOCK_SKEW_SECONDS = 30


class _KeySet(msgspec.Struct):
    keys: list[dict[str, object]]


class _VerifiedToken(NamedTuple):
    claims: bytes
    expires_at: float
    size: int  # The bytes of the claims and of the Authorization header, which is the cache's key.


class TokenVerifier:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        origin, self._target = split_url(settings.jwks_uri)
        self._issuer = Pool(origin, max_idle=0)
        self._keys: list[jwt.PyJWK] = []
        self._fetching = asyncio.Lock()
        self._next_fetch_at = 0.0
        self._verified = FIFOCache[bytes, _VerifiedToken](MAX_CACHED_BYTES, getsizeof=lambda token: token.size)

    async def verify(self, authorization: bytes) -> bytes | None:
        """The claims that name the caller, as a JSON array sorted by claim name. None unless the token is good."""
        cached = self._verified.get(authorization)
        if cached and time.time() < cached.expires_at:
            return cached.claims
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
        expiry, size = payload.get("exp", math.inf), len(authorization) + len(claims)
        if isinstance(expiry, int | float) and size <= MAX_CACHED_BYTES:
            self._verified[authorization] = _VerifiedToken(claims, expiry, size)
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
                self._verified.clear()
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
