"""Parses the store's URL and flags into which Redis to use and how to log in."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import Connection, parse_url

from semel.errors import SemelError

TopologyKind = Literal["standalone", "sentinel", "cluster"]

DEFAULT_PORTS = {"standalone": 6379, "sentinel": 26379, "cluster": 6379}
URL_FORMS = {
    "standalone": "redis[s]://HOST:PORT, unix:///PATH",
    "sentinel": "redis[s]+sentinel://HOST:PORT,HOST:PORT/MASTER",
    "cluster": "redis[s]+cluster://HOST:PORT,HOST:PORT",
}
_KINDS: dict[str, TopologyKind] = {
    **dict.fromkeys(("redis", "rediss", "unix"), "standalone"),
    **dict.fromkeys(("redis+sentinel", "rediss+sentinel"), "sentinel"),
    **dict.fromkeys(("redis+cluster", "rediss+cluster"), "cluster"),
}


@dataclass(frozen=True)
class RedisOptions:
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sentinel_user: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    replicas: int | None = None
    disposable: bool = False  # The user accepts that Redis may lose confirmed writes.
    maxmemory: int | None = None  # Each primary's limit, for a server whose INFO shows none or a higher one.
    maxmemory_policy: str | None = None  # This is used where INFO shows no policy.


class Address(NamedTuple):
    host: str  # For a Unix socket this is its path, and the port is 0.
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


@dataclass(frozen=True)
class Login:
    """The arguments of a redis-py connection, but for the address."""

    arguments: Mapping[str, Any] = field(repr=False)

    def options(self, address: Address) -> Connection:
        """The arguments as redis-py understands them, defaults included. This object is never connected."""
        where = {"host": address.host, "port": address.port} if address.port else {"path": address.host}
        arguments: dict[str, Any] = {**self.arguments, **where, "protocol": 2, "socket_timeout": None}
        return cast(Connection, arguments.pop("connection_class", Connection)(**arguments))


@dataclass(frozen=True)
class Target:
    kind: TopologyKind
    seeds: tuple[Address, ...]
    master: str
    login: Login
    sentinel_login: Login
    options: RedisOptions


def parse_target(url: str, password: str | None, options: RedisOptions) -> Target:
    try:
        target = _parse(url.strip(), password, options)
        target.login.options(target.seeds[0])  # the URL's query may have a parameter that redis-py lacks
    except (ValueError, TypeError) as error:
        raise SemelError(f"the Redis URL is not usable: {error}") from error
    if options.replicas is not None and target.kind != "standalone":
        raise SemelError(f"--redis-replicas is for a plain URL: a {target.kind} says itself which replicas count")
    if (options.sentinel_user or options.sentinel_password) and target.kind != "sentinel":
        raise SemelError(f"a login for sentinels needs a URL of the form {URL_FORMS['sentinel']}")
    return target


def _parse(url: str, password: str | None, options: RedisOptions) -> Target:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if (kind := _KINDS.get(scheme)) is None:
        raise ValueError(f"its forms are {', '.join(URL_FORMS.values())}")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    user, at, hosts = authority.rpartition("@")
    master = ""
    if kind == "sentinel":
        master, slash, path = path.partition("/")  # a database's number may follow
    if (kind == "sentinel" and not master) or (kind == "cluster" and path) or (kind == "standalone" and "," in hosts):
        raise ValueError(f"its forms are {', '.join(URL_FORMS.values())}")
    seeds = (Address(unquote(slash + path), 0),) if scheme == "unix" else _addresses(hosts, DEFAULT_PORTS[kind])

    from_url = parse_url(f"{scheme.partition('+')[0]}://{user}{at}host{slash}{path}?{query}")
    if scheme != "unix" and path and "db" not in from_url:
        raise ValueError("its path is not a database's number")
    arguments = {"password": password, **from_url, **_tls_files(scheme, options)}
    arguments = {name: value for name, value in arguments.items() if name not in ("host", "path")}
    for_sentinels = {**arguments, "db": 0, "username": options.sentinel_user, "password": options.sentinel_password}
    return Target(kind, seeds, unquote(master), Login(arguments), Login(for_sentinels), options)


def _addresses(hosts: str, default_port: int) -> tuple[Address, ...]:
    addresses = []
    for host in hosts.split(","):
        parts = urlsplit(f"//{host.strip()}")
        try:
            port = parts.port
        except ValueError:  # Its text could show the start of a password that was taken for a port.
            raise ValueError("a port is not a number, or the password needs percent-encoding") from None
        if not parts.hostname:
            raise ValueError("a host is missing")
        addresses.append(Address(parts.hostname, port or default_port))
    return tuple(addresses)


def _tls_files(scheme: str, options: RedisOptions) -> dict[str, Any]:
    named = {"ssl_ca_certs": options.ca_file, "ssl_certfile": options.cert_file, "ssl_keyfile": options.key_file}
    paths = {name: str(path) for name, path in named.items() if path}
    if not paths:
        return {}
    if not scheme.startswith("rediss"):
        raise ValueError("with a CA file or a client certificate, it must begin with rediss")
    if options.key_file and not options.cert_file:
        raise SemelError("--redis-key-file needs --redis-cert-file")
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        raise SemelError(f"the TLS files for Redis ({', '.join(paths.values())}) are not usable: {error}") from error
    # Without this flag, OpenSSL trusts an issuing CA only if it also has that CA's root.
    return {**paths, "ssl_include_verify_flags": [ssl.VERIFY_X509_PARTIAL_CHAIN]}
