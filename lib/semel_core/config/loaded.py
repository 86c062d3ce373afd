"""A resource's config as a service holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from semel_core.render import secret_id
from semel_core.resources.fields import Model
from semel_core.resources.policy import PolicyDynamic, PolicyStatic
from semel_core.resources.sink import SecretRef, SinkDynamic, SinkStatic

Static = TypeVar("Static", bound=Model)
Dynamic = TypeVar("Dynamic", bound=Model)


@dataclass(frozen=True, kw_only=True)
class ResourceConfig(Generic[Static, Dynamic]):
    namespace: str
    name: str
    static: Static
    dynamic: Dynamic
    static_digest: str = ""
    created: int = 0  # epoch seconds; tells a recreated resource, whose generation starts again, from the old one
    generation: int = 0

    @cached_property
    def resource(self) -> str:
        return f"{self.namespace}/{self.name}"

    def describe(self) -> dict[str, Any]:
        return {
            "namespace": self.namespace,
            "name": self.name,
            "created": self.created,
            "generation": self.generation,
            "staticDigest": self.static_digest,
            "static": self.static.model_dump(mode="json"),
            "dynamic": self.dynamic.model_dump(mode="json"),
        }


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(ResourceConfig[PolicyStatic, PolicyDynamic]):
    pass


@dataclass(frozen=True, kw_only=True)
class SinkConfig(ResourceConfig[SinkStatic, SinkDynamic]):
    secrets: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def secret(self, ref: SecretRef) -> bytes:
        return self.secrets[secret_id(ref)]
