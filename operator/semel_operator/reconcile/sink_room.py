"""Decides whether a sink's config has room, and in which shard. No I/O.

A shard is a ConfigMap and a Secret, each of which Kubernetes limits to 1 MiB. Namespaces share the shards by a dynamic
threshold: one may hold a fixed multiple of the room that is still free, so there is always room for the next.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from semel_core.config import render
from semel_core.config.format import SINK_SHARDS, STATIC_FILE
from semel_core.config.render import Files

# This is Kubernetes' limit on a ConfigMap or a Secret, less room for the fixed part of a shard's index.
MAX_OBJECT_BYTES = 2**20 - 2**10
ALL_BYTES = SINK_SHARDS * MAX_OBJECT_BYTES
# A sink counts as at least this much. That bounds their number, and with it the memory of the services.
MIN_SINK_BYTES = 2**11
MIN_TLS_SINK_BYTES = 2**15  # The trusted certificates of a sink with `tls` take about 1 MiB in the sink service.
MULTIPLE = 4
RESERVED_BYTES = ALL_BYTES // 10  # This is kept for small namespaces, however many large ones there are.
SMALL_BYTES = 32 * MIN_SINK_BYTES  # A namespace is small up to this size.


class Size(NamedTuple):
    """The bytes that a sink takes in a shard's ConfigMap and in its Secret."""

    plain: int = 0
    secret: int = 0
    has_tls: bool = False

    @property
    def weight(self) -> int:
        """What counts towards a namespace's share. The fuller of its two objects is what fills a shard."""
        return max(self.plain, self.secret, MIN_TLS_SINK_BYTES if self.has_tls else MIN_SINK_BYTES)


def size_of(key: str, files: Files) -> Size:
    plain, secret = 2 * len(f'"{key}",'), 0  # The index names a sink twice while it moves.
    for name, text in files.items():
        size = len(render.in_shard(SINK_SHARDS, name)) + len(text)  # Rendered files are ASCII.
        if render.holds_secrets(name):
            secret += size
        else:
            plain += size
    return Size(plain, secret, has_tls='"tls":{' in files.get(render.sink_file(key, STATIC_FILE), ""))


class Room:
    """What each sink holds in each shard. A sink is keyed by "namespace/name"."""

    def __init__(self) -> None:
        self._held: dict[str, dict[int, Size]] = defaultdict(dict)
        self._free = [Size(MAX_OBJECT_BYTES, MAX_OBJECT_BYTES)] * SINK_SHARDS
        self._by_namespace: Counter[str] = Counter()
        self._free_weight = ALL_BYTES

    def hold(self, key: str, shard: int, size: Size | None) -> None:
        """Set what a sink holds in a shard. None gives its room there back."""
        if before := self._held[key].pop(shard, None):
            self._count(key, shard, before, -1)
        if size:
            self._held[key][shard] = size
            self._count(key, shard, size, 1)

    def find(self, key: str, size: Size) -> int | None:
        """Return a shard for the sink at this size, or None. One that it is in already comes first."""
        if not self.is_within_share(key, size):
            return None
        return next((shard for shard in (*self._held[key], *range(SINK_SHARDS)) if self.fits(key, shard, size)), None)

    def fits(self, key: str, shard: int, size: Size) -> bool:
        own, free = self._held[key].get(shard, Size()), self._free[shard]
        return size.plain <= own.plain + max(free.plain, 0) and size.secret <= own.secret + max(free.secret, 0)

    def is_within_share(self, key: str, size: Size) -> bool:
        """Only growth is refused, so a sink keeps what it has when others make its namespace's share shrink."""
        growth = size.weight - max((held.weight for held in self._held[key].values()), default=0)
        free = self._free_weight - growth
        share = max(MULTIPLE * (free - RESERVED_BYTES), min(MULTIPLE * free, SMALL_BYTES))
        return growth <= 0 or self._by_namespace[_namespace(key)] + growth <= share

    def explain_refusal(self, key: str, size: Size) -> str:
        needs = f"This sink's config, with its Secret values, counts as {_kib(size.weight)}"
        smaller = "Shorten its spec or the Secret values that it uses"
        if size.weight > MAX_OBJECT_BYTES:
            return f"{needs}, and one sink may have {_kib(MAX_OBJECT_BYTES)}. {smaller}."
        if self.is_within_share(key, size):
            return f"{needs}, and no piece of the room that all sinks share is that large. {smaller}."
        return (
            f"{needs}, and namespace {_namespace(key)} has used up its share of the {SINK_SHARDS} MiB that all sinks "
            "have. Delete sinks that are not needed, here or in another namespace, or shorten the specs and Secret "
            f"values of large ones. A sink counts as {_kib(MIN_SINK_BYTES)} at least, "
            f"or {_kib(MIN_TLS_SINK_BYTES)} with tls."
        )

    def _count(self, key: str, shard: int, size: Size, sign: int) -> None:
        free = self._free[shard]
        self._free[shard] = Size(free.plain - sign * size.plain, free.secret - sign * size.secret)
        self._by_namespace[_namespace(key)] += sign * size.weight
        self._free_weight -= sign * size.weight


def _namespace(key: str) -> str:
    return key.partition("/")[0]


def _kib(size: int) -> str:
    return f"{-(-size // 2**10):,} KiB"
