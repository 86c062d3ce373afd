"""What `semel keys` says about records. No I/O."""

import shlex

from semel_cli.admin.output import Json, to_the_second
from semel_cli.terminal import table
from semel_core.formatting import escape_unprintable
from semel_core.store.recovery import can_release

_LATE_ANSWER = "If the first attempt still answers, its answer is not stored."
RELEASED = f"Released. The next request with this key runs. {_LATE_ANSWER}"
RESOLVED = f"Resolved. Retries with this key get this answer. {_LATE_ANSWER}"


def verdict(record: Json) -> str:
    """Whether it ran, and what a retry gets."""
    if record["state"] == "running":
        return "It is running now. A retry does not run it again."
    if record["state"] == "unknown":
        return "It may have run: it was started, and no answer was recorded."
    if record["resolved"]:
        return f"It ran, says an administrator, who resolved it with {record['status']}. A retry gets that answer."
    ending = "completed" if record["source"] == "once" else f"the app answered {record['status']}"
    retry = "gets the stored answer" if record["replayable"] else "gets 410, because the answer was not stored"
    return f"It ran, and {ending}. A retry {retry}."


def releasable(record: Json) -> bool:
    return can_release(record["state"], record["status"], record["resolved"])


def story(policy: str, key: str, found: Json) -> str:
    records: list[Json] = found["records"]
    if len(records) == 1:
        lines = [verdict(records[0])]
    else:
        lines = [f"{found['total']} callers used this key, and each has a record. Tell them apart by their times."]
        if found["total"] > len(records):
            lines.append(f"These are the first {len(records)}.")
        lines += [f"{record['handle']}: {verdict(record)}" for record in records]
    lines += ["", record_table(records)]
    if not (stuck := next(filter(releasable, records), None)):
        return "\n".join(lines)
    named = f"{policy} {_argument(key)}" + (f" --handle {stuck['handle']}" if len(records) > 1 else "")
    if stuck["state"] == "finished":
        lines += ["", f"If the request had no effect, let a retry run: semel keys release {named}"]
    else:
        answer = "--body JSON" if stuck["source"] == "once" else "--status CODE --body TEXT"
        lines += [
            "",
            "Look in the app's own data for the request's effect. Then:",
            f"  if it is there:  semel keys resolve {named} {answer}",
            f"  if it is not:    semel keys release {named}",
        ]
    return "\n".join(lines)


def no_record(policy: str, key: str) -> str:
    return (
        f"{policy} has no record of the key {escape_unprintable(repr(key))}.\n"
        "A record is kept for the policy's `retention` (24h by default), so an older request may have run.\n"
        "A newer one never came with this key, was refused before it ran, was released, or went unrecorded\n"
        "(a route that ignores keys, or `onStoreUnavailable: Forward`). Check the policy's name too."
    )


def naming(key: str, record: Json) -> str:
    if not record["source"]:
        return f"the record {record['handle']} of {key!r}"
    what = f"answered {record['status']}" if record["state"] == "finished" else _request(record)
    return f"{key!r} ({what}, started {to_the_second(record['claimedAt'])})"


def record_table(records: list[Json]) -> str:
    rows = (
        (
            record["handle"],
            record["state"],
            record["status"],
            to_the_second(record["claimedAt"]),
            None if record["state"] == "running" else to_the_second(record["endsAt"]),
            to_the_second(record["expiresAt"]),
            _request(record),
        )
        for record in records
    )
    return table(("HANDLE", "STATE", "STATUS", "STARTED", "ENDED", "EXPIRES", "REQUEST"), rows)


def unknown_table(records: list[Json]) -> str:
    rows = ((r["policy"], r["handle"], to_the_second(r["claimedAt"]), r["key"], _request(r)) for r in records)
    return table(("POLICY", "HANDLE", "STARTED", "KEY", "REQUEST"), rows)


def after_unknown(records: list[Json], *, more: bool, complete: bool) -> list[str]:
    lines = []
    if more:
        lines.append("There may be more: raise --limit.")
    if not complete:
        lines.append("Redis is still being searched for policies: run this again soon, or name a policy.")
    if records:
        lines.append("See what the app did with each, then use `semel keys resolve` or `semel keys release`.")
    return lines


def _request(record: Json) -> str:
    return "once()" if record["source"] == "once" else " ".join(filter(None, (record["method"], record["path"])))


def _argument(key: str) -> str:
    """The key as a shell and `read_key` take it back. One that cannot be shown safely is left for the user to give."""
    if not key.isprintable():
        return "KEY"
    if key.isascii() and (key != key.strip() or key.startswith(('"', "-"))):
        key = '"' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return shlex.quote(key)
