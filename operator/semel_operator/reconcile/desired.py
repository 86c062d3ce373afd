"""Decides what config each resource runs with, and which objects contain it. No I/O.

A sink whose Secret cannot be used is suspended and rendered without credentials, so it accepts messages and sends none.
Its Delivering condition then has the reason `Held`. A sink whose edit is invalid or does not fit keeps the spec that it
last ran with.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from semel_core.api import tokens
from semel_core.config import render
from semel_core.config.format import DYNAMIC_FILE, SECRETS_FILE, STATIC_FILE
from semel_core.config.render import Files
from semel_core.resources.field_errors import InvalidResource, validate
from semel_core.resources.objects import SINK_SECRET_LABEL, HttpSink, IdempotencyPolicy, Metadata, Secret
from semel_operator import names, objects
from semel_operator.objects import Json, Kind, Resource, Stored

# This is Kubernetes' limit on a ConfigMap or a Secret, less room for the fixed part of the sink index.
MAX_OBJECT_BYTES = 2**20 - 2**10
# The reason why a Secret is unusable goes into the shared ConfigMap too, so it is cut to this length.
MAX_REASON_CHARACTERS = 300
WITHOUT_SECRETS = {"suspend": True, "secret_headers": {}, "signing": None, "oauth2": None, "tls": None}


class ConfigError(NamedTuple):
    reason: str
    message: str


class Version(NamedTuple):
    """What /configz shows of a resource."""

    created: int
    generation: int
    suspended: bool
    static_digest: str

    def is_same_edit(self, other: "Version") -> bool:
        """Whether both come from the same edit. The static digest is ignored, since a gateway keeps its first one."""
        return self[:-1] == other[:-1]


@dataclass(frozen=True)
class Plan:
    """A resource's config. One that has never been valid has no files and no version."""

    resource: Resource
    files: Files = field(default_factory=dict, repr=False)
    version: Version | None = None
    problem: ConfigError | None = None


@dataclass(frozen=True)
class DesiredObject:
    """A ConfigMap or a Secret, as it should be."""

    kind: Kind
    namespace: str
    name: str
    owner: Json
    data: dict[str, str] = field(repr=False)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def plan_policy(resource: Resource) -> Plan:
    """Plan a policy's config. An invalid policy gets no files, so its ConfigMap is left as it is."""
    try:
        policy = validate(IdempotencyPolicy, _manifest(resource))
    except InvalidResource as error:
        return Plan(resource, problem=_invalid(error))
    files = render.render_policy(policy)
    if sum(_size(*file) for file in files.items()) > MAX_OBJECT_BYTES:
        return Plan(resource, problem=ConfigError("ConfigTooLarge", "The policy is over 1 MiB. Shorten its rules."))
    return Plan(resource, files, _version(policy, suspended=False))


class SinkPlanner:
    """Plans all sinks, and renders again only those whose spec or whose namespace's Secrets have changed."""

    def __init__(self) -> None:
        self._rendered: dict[str, tuple[list[Stored], Plan]] = {}

    def plan(self, sinks: Iterable[Resource], secrets: Iterable[Stored], written: Files) -> dict[str, Plan]:
        """Plan every sink's config.

        `written` is what the shared ConfigMap and Secret contain now. No sink loses the room it has there to another.
        """
        usable: dict[str, list[Stored]] = {}
        for secret in secrets:
            if secret.labels.get(SINK_SECRET_LABEL) == "true":
                usable.setdefault(secret.namespace, []).append(secret)
        oldest_first = sorted(sinks, key=lambda sink: (sink.created_at, sink.key))
        self._rendered = {sink.key: self._render(sink, usable.get(sink.namespace, [])) for sink in oldest_first}
        taken = {key: _room(key, _files_of(key, written)) for key in self._rendered}
        free = [MAX_OBJECT_BYTES - sum(sizes[part] for sizes in taken.values()) for part in range(2)]
        plans = {}
        for key, (its_secrets, plan) in self._rendered.items():
            room = [spare + own for spare, own in zip(free, taken[key], strict=True)]
            if not plan.files or not _fits(plan, room):
                plan = _fall_back(plan, its_secrets, written, room)
            free = [left - size for left, size in zip(room, _room(key, plan.files), strict=True)]
            plans[key] = plan
        return plans

    def _render(self, resource: Resource, secrets: list[Stored]) -> tuple[list[Stored], Plan]:
        known = self._rendered.get(resource.key)
        if known and known[0] == secrets and known[1].resource == resource:
            return known
        try:
            return secrets, _plan_sink(resource, validate(HttpSink, _manifest(resource)), secrets)
        except InvalidResource as error:
            return secrets, Plan(resource, problem=_invalid(error))


def policy_config(plan: Plan) -> DesiredObject:
    policy = plan.resource
    return DesiredObject(
        objects.CONFIG_MAP, policy.namespace, names.policy_objects(policy.name), policy.reference, plan.files
    )


def sinks_config(plans: Mapping[str, Plan], namespace: str, owner: Json) -> tuple[DesiredObject, DesiredObject]:
    """The Secret and the ConfigMap that all sinks share."""
    files = render.render_sink_index(key for key, plan in plans.items() if plan.files)
    for plan in plans.values():
        files |= plan.files
    secret = {name: text for name, text in files.items() if render.holds_secrets(name)}
    plain = {name: text for name, text in files.items() if name not in secret}
    return (
        DesiredObject(objects.SECRET, namespace, names.SINKS_CONFIG, owner, encoded(secret)),
        DesiredObject(objects.CONFIG_MAP, namespace, names.SINKS_CONFIG, owner, plain),
    )


