"""What `semel usage` says. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from semel_cli.admin.output import counted
from semel_cli.terminal import table
from semel_core.api.answers.usage import PolicyPart, ShardUsage, SinkUsage, Usage
from semel_core.formatting import escape_unprintable, size

MAX_ROWS = 20  # of resources, for each shard; the JSON has them all


class MarkedSink(SinkUsage):
    deleted: bool | None = None  # None if the sink service could not be asked.


class MarkedShard(ShardUsage):
    sinks: list[MarkedSink] = Field([])  # type: ignore[assignment]


class UsageReport(Usage):
    """The store's answer, with what the command adds to it."""

    shards: list[MarkedShard]  # type: ignore[assignment]
    advice: str = ""


class Consumer(NamedTuple):
    bytes: int
    resource: str
    data: str
    amount: str
    step: str  # that frees it
    margin: int = 0


def describe(report: UsageReport) -> str:
    paragraphs = [_shard(shard, report) for shard in report.shards]
    notes = ["Sizes by resource are estimates."]
    if not report.complete:
        notes.append("Some sinks may be missing, since Redis has not been searched to its end: run this again soon.")
    if any(sink.deleted is None for shard in report.shards for sink in shard.sinks):
        notes.append("Deleted sinks are not marked, since the sink service did not list its sinks.")
    return "\n\n".join([*paragraphs, "\n".join(notes), "\n".join(map(escape_unprintable, report.advice.splitlines()))])


def advice(report: UsageReport) -> str:
    """For the fullest shard, which decides for all."""
    measured = [shard for shard in report.shards if not shard.error]
    shard = max(measured, key=lambda shard: (_share(shard), shard.used_bytes))
    parts = _parts(shard)
    # A new Redis's buffers and tables are not worth a search.
    if shard.other_bytes > max([2 * shard.redis_bytes, *(part.bytes for part in parts)]):
        return (
            f"The largest part, {size(shard.other_bytes)} on {shard.address}, is not known to be Semel's.\n"
            "Find the largest keys with `redis-cli --memkeys`, in every database."
        )
    if not parts:
        return "No data of Semel's was found."
    where = f" on the fullest shard, {shard.address}," if len(report.shards) > 1 else ""
    return f"The largest part{where} is the {parts[0].data} of {parts[0].resource}.\n{parts[0].step}"


def _shard(shard: MarkedShard, report: UsageReport) -> str:
    address = escape_unprintable(shard.address)
    if shard.error:
        return f"Redis {address} could not be measured: {escape_unprintable(shard.error)}"
    if limit := shard.max_bytes:
        lines = [f"Redis {address} uses {size(shard.used_bytes)} of {size(limit)} ({_share(shard):.0%})."]
    else:
        lines = [f"Redis {address} uses {size(shard.used_bytes)}. It has no maxmemory, so nothing is ever refused."]
    parts = _parts(shard)
    if rest := parts[MAX_ROWS:]:
        parts[MAX_ROWS:] = [Consumer(sum(part.bytes for part in rest), "", f"{len(rest)} smaller parts", "", "")]
    parts.append(Consumer(shard.redis_bytes, "", "Redis itself", "", ""))
    parts.append(Consumer(shard.other_bytes, "", "other", "", ""))
    rows = (
        (part.resource, part.data, part.amount, _size(part), f"{part.bytes / shard.used_bytes:.0%}") for part in parts
    )
    lines += ["", table(("RESOURCE", "DATA", "COUNT", "SIZE", "SHARE"), rows)]
    return "\n".join(lines)


def _parts(shard: MarkedShard) -> list[Consumer]:
    """The largest first."""
    parts = [_policy_part(policy) for policy in shard.policies]
    parts += [part for sink in shard.sinks for part in _sink_parts(sink) if part.bytes]
    return sorted(parts, reverse=True)


def _policy_part(policy: PolicyPart) -> Consumer:
    step = (
        "Shorten its `retention`, or lower its `maxResponseBytes`. That holds for new records:\n"
        "the others go as they expire, so raise Redis's maxmemory if you need room now."
    )
    count = _count(policy.keys, "key")
    return Consumer(policy.bytes, f"policy {policy.name}", "records", count, step)


def _sink_parts(sink: MarkedSink) -> Iterator[Consumer]:
    name = sink.name
    resource = f"sink {name}" + (" (deleted)" if sink.deleted else "")
    steps = (
        f"Get it delivered: semel sinks status {name}\nOr drop it for good: semel sinks purge {name}",
        f"Send them again: semel sinks redrive {name}\nOr drop them for good: semel sinks purge {name} --dead-letters",
        "Shorten its `deduplication.window`. Older ids are then forgotten, and no longer count as duplicates.",
    )
    if sink.deleted:
        steps = (f"Apply its HttpSink again to have it delivered.\nOr drop it for good: semel sinks purge {name}",) * 3
    yield Consumer(sink.backlog_bytes, resource, "backlog", _count(sink.backlog_messages, "message"), steps[0])
    yield Consumer(sink.dead_letter_bytes, resource, "dead letters", _count(sink.dead_letters, "message"), steps[1])
    yield Consumer(sink.catalog_bytes, resource, "catalog", "", steps[2])


def _share(shard: MarkedShard) -> float:
    return shard.used_bytes / shard.max_bytes if shard.max_bytes else 0.0


def _size(part: Consumer) -> str:
    return size(part.bytes) + (f" +/- {size(part.margin)}" if part.margin else "")


def _count(number: int, noun: str) -> str:
    return counted(number, noun) if number else ""
