"""What a header or a key says about the caller. No I/O.

A credential is *steady* if one caller's retries all carry the same one, as they do an API key. Only steady ones can
show that two requests come from different callers, so whatever is in doubt here counts as not steady.
"""

import base64
import re

import msgspec

from semel_gateway.well_known import describes_attempt

# This is generous on purpose. A header that is wrongly counted turns a replay into a 422, and one that is wrongly left
# out shares a response.
_suggests_caller = re.compile(
    rb"""auth|token|key|secret|passw|passphrase|passcode|credential|session|cookie|cert|jwt|bearer|oidc|saml|assertion
    |signature|hmac|ticket|licen[cs]e|login|user|account|tenant|identity|principal|subject|email|customer|consumer
    |member|owner|merchant|partner|vendor|seller|company|organi[sz]ation|workspace|project|team|realm|group|role
    |caller|impersonat|behalf|subscri|spiffe|stripe-context|(client|app|application|device|shop|store|site|org)-?id
    |client-(name|([si]-)?dn)|shop-domain|(^|-)(org|uid|sid|sub|upn|actor|sudo|pass|pin|otp|access|(act|run)-as)(-|$)""",
    re.VERBOSE,
).search
_may_change_between_retries = re.compile(
    rb"""sign|hmac|hash|digest|checksum|proof|nonce|cookie|saml|assertion|ticket|passcode|captcha|turnstile|challenge
    |attest|integrity|verif|one-?time|2fa|mfa|time|date|expir|session(?!-?(token|key))|request-?token|transaction-?token
    |userinfo|claims|payload|oidc-data|client-principal$|(^|-)(sid|sig|mac|t?otp|pin|code|ts|exp|iat|jti|ip)(-|$)""",
    re.VERBOSE,
).search
# After these schemes comes a token that is sent as it is. After others, such as Negotiate, it is made for each request.
_TOKEN_SCHEMES = frozenset(b"basic bearer token apikey api-key api_key key dpop jwt oauth ssws bot".split())
# These parameters name the signer in Digest, OAuth 1, Hawk, HTTP Signatures, AWS's SigV4 and Rails's Token.
_steady_parameters = re.compile(
    rb'(?:^|[ ,])(?:(?:username|oauth_consumer_key|oauth_token|id|keyid|token)="?([^",]*)|credential=([^/,&]*))', re.I
).findall
_is_token = re.compile(rb"[^ ,=]+=*").fullmatch
_is_jwt = re.compile(rb"ey[\w-]+\.([\w-]*)=*\.[\w.=-]*").fullmatch  # an encrypted one too
_is_expiring_token = re.compile(rb"v[1-4]\.(local|public)\.|gAAAAA").match  # PASETO and Fernet

# X-Forwarded-Client-Cert has an element for each hop, made of pairs. A quoted value may hold either separator.
_elements = re.compile(rb'(?:[^,\n"]++|"(?:[^"\\]++|\\.)*+"?)++').findall
_pairs = re.compile(rb'(?:[^;"]++|"(?:[^"\\]++|\\.)*+"?)++').findall
_is_certificate = re.compile(rb" *(hash|cert|chain)=", re.I).match
_is_name = re.compile(rb' *(uri|dns|subject)="?[^"]', re.I).match

# Versions 3 and 5 are digests of a name, so two callers may well make the same one.
_find_random_uuid = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[1467][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}", re.I).search
_without_digests = re.compile(
    r"(?<![0-9a-z])([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40,})(?![0-9a-z])", re.I
).sub
_long_runs = re.compile(r"[0-9A-Za-z+/_-]{16,}").findall
_switches = re.compile(r"[0-9](?=[A-Za-z])|[A-Za-z](?=[0-9])|[a-z](?=[A-Z])|[A-Z](?=[A-Z][a-z])").findall
_signs_of_text = re.compile(r"[-_]|[A-Z][a-z]{3,}|(?![a-f]{5})[a-z]{5,}").findall  # separators and words
MIN_SWITCHES = 6  # between digits, capitals and small letters, beyond one for each sign of text
MIN_UUID_CHARACTERS = 8  # different ones, which a counter in the shape of a UUID lacks


class _Subject(msgspec.Struct):
    sub: str | int
    iss: str = ""


_decode_subject = msgspec.json.Decoder(_Subject).decode


def is_credential(name: bytes) -> bool:
    """`name` is in lower case, with `-` for `_`."""
    return bool(_suggests_caller(name)) and not describes_attempt(name)


def is_steady(name: bytes) -> bool:
    return not _may_change_between_retries(name)


def looks_random(key: str) -> bool:
    """Whether no other caller would pick this key by accident. A hexadecimal run as long as a SHA digest is not."""
    if (uuid := _find_random_uuid(key)) and len(set(uuid[0])) >= MIN_UUID_CHARACTERS:
        return True
    runs = _long_runs(_without_digests(" ", key))
    return any(len(_switches(run)) - len(_signs_of_text(run)) >= MIN_SWITCHES for run in runs)


def read_credential(value: bytes) -> tuple[object, tuple[bytes, object] | None]:
    """The steady part of a credential, and the kind of login and the user that it names. Neither is verified."""
    scheme, _, rest = value.partition(b" ")
    token, scheme = (rest.strip(), scheme.lower()) if rest else (value, b"")
    if jwt := _is_jwt(token):
        subject = _jwt_subject(jwt[1])
        return subject, subject and (b"jwt", subject)
    if _is_expiring_token(token):
        return None, None
    if not _is_token(token):
        return _steady_parameters(token), None
    if scheme == b"basic" and (user := _basic_user(token)):
        return token, (b"basic", user)
    return (token if not scheme or scheme in _TOKEN_SCHEMES else None), None


def steady_part(value: bytes) -> object:
    """Of a header other than Authorization, which may carry a JWT all the same."""
    token = value.rpartition(b" ")[2]
    return read_credential(token)[0] if _is_jwt(token) or _is_expiring_token(token) else value


def client_certificate(value: bytes) -> tuple[bytes, list[list[bytes]]]:
    """What counts of X-Forwarded-Client-Cert, and its steady part. A proxy's replicas each have their own hash."""
    counted, steady = [], []
    for element in _elements(value):
        steady.append([pair for pair in _pairs(element) if not _is_certificate(pair)])
        # Where an element names nobody, its certificate is all that tells callers apart.
        counted.append(b";".join(steady[-1]) if any(map(_is_name, steady[-1])) else element)
    return b",".join(counted), steady


def _jwt_subject(payload: bytes) -> tuple[str, str] | None:
    try:
        subject = _decode_subject(base64.urlsafe_b64decode(payload + b"=="))
    except (ValueError, RecursionError):
        return None
    return (subject.iss, str(subject.sub)) if subject.sub != "" else None


def _basic_user(token: bytes) -> bytes | None:
    try:
        user, _, password = base64.b64decode(token).partition(b":")
    except ValueError:
        return None
    # With no password, the user is an API key, which one caller may replace between retries.
    return user.lower() if password else None