def written_files(config_map: Stored | None, secret: Stored | None) -> Files:
    secrets = (
        {name: base64.b64decode(value).decode(errors="replace") for name, value in secret.data.items()}
        if secret
        else {}
    )
    return (config_map.data if config_map else {}) | secrets


def token_secret(resource: Resource, root_key: str, *, store_url: str, sink_url: str) -> DesiredObject:
    if resource.kind == objects.SINK:
        name, token = names.sink_objects(resource.name), tokens.mint(root_key, tokens.sink_subject(resource.key))
        data = {"SEMEL_SINK_URL": sink_url, "SEMEL_SINK_TOKEN": token}
    else:
        name, token = names.policy_objects(resource.name), tokens.mint(root_key, tokens.policy_subject(resource.key))
        data = {"SEMEL_STORE_URL": store_url, "SEMEL_STORE_TOKEN": token}
    return DesiredObject(objects.SECRET, resource.namespace, name, resource.reference, encoded(data))


def encoded(values: Mapping[str, str]) -> dict[str, str]:
    return {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}


def _plan_sink(resource: Resource, sink: HttpSink, secrets: list[Stored]) -> Plan:
    used = {ref.name for ref in sink.spec.secret_refs().values()}
    try:
        files = render.render_sink(sink, {secret.key: _secret(secret) for secret in secrets if secret.name in used})
    except InvalidResource as error:
        problem = ConfigError(
            "SecretUnusable", f"{error}. Until then, messages are accepted and kept, and none is sent."
        )
        reason = None if sink.spec.suspend else str(error)[:MAX_REASON_CHARACTERS]
        return Plan(
            resource,
            render.render_sink(_suspended_without_secrets(sink), {}, reason),
            _version(_suspended_without_secrets(sink), suspended=True),
            problem,
        )
    return Plan(resource, files, _version(sink, suspended=sink.spec.suspend))


def _fall_back(refused: Plan, secrets: list[Stored], written: Files, room: list[int]) -> Plan:
    too_large = "All sinks share 1 MiB of config and 1 MiB of Secret values, and this one does not fit. "
    problem = refused.problem
    if refused.files or not problem:
        problem = ConfigError("ConfigTooLarge", too_large + "Make it smaller, or delete other sinks.")
    if not (sink := _last_written(refused.resource, written)):
        return Plan(refused.resource, problem=problem)
    plan = _plan_sink(refused.resource, sink, secrets)
    if not _fits(plan, room):  # The old spec no longer fits, because its Secrets have grown.
        plan = _plan_sink(refused.resource, _suspended_without_secrets(sink), [])
    meanwhile = f" Generation {sink.metadata.generation} stays in force"
    meanwhile += ", suspended." if plan.version and plan.version.suspended else "."
    return replace(plan, problem=ConfigError(problem.reason, problem.message + meanwhile))


def _last_written(resource: Resource, written: Files) -> HttpSink | None:
    """Read the spec that a sink last ran with from its config files, which survive a restart of the operator.

    The caller looks its Secrets up afresh.
    """
    try:
        static, dynamic = (
            json.loads(written[render.sink_file(resource.key, part)]) for part in (STATIC_FILE, DYNAMIC_FILE)
        )
        earlier = replace(resource, generation=dynamic["generation"], spec=static["settings"] | dynamic["settings"])
        sink = validate(HttpSink, _manifest(earlier))
        return sink if sink.metadata.created == dynamic["created"] else None
    except (KeyError, TypeError, ValueError, InvalidResource):
        return None


def _suspended_without_secrets(sink: HttpSink) -> HttpSink:
    return sink.model_copy(update={"spec": sink.spec.model_copy(update=WITHOUT_SECRETS)})


def _secret(stored: Stored) -> Secret:
    metadata = Metadata.model_construct(name=stored.name, namespace=stored.namespace, labels=stored.labels)
    data = {key: base64.b64decode(value or "") for key, value in stored.data.items()}
    return Secret.model_construct(metadata=metadata, data=data)


def _manifest(resource: Resource) -> Json:
    metadata = {"namespace": resource.namespace, "name": resource.name, "creationTimestamp": resource.created_at}
    return {
        "apiVersion": resource.kind.api_version,
        "kind": resource.kind.name,
        "metadata": {**metadata, "generation": resource.generation},
        "spec": resource.spec,
    }


def _version(resource: IdempotencyPolicy | HttpSink, *, suspended: bool) -> Version:
    return Version(resource.metadata.created, resource.metadata.generation, suspended, render.static_digest(resource))


def _invalid(error: InvalidResource) -> ConfigError:
    return ConfigError("Invalid", f"{error}.")


def _files_of(key: str, files: Files) -> Files:
    own = (render.sink_file(key, part) for part in (STATIC_FILE, DYNAMIC_FILE, SECRETS_FILE))
    return {name: files[name] for name in own if name in files}


def _room(key: str, files: Files) -> tuple[int, int]:
    """The bytes that a sink takes in the ConfigMap, with its entry in the index, and in the Secret."""
    secret = sum(_size(name, text) for name, text in files.items() if render.holds_secrets(name))
    plain = sum(_size(name, text) for name, text in files.items() if not render.holds_secrets(name))
    return plain and plain + len(f'"{key}",'), secret


def _fits(plan: Plan, room: list[int]) -> bool:
    return all(size <= max(left, 0) for size, left in zip(_room(plan.resource.key, plan.files), room, strict=True))


def _size(name: str, text: str) -> int:
    return len(name) + len(text)  # Rendered files are ASCII, so characters are bytes.
