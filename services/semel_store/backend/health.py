"""What a server's INFO says of its fitness. No I/O."""

import re
from typing import NamedTuple

from semel_store.backend.calls import BackendError
from semel_store.backend.target import URL_FORMS, Address, Target

RESPONSIVE_LAG_SECONDS = 1  # a replica reports once a second
_BUFFERS = ("mem_clients_normal", "mem_not_counted_for_evict")

# Tools that copy the data, such as `redis-cli --replica`, show as replicas with port 0. None can take over.
_ONLINE_REPLICA = re.compile(r"^slave\d+:(?:ip=([^,]*))?.*port=([1-9]\d*),state=online.*lag=(\d+)", re.MULTILINE)
_PORT_OF_REPLICA = re.compile(r"^slave\d+:.*port=(\d+)", re.MULTILINE)


class Unfit(BackendError):
    """The server is set up in a way that the store must not run on."""


class Demoted(BackendError):
    """The server that was taken for a primary is a replica."""


class Health(NamedTuple):
    used_bytes: int
    buffer_bytes: int  # the part of that which holds commands and replies for a moment
    max_bytes: int  # 0 if there is no limit
    online_replicas: int
    responsive_replicas: list[Address]
    caution: str | None  # How the server could lose a write, although the store accepts it.


def info_fields(info: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in info.decode(errors="replace").splitlines() if ":" in line)


def read_health(info: bytes, fsync: str | None, address: Address, target: Target, expected_replicas: int) -> Health:
    """Raises Unfit, with all that is wrong. `fsync` is the server's `appendfsync`, or None if it hides CONFIG."""
    fields, text = info_fields(info), info.decode(errors="replace")
    if "sentinel_masters" in fields:
        raise Unfit(f"{address} is a sentinel; give the URL as {URL_FORMS['sentinel']}")
    if fields.get("cluster_enabled") == "1" and target.kind != "cluster":
        raise Unfit(f"Redis at {address} is part of a cluster; give the URL as {URL_FORMS['cluster']}")
    if not fields.get("role") or not fields.get("used_memory", "").isdecimal():
        raise Unfit(f"Redis at {address} does not show both role and used_memory in INFO, and the store needs them")
    if fields["role"] != "master":
        raise Demoted(f"Redis at {address} is a replica, not a primary", interrupted=True)

    options = target.options
    online = _ONLINE_REPLICA.findall(text)
    is_loading = fields.get("loading") == "1"  # Until it has read its log, Redis shows the log as turned off.
    disk_gap = None if options.disposable or is_loading else _disk_gap(fields, fsync)
    faults = [_eviction_fault(fields.get("maxmemory_policy") or options.maxmemory_policy)]
    shown_limit = int(fields["maxmemory"]) if fields.get("maxmemory", "").isdecimal() else None
    if shown_limit is None and options.maxmemory is None:
        faults.append(
            "shows no maxmemory in INFO, so the store cannot tell when it is nearly full; "
            "give each primary's memory limit with --redis-maxmemory (the chart's redis.maxmemory)"
        )
    if disk_gap and not (expected_replicas or _is_replicated(fields, text)):
        faults.append(
            f"{disk_gap} and no replica, so after a crash a request could run twice and a message be lost; "
            "set appendonly yes and appendfsync always, or add a replica; "
            "if you can afford to lose its data, give --redis-disposable (the chart's redis.disposable)"
        )
    if any(faults):
        raise Unfit(f"Redis at {address} " + ". It also ".join(filter(None, faults)))
    if is_loading:
        raise BackendError(f"Redis at {address} is loading its data", interrupted=True)

    caution = None
    if disk_gap and not online:
        caution = f"{disk_gap} and no replica online, so a crash now could lose confirmed writes"
    elif fsync is None and not online and not options.disposable:
        caution = "hides CONFIG and has no replica online; make sure that it has appendfsync always"
    limit = min(filter(None, (shown_limit, options.maxmemory)), default=0)
    responsive = [Address(host, int(port)) for host, port, lag in online if int(lag) <= RESPONSIVE_LAG_SECONDS]
    buffers = sum(int(fields[name]) for name in _BUFFERS if fields.get(name, "").isdecimal())
    return Health(int(fields["used_memory"]), buffers, limit, len(online), responsive, caution)


def _eviction_fault(policy: str | None) -> str | None:
    if policy is None:
        return (
            "shows no maxmemory_policy in INFO, so the store cannot tell whether it evicts; turn eviction off with "
            "its provider, and say so with --redis-maxmemory-policy noeviction (the chart's redis.maxmemoryPolicy)"
        )
    if policy != "noeviction":
        return (
            f"has maxmemory-policy {policy}, so it may drop key records and messages; "
            "set maxmemory-policy to noeviction"
        )
    return None


def _disk_gap(fields: dict[str, str], fsync: str | None) -> str | None:
    """Why a write may not be on the disk when Redis answers."""
    if "aof_enabled" not in fields:
        return "shows no aof_enabled in INFO"
    if fields["aof_enabled"] != "1":
        return "has appendonly no"
    return None if fsync in ("always", None) else f"has appendfsync {fsync}"


def _is_replicated(fields: dict[str, str], text: str) -> bool:
    """Whether it has a replica, or is in the midst of a failover that will give it one again.

    A primary keeps its replication backlog for `repl-backlog-ttl`, an hour by default, after its last replica has
    left or it was promoted. So a store that starts during a failover judges it as the running ones do.
    """
    if ports := _PORT_OF_REPLICA.findall(text):
        return any(map(int, ports))
    return fields.get("repl_backlog_active") == "1"
