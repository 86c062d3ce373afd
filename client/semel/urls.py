"""From a URL to where to connect and what to ask for."""

import re
import string
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import idna

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f]*:[0-9a-f:.]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
# Includes "%", so that what is already percent-encoded stays as it is.
_SAFE_IN_TARGET = "".join(set(string.punctuation) - set('"<>\\^`{|}'))


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> bytes:
        """The value of the Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}").encode()

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority.decode()}"


def split_url(url: str) -> tuple[Origin, bytes]:
    """The origin and the request target. Raises ValueError, without quoting the URL, which may hold a secret."""
    if _CONTROL_CHARACTER.search(url):
        raise ValueError("the URL holds a control character")
    try:
        parts = urlsplit(url)
        port = parts.port
        host = parts.hostname or ""
        if not host.isascii():
            # The standard library's older IDNA turns some names into those of other owners, such as "ß" into "ss".
            host = idna.encode(host, uts46=True).decode()
    except ValueError:
        raise ValueError("the URL's host or port is not valid") from None
    if parts.scheme not in _DEFAULT_PORTS or not host:
        raise ValueError("the URL must start with http:// or https:// and a host")
    if port == 0 or not _HOST.fullmatch(host):
        raise ValueError("the URL's host or port is not valid")
    if parts.username is not None:
        raise ValueError("the URL must not hold a user name or password")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme]), quote(target, _SAFE_IN_TARGET).encode()
