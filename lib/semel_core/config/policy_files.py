"""Reads a policy's rendered file into structs. No I/O.

The renderer has validated the settings and filled in their defaults. It adds two fields, so that a gateway need not
load the validator: `parsed` has the numbers behind settings such as "24h", and `checksum` shows that the file has not
been edited since. Any other file is validated in full.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from semel_core.config.policy_settings import DynamicSettings, StaticSettings

PARSED_FIELD = "parsed"
CHECKSUM_FIELD = "checksum"

Part = TypeVar("Part", StaticSettings, DynamicSettings)


class FileHeader(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    static_digest: str
    created: int = 0
    generation: int = 0


@dataclass(frozen=True)
class PolicyFile(Generic[Part]):
    header: FileHeader
    settings: Part
    shown: dict[str, Any]  # The same settings in a resource's notation, for /configz.


def with_parsed_values(fields: dict[str, Any], part: type[Part]) -> dict[str, Any]:
    """A file's fields, with `parsed` and `checksum` added."""
    fields = fields | {PARSED_FIELD: _validate(fields, part)[PARSED_FIELD]}
    return fields | {CHECKSUM_FIELD: _checksum(fields)}


def read_policy_file(fields: dict[str, Any], part: type[Part]) -> PolicyFile[Part]:
    if fields.get(CHECKSUM_FIELD) == _checksum(fields):
        # Another version of Semel may have rendered it. The validator then gives a missing default, or the error.
        with suppress(msgspec.ValidationError):
            return _convert(fields, part)
    return _convert(_validate(fields, part), part)


def _convert(fields: dict[str, Any], part: type[Part]) -> PolicyFile[Part]:
    written, parsed = (msgspec.convert(fields.get(name), dict[str, Any]) for name in ("settings", PARSED_FIELD))
    settings = msgspec.convert(written | parsed, part)
    shown = {name: written.get(name) if name in parsed else value for name, value in _as_json(settings).items()}
    return PolicyFile(msgspec.convert(fields, FileHeader), settings, shown)


def _validate(fields: dict[str, Any], part: type[Part]) -> dict[str, Any]:
    """The fields with their defaults filled in and `parsed` worked out anew. Raises InvalidResource."""
    # These imports load pydantic, which is why they wait until a file needs them.
    from semel_core.resources.policy import PolicyDynamic, PolicyStatic
    from semel_core.resources.rendered_files import RenderedFile, read_model

    model: type[RenderedFile[Any]] = (
        RenderedFile[PolicyStatic] if part is StaticSettings else RenderedFile[PolicyDynamic]
    )
    file = read_model(model, fields)
    valid = file.model_dump(mode="json")
    values = _as_json(msgspec.convert(file.settings, part, from_attributes=True))
    return valid | {PARSED_FIELD: {name: value for name, value in values.items() if value != valid["settings"][name]}}


def _as_json(settings: msgspec.Struct) -> dict[str, Any]:
    """Sets come out sorted, so that a policy always renders to the same text."""
    return msgspec.json.decode(msgspec.json.encode(settings, order="deterministic"), type=dict[str, Any])


def _checksum(fields: dict[str, Any]) -> str:
    covered = {name: value for name, value in fields.items() if name != CHECKSUM_FIELD}
    return hashlib.sha256(json.dumps(covered).encode()).hexdigest()
