"""The resources' names, for the shell's completion."""

from collections.abc import Callable, Iterable
from typing import Literal

from semel_cli.admin.output import Json
from semel_cli.endpoints import find
from semel_cli.remote import call

COMPLETION_SECONDS = 1.0  # the shell hangs meanwhile


def sinks_in(answer: Json) -> list[str]:
    return [f"{sink['namespace']}/{sink['name']}" for sink in answer["sinks"]]


_LISTINGS: dict[str, tuple[str, Callable[[Json], Iterable[str]]]] = {
    "sink": ("/v1/sinks", sinks_in),
    "policy": ("/v1/policies", lambda answer: answer["policies"]),
}


def complete(kind: Literal["sink", "policy"], url: str, token: str | None, begun: str) -> list[str]:
    path, names_in = _LISTINGS[kind]
    try:
        names = names_in(call(find(kind, None, url, token), "GET", path, seconds=COMPLETION_SECONDS))
        return [name for name in names if name.startswith(begun) and name.isprintable()]
    except Exception:  # whatever went wrong, a message would land in the middle of the user's line
        return []
