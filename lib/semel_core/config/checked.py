"""The outcome of validating a policy's file, kept in that file so that a sidecar need not load pydantic.

It is a cache, as a .pyc is. Its digest covers the file's name and other fields, and the source of the models, so it is
used only where validating would give the very same values. A file that was edited, or that another version of Semel
rendered, is validated in full.
"""

import hashlib
import json
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from semel_core.resources.rendered_files import RenderedFile

CHECKED_FIELD = "checked"
MAX_CHECKED_CHARACTERS = 2**16  # it takes twice the room of the settings, and a ConfigMap has 1 MiB
# What decides a validated value, and how it is kept.
_SOURCES = (
    "config/checked.py",
    "resources/fields.py",
    "resources/rendered_files.py",
    "resources/policy.py",
    "resources/units.py",
)


def outcome_of(part: "RenderedFile[Any]") -> dict[str, Any]:
    """A validated file as JSON: its values, and its settings as /configz shows them."""
    return {"values": _pack(part), "shown": part.settings.model_dump(mode="json")}


def with_outcome(fields: dict[str, Any], name: str, part: "RenderedFile[Any]") -> dict[str, Any]:
    outcome = outcome_of(part)
    if len(json.dumps(outcome)) > MAX_CHECKED_CHARACTERS:
        return fields
    return fields | {CHECKED_FIELD: [_digest(fields, name, outcome), outcome]}


def kept_outcome(fields: dict[str, Any], name: str) -> dict[str, Any] | None:
    """The outcome in a file, if it still holds."""
    rest = dict(fields)
    match rest.pop(CHECKED_FIELD, None):
        case [digest, dict(outcome)] if digest == _digest(rest, name, outcome):
            return outcome
    return None


def unpack(packed: Any) -> Any:
    """The values again. In a model's place is an object with the same attributes."""
    match packed:
        case {"model": fields}:
            return SimpleNamespace(**{name: unpack(value) for name, value in fields.items()})
        case {"map": entries}:
            return {key: unpack(value) for key, value in entries.items()}
        case {"set": members}:
            return frozenset(members)
        case list():
            return tuple(map(unpack, packed))
    return packed


def _pack(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case dict():
            return {"map": {key: _pack(entry) for key, entry in value.items()}}
        case frozenset():
            return {"set": sorted(value)}
        case tuple():
            return list(map(_pack, value))
    return {"model": {name: _pack(field) for name, field in value}}


def _digest(fields: dict[str, Any], name: str, outcome: dict[str, Any]) -> str:
    return hashlib.sha256(_sources_digest() + json.dumps([fields, name, outcome]).encode()).hexdigest()


@cache
def _sources_digest() -> bytes:
    return hashlib.sha256(b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _SOURCES)).digest()
