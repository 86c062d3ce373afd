"""Whole Kubernetes objects: the two resources with their metadata, and the Secrets that sinks use."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, PlainValidator

from semel_core.resources.fields import (
    DNS_LABEL,
    MAX_OBJECT_NAME_CHARACTERS,
    OBJECT_NAME,
    Check,
    Model,
    ObjectName,
    matching,
    without_nulls,
)
from semel_core.resources.policy import PolicySpec
from semel_core.resources.sink import SinkSpec

API_VERSION = "semel.dev/v1alpha1"
DEFAULT_NAMESPACE = "default"
SINK_SECRET_LABEL = "semel.dev/sink-secret"
MAX_LABEL_CHARACTERS = 63  # Kubernetes' limit on a namespace and on a label's value
MAX_SINK_NAME_CHARACTERS = MAX_OBJECT_NAME_CHARACTERS - len("-semel-sink")  # its token's Secret is named after it
COUNT_LIMIT = 2**47  # the store takes a generation, and a creation time, only from 0 to below this

# A datetime ends with the year 9999, long before the limit.
Timestamp = Annotated[
    datetime, AwareDatetime, Field(strict=False), Check(lambda time: time.timestamp() >= 0, "must not be before 1970")
]
Namespace = Annotated[
    str,
    Field(max_length=MAX_LABEL_CHARACTERS),
    matching(DNS_LABEL, "must be lower-case letters, digits and '-', and start and end with a letter or digit"),
]


class Metadata(Model):
    name: ObjectName
    namespace: Namespace = DEFAULT_NAMESPACE
    labels: dict[str, str] = Field(default={})
    generation: int = Field(default=0, ge=0, lt=COUNT_LIMIT)
    creation_timestamp: Timestamp | None = None
    # Unused, but named so that a misspelt `namespace` is refused while `kubectl get -o yaml` is not.
    annotations: Any = Field(default=None, repr=False)  # kubectl copies a Secret's values into one
    deletion_grace_period_seconds: Any = None
    deletion_timestamp: Any = None
    finalizers: Any = None
    generate_name: Any = None
    managed_fields: Any = None
    owner_references: Any = None
    resource_version: Any = None
    self_link: Any = None
    uid: Any = None

    @property
    def resource(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def created(self) -> int:
        return int(self.creation_timestamp.timestamp()) if self.creation_timestamp else 0


class PolicyMetadata(Metadata):
    name: Annotated[str, Field(max_length=MAX_LABEL_CHARACTERS), OBJECT_NAME]  # a pod names its policy in a label


class SinkMetadata(Metadata):
    name: Annotated[str, Field(max_length=MAX_SINK_NAME_CHARACTERS), OBJECT_NAME]


class IdempotencyPolicy(Model):
    api_version: Literal["semel.dev/v1alpha1"]
    kind: Literal["IdempotencyPolicy"]
    metadata: PolicyMetadata
    spec: PolicySpec = Field(default={}, validate_default=True)
    status: Any = None


class HttpSink(Model):
    api_version: Literal["semel.dev/v1alpha1"]
    kind: Literal["HttpSink"]
    metadata: SinkMetadata
    spec: SinkSpec
    status: Any = None


def _decode(given: Any) -> bytes:
    try:
        return base64.b64decode(given.replace("\r", "").replace("\n", ""), validate=True)
    except (AttributeError, TypeError, ValueError):
        raise ValueError("must be base64; plain text goes under stringData") from None


Base64 = Annotated[bytes, PlainValidator(_decode)]


class Secret(Model):
    model_config = ConfigDict(extra="ignore")

    metadata: Metadata
    data: Annotated[dict[str, Base64], BeforeValidator(without_nulls)] = Field(default={}, repr=False)
    string_data: Annotated[dict[str, str], BeforeValidator(without_nulls)] = Field(default={}, repr=False)

    @property
    def usable_by_sinks(self) -> bool:
        return self.metadata.labels.get(SINK_SECRET_LABEL) == "true"

    def value(self, key: str) -> bytes | None:
        return self.string_data[key].encode() if key in self.string_data else self.data.get(key)
