"""Decides which buckets a catalog has, and how that changes with time. No I/O.

Ids are fields of small hashes, which Redis packs tightly. A bucket is a fixed number of such shards, and only the
newest bucket takes ids. Buckets are numbered in order and not by time, so no jump of the clock can reopen a sealed one.
"""

import msgspec
from msgspec.structs import replace

from semel_core.store.queues import bucket_span

FORMAT = 1
IDS_PER_SHARD = 64  # With this average in a full bucket, the fullest shard stays under Redis's packing limit of 128.
MIN_SHARDS = 32  # This leaves room for the last script's rows, which may overfill a bucket.
MAX_SHARDS = 2**16
GROWTH = 4  # After a bucket has filled up early, the next one is this many times larger.


class Bucket(msgspec.Struct, frozen=True):
    number: int
    shards: int
    # The seal is random, so a bucket that is sealed again after a failover differs from its earlier self.
    seal: str = ""
    ids: int = 0  # This field and those below are set when the bucket is sealed.
    sealed_age: int = 0
    sealed_at: int = 0  # This is the latest time at which it can have been sealed.

    @property
    def capacity(self) -> int:
        return self.shards * IDS_PER_SHARD

    def shards_in_steps(self, step: int) -> list[range]:
        return [range(start, min(start + step, self.shards)) for start in range(0, self.shards, step)]


class Period(msgspec.Struct, frozen=True):
    """The smallest and largest offset of Redis's clock from the catalog's age, over about one window."""

    began_age: int
    least: int
    most: int


class Layout(msgspec.Struct, frozen=True):
    format: int
    shape: str  # This random token changes whenever the buckets do.
    # The age is the milliseconds that the catalog has seen pass. Unlike Redis's clock, it never jumps back or far
    # ahead.
    age: int
    seen_at: int
    watermark: int  # An id that was first sent before this time may have been forgotten.
    opened_age: int
    buckets: tuple[Bucket, ...]  # The open bucket comes first.
    garbage: tuple[Bucket, ...] = ()  # These buckets have expired, and their shards are still to be deleted.
    periods: tuple[Period, ...] = ()  # These are the current period and the one before it.


def first_layout(now: int, window: int, token: str) -> Layout:
    return Layout(FORMAT, token, 0, now, now - window, 0, (Bucket(0, MIN_SHARDS),), periods=(Period(0, now, now),))


def advance(layout: Layout, *, room: int, now: int, window: int, token: str) -> Layout:
    """The layout at `now`, given the room left in the open bucket."""
    span = bucket_span(window)
    # A long gap may be a jump of the clock, so it adds nothing to the age. If it was real, ids are only kept longer.
    gap = now - layout.seen_at
    age = layout.age + (gap if 0 <= gap <= span else 0)
    # If the clock was right at any time in the last window, the true time is between these two.
    periods = _with_reading(layout.periods, age, now - age, length=window + span)
    earliest = age + min(period.least for period in periods)
    latest = age + max(period.most for period in periods)
    newest, *sealed = layout.buckets
    ids = newest.capacity - room

    opened_age = layout.opened_age if ids else age
    if room <= 0 or (ids and age - opened_age >= span):
        sealed.insert(0, replace(newest, seal=token, ids=ids, sealed_age=age, sealed_at=latest))
        newest, opened_age = Bucket(newest.number + 1, _shards_after(newest, ids)), age

    watermark = earliest - window
    # The watermark may move back until the first bucket has expired. Otherwise a catalog that was made while the clock
    # was far ahead would refuse every message as late.
    if len(sealed) < newest.number:
        watermark = max(watermark, layout.watermark)

    if len(periods) == 1:  # The catalog is so young that the clock may have been behind ever since it was made.
        sealed = [replace(bucket, sealed_at=latest - (age - bucket.sealed_age)) for bucket in sealed]
    # A bucket that was sealed while the clock was ahead would otherwise not expire until after that date.
    sealed = [replace(bucket, sealed_at=latest) if bucket.sealed_at > latest else bucket for bucket in sealed]
    # Buckets are kept one span longer, to allow for a jump of the clock that was too small to notice.
    collected = tuple(b for b in sealed if age - b.sealed_age >= window + span and b.sealed_at + span <= watermark)
    buckets = (newest, *(bucket for bucket in sealed if bucket not in collected))
    return replace(
        layout,
        shape=layout.shape if buckets == layout.buckets else token,
        age=age,
        seen_at=now,
        watermark=watermark,
        opened_age=opened_age,
        buckets=buckets,
        garbage=layout.garbage + collected,
        periods=periods,
    )


def emptied(layout: Layout, token: str) -> Layout:
    """Return the layout with every bucket expired, and a new one open."""
    opened = Bucket(layout.buckets[0].number + 1, MIN_SHARDS)
    return replace(layout, shape=token, buckets=(opened,), garbage=layout.garbage + layout.buckets)


def _with_reading(periods: tuple[Period, ...], age: int, ahead: int, *, length: int) -> tuple[Period, ...]:
    if not periods or age - periods[0].began_age >= length:
        return (Period(age, ahead, ahead), *periods[:1])
    current, *before = periods
    return (Period(current.began_age, min(current.least, ahead), max(current.most, ahead)), *before)


def _shards_after(bucket: Bucket, ids: int) -> int:
    """Size the next bucket for 1.5 times the ids that the last one took, or by GROWTH if that one filled up."""
    wanted = bucket.shards * GROWTH if ids >= bucket.capacity else ids * 3 // 2 // IDS_PER_SHARD
    return min(max(wanted, MIN_SHARDS), MAX_SHARDS)
