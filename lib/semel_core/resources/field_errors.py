"""Why a resource is refused, in words for the person who wrote it. No message repeats a value: it may be a secret."""

import difflib
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from semel.errors import SemelError

FieldPath = tuple[str | int, ...]
AnyModel = TypeVar("AnyModel", bound=BaseModel)

MAX_SHOWN_KEY_CHARACTERS = 80

# By pydantic's error type; its context fills the braces.
ADVICE = {
    "missing": "is required",
    "value_error": "{error}",
    "literal_error": "must be {expected}",
    "string_type": "must be a string; put quotes around a value that looks like a number or a boolean",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "tuple_type": "must be a list",
    "dict_type": "must be a mapping of names to values",
    "model_type": "must be a mapping of fields to values",
    "string_too_short": "must not be empty",
    "string_too_long": "must be at most {max_length} characters",
    "too_short": "must not be empty",
    "too_long": "must have at most {max_length} entries",
}


class FieldError(NamedTuple):
    path: FieldPath
    advice: str

    def __str__(self) -> str:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{printable(part)}" for part in self.path)
        return f"{field.removeprefix('.')}: {self.advice}" if field else self.advice


class InvalidResource(SemelError):
    def __init__(self, refusals: list[FieldError]) -> None:
        super().__init__("; ".join(map(str, refusals)))
        self.refusals = refusals


def validate(model: type[AnyModel], given: object, *, ignore_unknown: bool = False) -> AnyModel:
    try:
        return model.model_validate(given, extra="ignore" if ignore_unknown else None)
    except ValidationError as error:
        details = error.errors()
    # A list whose entries were all refused is also reported as too short.
    parents = {detail["loc"][:length] for detail in details for length in range(len(detail["loc"]))}
    causes = [detail for detail in details if detail["type"] != "too_short" or detail["loc"] not in parents]
    raise InvalidResource([_explain(model, detail) for detail in causes])


def printable(text: str) -> str:
    """A user's key or name, fit for one line of a terminal."""
    text = text[:MAX_SHOWN_KEY_CHARACTERS]
    return text if text and text.isprintable() else repr(text)


def near_miss(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:MAX_SHOWN_KEY_CHARACTERS].lower(), by_lower_case, n=1, cutoff=0.75)
    return by_lower_case[matches[0]] if matches else None


def _explain(model: type[BaseModel], detail: ErrorDetails) -> FieldError:
    path = tuple(part for part in detail["loc"] if part != "[key]")
    if detail["type"] == "extra_forbidden":
        return FieldError(path, _unknown_field_advice(model, path))
    template = ADVICE.get(detail["type"])
    return FieldError(path, template.format_map(detail.get("ctx", {})) if template else detail["msg"])


def _unknown_field_advice(model: type[BaseModel], path: FieldPath) -> str:
    fields = _fields(model)
    for part in path[:-1]:
        if part in fields:  # any other part is a list's index or a map's key
            fields = fields[part]
    nested = {name: f"{parent}.{name}" for parent, children in fields.items() for name in children}
    spellings = nested | {name: name for name in fields}
    if meant := near_miss(str(path[-1]), spellings):
        return f"unknown field; did you mean {spellings[meant]}?"
    return f"unknown field; the fields here are {', '.join(fields)}"


def _fields(annotation: Any) -> dict[Any, Any]:
    """The tree of field names under a type, looking through lists, maps and optionals."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {field.alias: _fields(field.annotation) for field in annotation.model_fields.values()}
    return next(filter(None, map(_fields, get_args(annotation))), {})
