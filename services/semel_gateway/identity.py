"""Who the caller is, for the store to decide on. Stored digests depend on these forms. No I/O.

`whole` is everything that might name the caller. It must be equal for a replay.

    identified by the scope:  ["scope", identified_by, hosts, [each scope header's value, by name], JSON claims or nil]
    otherwise:                ["credentials", hosts, [[header, value], ...], [cookie, ...]], both sorted by name

`steady` is what cannot change between one caller's retries: [hosts, [[header, its steady part], ...]].

`hosts` holds the names in Host and X-Forwarded-Host. A scope's `identified_by` is the first 8 bytes of SHA-256 over
the MessagePack array ["semel.scope.1", hosts, [header name, ...], [issuer, [claim name, ...]] or nil].
Because the hosts are part of it, one user id under two host names neither shares a response nor runs a request twice.
"""

import re
from enum import IntEnum
from hashlib import sha256

import msgspec

from semel_core.config.policy_settings import StaticSettings
from semel_core.http.headers import cached_by_name
from semel_core.store.records import UNIDENTIFIED
from semel_gateway import credentials
from semel_gateway.well_known import describes_attempt, is_neutral_cookie, is_standard_header

CLIENT_CERTIFICATE = b"x-forwarded-client-cert"
_HOST_HEADERS = (b"host", b"x-forwarded-host")

_host_name = re.compile(rb"(?!\[|[0-9.]++(?::|\Z))[^:]*").match  # without the port; no match for an IP address
_is_neutral_cookie = cached_by_name(is_neutral_cookie)
_encode = msgspec.msgpack.Encoder().encode


class Role(IntEnum):
    """What a header says about the caller."""

    NOTHING = 0
    UNKNOWN = 1  # it counts beside a key that two callers might both pick
    CHANGING = 2  # a credential that may differ between retries
    STEADY = 3


class Caller(msgspec.Struct, gc=False):
    whole: object
    steady: object
    identified_by: bytes
    user: tuple[bytes, object] | None  # the kind of login in Authorization, and the user that it names
    headers: list[bytes]  # the names of those that counted


class Callers:
    def __init__(self, static: StaticSettings) -> None:
        scope = static.scope
        self._headers = sorted({name.lower().encode() for name in scope.headers})
        self._jwt = (scope.jwt.issuer, sorted(set(scope.jwt.claims))) if scope.jwt else None
        self._cookies = {name.encode() for name in scope.cookies}
        self._fingerprinted = {name.lower().encode() for name in static.fingerprint_headers}
        self._ignored = (static.idempotency_header.lower().encode(), b"cookie")
        self._role = cached_by_name(self._find_role)

    def identify(self, fields: dict[bytes, bytes], key: str, claims: bytes | None) -> Caller:
        """`claims` are those of a verified token."""
        hosts = (_host(fields.get(b"host", b"")), _host(fields.get(b"x-forwarded-host", b"")))
        role_of, headers, steady, user, random_key = self._role, [], [], None, None
        for name in sorted(filter(role_of, fields)):
            value, role, part = fields[name], role_of(name), None
            if role is Role.UNKNOWN:
                if random_key is None:
                    random_key = credentials.looks_random(key)
                if random_key:
                    continue
            elif name == b"authorization":
                part, user = credentials.read_credential(value)
            elif name == CLIENT_CERTIFICATE:
                value, part = credentials.client_certificate(value)
            elif name.endswith(b"authorization"):
                part = credentials.read_credential(value)[0]
            elif role is Role.STEADY:
                part = credentials.steady_part(value)
            headers.append((name, value))
            if part:
                steady.append((name, part))

        if self._headers or self._jwt:
            values = [fields.get(name) for name in self._headers]
            if all(values) and (claims or not self._jwt):
                identified_by = sha256(_encode(("semel.scope.1", hosts, self._headers, self._jwt))).digest()[:8]
                whole = ("scope", identified_by, hosts, values, claims)
                return Caller(whole, (hosts, steady), identified_by, None, self._headers)
        cookies = self._credential_cookies(fields[b"cookie"]) if b"cookie" in fields else []
        names = [name for name, _ in headers] + [b"cookie"] * bool(cookies)
        return Caller(("credentials", hosts, headers, cookies), (hosts, steady), UNIDENTIFIED, user, names)

    def _find_role(self, name: bytes) -> Role:
        dashed = name.replace(b"_", b"-")
        if name in self._ignored:
            return Role.NOTHING
        if name in self._headers:
            return Role.STEADY
        if credentials.is_credential(dashed):
            return Role.STEADY if credentials.is_steady(dashed) else Role.CHANGING
        known = name in _HOST_HEADERS or name in self._fingerprinted
        return Role.NOTHING if known or describes_attempt(dashed) or is_standard_header(dashed) else Role.UNKNOWN

    def _credential_cookies(self, header: bytes) -> list[bytes]:
        cookies = list(filter(None, map(bytes.strip, header.replace(b"\n", b";").split(b";"))))
        counted = [cookie for cookie in cookies if _cookie_name(cookie) in self._cookies] if self._cookies else []
        # An app ends a session by emptying its cookie, which then names nobody.
        if not any(cookie.partition(b"=")[2].strip(b' "') for cookie in counted):
            counted = [cookie for cookie in cookies if not _is_neutral_cookie(_cookie_name(cookie))]
        # The sort is stable: of two cookies with one name, apps take the first or the last.
        return sorted(counted, key=_cookie_name)


def _cookie_name(cookie: bytes) -> bytes:
    return cookie.partition(b"=")[0].rstrip()


@cached_by_name
def _host(value: bytes) -> bytes:
    match = _host_name(value)
    return match[0].lower().removesuffix(b".") if match else b""
