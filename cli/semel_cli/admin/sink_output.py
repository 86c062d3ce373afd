"""Sinks and messages as text for a terminal. No I/O. The arguments are the API's answers."""

import base64
from collections.abc import Iterable, Sequence
from datetime import datetime

from semel_cli.admin.output import Json, counted, to_the_second
from semel_cli.terminal import table
from semel_core.formatting import duration, escape_unprintable, size

CELL_CHARACTERS = 40  # of a payload in a table
LINE_CHARACTERS = 100  # of a payload or an answer in a status
PAYLOAD_CHARACTERS = 2000  # when one message is shown; JSON has it all

_ADVICE = {
    "suspended": "Set `suspend: false` in the HttpSink. If it has that already, read its Ready condition.",
    "secret-unusable": "Correct the Secret. The sink picks it up by itself.",
    "held": "To send at once in spite of it: semel sinks resume {sink}",
    "receiver-down": "Check the receiver. To send at once when it is back: semel sinks resume {sink}",
    "max-in-flight": "Find out why the receiver is slow, or raise `maxInFlight` in the HttpSink.",
    "rate-limited": "If the receiver can take more, raise `rateLimit` in the HttpSink.",
}


def sinks_table(sinks: Sequence[Json]) -> str:
    rows = (
        (
            f"{one['namespace']}/{one['name']}",
            one["state"],
            one["backlogMessages"],
            duration(one["lagSeconds"]),
            one["failingMessages"],
            one["deadLetters"],
            ",".join(cause["code"] for cause in one["causes"]),
        )
        for one in sinks
    )
    return table(("SINK", "STATE", "BACKLOG", "LAG", "FAILING", "DEAD", "CAUSES"), rows)


def messages_table(messages: Sequence[Json]) -> str:
    rows = (
        (
            one["messageId"],
            one["sequence"],
            one["publishedAt"] and duration(one["ageSeconds"]),
            _doing(one),
            len(one["attempts"]),
            _cut(one["payloadStart"], CELL_CHARACTERS),
            one["error"],
        )
        for one in messages
    )
    return table(("ID", "SEQUENCE", "AGE", "STATE", "ATTEMPTS", "PAYLOAD", "ERROR"), rows)


def letters_table(letters: Iterable[Json]) -> str:
    rows = (
        (
            one["messageId"],
            one["sequence"],
            one["publishedAt"] and to_the_second(one["publishedAt"]),
            len(one["attempts"]),
            _cut(_payload(one), CELL_CHARACTERS),
            one["error"],
        )
        for one in letters
    )
    return table(("ID", "SEQUENCE", "PUBLISHED", "ATTEMPTS", "PAYLOAD", "ERROR"), rows)


def status(sink: str, found: Json, failing: Json | None) -> str:
    """`failing` is the oldest failing message."""
    backlog = counted(found["backlogMessages"], "message")
    if found["backlogMessages"]:
        backlog += f", {found['inFlight']:,} in flight, the oldest {duration(found['lagSeconds'])} old"
    facts = _fields(
        ("Sink", sink),
        ("State", found["state"]),
        ("Backlog", backlog),
        ("Dead letters", f"{found['deadLetters']:,}"),
        ("Stored", size(found["backlogBytes"])),
        ("Held until", found["heldUntil"] and to_the_second(found["heldUntil"])),
    )
    sections = [
        "\n".join(facts),
        _section("Diagnosis", [cause["detail"] for cause in found["causes"]] or ["Nothing holds this sink back."]),
        _section("Oldest failing message", _summary(failing, failing["payloadStart"], LINE_CHARACTERS))
        if failing
        else "",
        _section("Next", _advice(sink, found, failing)),
    ]
    return "\n\n".join(filter(None, sections))


def message(sink: str, found: Json) -> str:
    id = found["messageId"]
    attempts = table(
        ("AT", "STATUS", "ERROR"), ((to_the_second(a["at"]), a["status"], a["error"]) for a in found["attempts"])
    )
    if found["state"] == "dead":
        advice = [
            f"To deliver it again: semel sinks redrive {sink} {id}",
            f"To discard it: semel sinks purge {sink} --id {id}",
        ]
    elif found["behind"]:
        advice = [f"To see the one ahead: semel sinks messages {sink} {found['behind']}"]
    else:
        advice = [f"To set it aside: semel sinks skip {sink} {id}"]
    sections = [
        "\n".join(_summary(found, _payload(found), PAYLOAD_CHARACTERS)),
        _section("Attempts", attempts.splitlines() if found["attempts"] else []),
        _section("Next", advice),
    ]
    return "\n\n".join(filter(None, sections))


def _advice(sink: str, found: Json, failing: Json | None) -> list[str]:
    codes = [cause["code"] for cause in found["causes"]]
    lines = [_ADVICE[code].format(sink=sink) for code in codes if code in _ADVICE]
    if "stopped" in codes or (failing and not {"held", "receiver-down"} & set(codes)):
        lines.append(f"{'If the receiver is fixed' if failing else 'To go on'}: semel sinks resume {sink}")
    if failing:
        lines.append(f"If the message is at fault: semel sinks skip {sink} {failing['messageId']}")
    if found["failingMessages"] > 1:
        lines.append(f"To see all that fail: semel sinks messages {sink} --failing")
    if found["deadLetters"]:
        lines.append(f"To see the dead letters: semel sinks dead-letters {sink}")
    return lines


def _summary(found: Json, payload: str, characters: int) -> list[str]:
    encoding = found.get("headers", {}).get("content-encoding")
    kind = ", ".join(filter(None, (size(found["payloadBytes"] or 0), found["contentType"], encoding)))
    return _fields(
        ("Id", found["messageId"]),
        ("Published", found["publishedAt"] and f"{duration(found['ageSeconds'])} ago, as sequence {found['sequence']}"),
        ("State", _doing(found) + ", and others wait behind it" * found["blocksOthers"]),
        ("Error", found["error"]),
        ("Answer", _cut(found["response"], characters)),
        ("Payload", None if found["payloadBytes"] is None else f"({kind}) {_cut(payload, characters)}"),
    )


def _doing(found: Json) -> str:
    if found["behind"]:
        return f"behind {found['behind']}"
    if not (found["nextAttemptAt"] and found["publishedAt"]):
        return str(found["state"])
    # By the store's clock, which this machine's may differ from.
    since_published = datetime.fromisoformat(found["nextAttemptAt"]) - datetime.fromisoformat(found["publishedAt"])
    wait = since_published.total_seconds() - found["ageSeconds"]
    return f"next attempt in {duration(wait)}" if wait >= 1 else "due"


def _fields(*pairs: tuple[str, str | None]) -> list[str]:
    width = max(len(name) for name, _ in pairs)
    return [f"{name:{width}}   {escape_unprintable(value)}" for name, value in pairs if value]


def _section(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([title, *map(escape_unprintable, lines)]) if lines else ""


def _payload(found: Json) -> str:
    return base64.b64decode(found["payloadBase64"] or "").decode(errors="replace")


def _cut(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"
