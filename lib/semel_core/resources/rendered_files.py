"""The models of the rendered files."""

from typing import Generic, TypeVar

from pydantic import Field

from semel_core.resources.field_errors import validate
from semel_core.resources.fields import Model
from semel_core.resources.objects import Base64
from semel_core.resources.sink import SinkDynamic

Content = TypeVar("Content", bound=Model)


class RenderedFile(Model, Generic[Content]):
    """A resource's static or dynamic file."""

    namespace: str
    name: str
    static_digest: str
    created: int = 0
    generation: int = 0
    settings: Content


class SinkDynamicFile(RenderedFile[SinkDynamic]):
    secret_error: str | None = None  # Why the operator has suspended the sink, if it has.


class SecretValues(Model):
    static_digest: str
    values: dict[str, Base64] = Field(repr=False)


class SinkIndex(Model):
    sinks: list[str]
    leaving: list[str] = Field([])  # These are moving to another shard, whose files come first.


def read_model(model: type[Content], fields: object) -> Content:
    """A newer version of Semel may have rendered the file, with more fields."""
    return validate(model, fields, ignore_unknown=True)
