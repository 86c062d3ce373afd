"""What `semel usage` says. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from semel_cli.admin.output import Json, counted
from semel_cli.terminal import table
from semel_core.formatting import escape_unprintable, size

MAX_ROWS = 20  # of resources, for each shard; the JSON has them all


class Consumer(NamedTuple):
    bytes: int
    resource: str
    data: str
    amount: str
    step: str  # that frees it
    margin: int = 0


def describe(report: Json) -> str:
    paragraphs = [_shard(shard, report) for shard in report["shards"]]
    notes = ["Sizes by resource are estimates."]
    if not report["complete"]:
        notes.append("Some sinks may be missing, since Redis has not been searched to its end: run this again soon.")
    if any(sink["deleted"] is None for shard in report["shards"] for sink in shard["sinks"]):
        notes.append("Deleted sinks are not marked, since the sink service did not list its sinks.")
    return "\n\n".join(
        [*paragraphs, "\n".join(notes), "\n".join(map(escape_unprintable, report["advice"].splitlines()))]
    )


def advice(report: Json) -> str:
    """For the fullest shard, which decides for all."""
    measured = [shard for shard in report["shards"] if not shard["error"]]
    shard = max(measured, key=lambda shard: (_share(shard), shard["usedBytes"]))
    parts = _parts(shard)
    # A new Redis's buffers and tables are not worth a search.
    if shard["otherBytes"] > max([2 * shard["redisBytes"], *(part.bytes for part in parts)]):
        return (
            f"The largest part, {size(shard['otherBytes'])} on {shard['address']}, is not known to be Semel's.\n"
            "Find the largest keys with `redis-cli --memkeys`, in every database."
        )
    if not parts:
        return "No data of Semel's was found."
    where = f" on the fullest shard, {shard['address']}," if len(report["shards"]) > 1 else ""
    return f"The largest part{where} is the {parts[0].data} of {parts[0].resource}.\n{parts[0].step}"


def _shard(shard: Json, report: Json) -> str:
    address = escape_unprintable(shard["address"])
    if shard["error"]:
        return f"Redis {address} could not be measured: {escape_unprintable(shard['error'])}"
    if limit := shard["maxBytes"]:
        lines = [f"Redis {address} uses {size(shard['usedBytes'])} of {size(limit)} ({_share(shard):.0%})."]
        for what, share, refused in (
            ("messages", report["messageLimit"], shard["refusesMessages"]),
            ("keys", report["keyLimit"], shard["refusesKeys"]),
        ):
            state = "are being REFUSED: the limit is" if refused else "are taken until"
            lines.append(f"New {what} {state} {share:.0%} ({size(limit * share)}).")
    else:
        lines = [f"Redis {address} uses {size(shard['usedBytes'])}. It has no maxmemory, so nothing is ever refused."]
    parts = _parts(shard)
    if rest := parts[MAX_ROWS:]:
        parts[MAX_ROWS:] = [Consumer(sum(part.bytes for part in rest), "", f"{len(rest)} smaller parts", "", "")]
    parts.append(Consumer(shard["redisBytes"], "", "Redis itself", "", ""))
    parts.append(Consumer(shard["otherBytes"], "", "other", _count(shard["otherKeys"], "key"), ""))
    rows = (
        (part.resource, part.data, part.amount, _size(part), f"{part.bytes / shard['usedBytes']:.0%}") for part in parts
    )
    lines += ["", table(("RESOURCE", "DATA", "COUNT", "SIZE", "SHARE"), rows)]
    if shard["sampledKeys"] < shard["keys"]:
        lines.append(f"Policies are from a sample of {shard['sampledKeys']:,} of {shard['keys']:,} keys.")
    return "\n".join(lines)


def _parts(shard: Json) -> list[Consumer]:
    """The largest first."""
    parts = [_policy_part(policy) for policy in shard["policies"]]
    parts += [part for sink in shard["sinks"] for part in _sink_parts(sink) if part.bytes]
    return sorted(parts, reverse=True)


def _policy_part(policy: Json) -> Consumer:
    step = (
        "Shorten its `retention`, or lower its `maxResponseBytes`. That holds for new records:\n"
        "the others go as they expire, so raise Redis's maxmemory if you need room now."
    )
    count = _count(policy["keys"], "key")
    return Consumer(policy["bytes"], f"policy {policy['name']}", "records", count, step, policy["marginBytes"])


def _sink_parts(sink: Json) -> Iterator[Consumer]:
    name = sink["name"]
    resource = f"sink {name}" + (" (deleted)" if sink["deleted"] else "")
    steps = (
        f"Get it delivered: semel sinks status {name}\nOr drop it for good: semel sinks purge {name}",
        f"Send them again: semel sinks redrive {name}\nOr drop them for good: semel sinks purge {name} --dead-letters",
        "Shorten its `deduplication.window`. Older ids are then forgotten, and no longer count as duplicates.",
    )
    if sink["deleted"]:
        steps = (f"Apply its HttpSink again to have it delivered.\nOr drop it for good: semel sinks purge {name}",) * 3
    yield Consumer(sink["backlogBytes"], resource, "backlog", _count(sink["backlogMessages"], "message"), steps[0])
    yield Consumer(sink["deadLetterBytes"], resource, "dead letters", _count(sink["deadLetters"], "message"), steps[1])
    yield Consumer(sink["catalogBytes"], resource, "catalog", "", steps[2])


def _share(shard: Json) -> float:
    return float(shard["usedBytes"] / shard["maxBytes"]) if shard["maxBytes"] else 0.0


def _size(part: Consumer) -> str:
    return size(part.bytes) + (f" +/- {size(part.margin)}" if part.margin else "")


def _count(number: int, noun: str) -> str:
    return counted(number, noun) if number else ""
