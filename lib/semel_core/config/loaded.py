"""A resource's config as a service holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from semel_core.config.format import secret_id
from semel_core.config.policy_settings import DynamicSettings, StaticSettings

if TYPE_CHECKING:
    from semel_core.resources.sink import SecretRef, SinkDynamic, SinkStatic


@dataclass(frozen=True, kw_only=True)
class ResourceConfig:
    namespace: str
    name: str
    static_digest: str = ""
    created: int = 0  # epoch seconds; tells a recreated resource, whose generation starts again, from the old one
    generation: int = 0

    @cached_property
    def resource(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(ResourceConfig):
    static: StaticSettings
    dynamic: DynamicSettings


@dataclass(frozen=True, kw_only=True)
class SinkConfig(ResourceConfig):
    static: "SinkStatic"
    dynamic: "SinkDynamic"
    secrets: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    secret_error: str | None = None

    @property
    def suspended_by_owner(self) -> bool:
        return self.dynamic.suspend and not self.secret_error

    def secret(self, ref: "SecretRef") -> bytes:
        return self.secrets[secret_id(ref)]
