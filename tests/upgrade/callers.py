"""The ways in which requests name their callers, and how the release's rules compare with today's."""

import base64
import itertools
import uuid
from dataclasses import dataclass

import jwt

_order_numbers = itertools.count(1)


def random_key():
    return str(uuid.uuid4())


def plain_key():
    return f"order-{next(_order_numbers)}"


def basic(user):
    return "Basic " + base64.b64encode(f"{user}:password".encode()).decode()


def unverified_jwt(user):
    return "Bearer " + jwt.encode({"iss": "issuer", "sub": user}, "s" * 32)


@dataclass
class Callers:
    """Two users' headers."""

    ann: dict
    bob: dict


def _callers(headers_of):
    return Callers(headers_of("ann"), headers_of("bob"))


# The release counted the same headers as today's rules do.
COUNTED_ALIKE = {
    "token": _callers(lambda user: {"Authorization": f"Bearer {user}"}),
    "basic": _callers(lambda user: {"Authorization": basic(user)}),
    "jwt": _callers(lambda user: {"Authorization": unverified_jwt(user)}),
    "session": _callers(lambda user: {"Cookie": f"sid={user}"}),
    "two-cookies": _callers(lambda user: {"Cookie": f"sid={user}; cart=7"}),
    "api-key": _callers(lambda user: {"X-Api-Key": user}),
    "api-key-and-session": _callers(lambda user: {"X-Api-Key": "shop", "Cookie": f"sid={user}"}),
    "token-and-tenant": _callers(lambda user: {"Authorization": "Bearer shop", "X-Tenant-Id": user}),
    "host": _callers(lambda user: {"Host": f"{user}.shop.example"}),
    "anonymous": Callers({}, {"Authorization": "Bearer bob"}),
}

# The release counted more than today's rules do.
COUNTED_MORE = {
    "session-and-analytics": _callers(lambda user: {"Cookie": f"sid={user}; _ga=GA1.1.7"}),
    "client-certificate": _callers(lambda user: {"X-Forwarded-Client-Cert": f"Hash=ab12;URI=spiffe://shop/{user}"}),
}

# The release took Ann and Bob for one caller. Today's rules count the unknown header only with a plain key.
COUNTED_LESS = {
    "site-login-and-session": _callers(lambda user: {"Authorization": basic("site"), "Cookie": f"sid={user}"}),
    "unknown-header": _callers(lambda user: {"X-Business-Id": user}),
}

ALL_CALLERS = COUNTED_ALIKE | COUNTED_MORE | COUNTED_LESS
CASES = [
    (kind, make_key)
    for kind in ALL_CALLERS
    for make_key in (random_key, plain_key)
    if (kind, make_key) != ("unknown-header", random_key)
]
