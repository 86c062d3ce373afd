"""Builds the JSON Patch that adds a gateway to a labelled pod. A patch keeps the fields that Semel does not know."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from semel.errors import SemelError
from semel_core.resources.fields import OBJECT_NAME
from semel_operator import names
from semel_operator.objects import Json

DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
DEFAULT_PORT_NAME = "http"
APP_PORT_NAME, ADMIN_PORT_NAME = "semel-app", "semel-admin"
CONFIG_VOLUME, TOKEN_VOLUME = "semel-policy", "semel-token"
CONFIG_PATH = "/etc/semel/policy"
# Kubernetes gives the app's API credentials to every container that has nothing else mounted here.
TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
TOKEN_FIELD = "SEMEL_STORE_TOKEN"
USER_ID = 65532
READABLE_BY_ALL = 0o444  # The files belong to root, and Semel must not set the pod's fsGroup.

# The app keeps serving for this long, while Services and ingresses learn that its pod is terminating.
PRE_STOP_SECONDS = 5
# Below this, the sleep would take over a third of the time that the app and the gateway have to finish.
MIN_GRACE_SECONDS = 3 * PRE_STOP_SECONDS
DEFAULT_GRACE_SECONDS = 30
# The app starts only after this probe succeeds, so it runs often. A starved node gets three minutes.
STARTUP_PROBE = {"periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 180}
# A restart turns requests under way into unknown outcomes, so it happens only after a minute without an answer.
LIVENESS_PROBE = {"periodSeconds": 10, "timeoutSeconds": 10, "failureThreshold": 6}
DEFAULT_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}

_GATEWAY_PORTS = (names.GATEWAY_PORT, names.GATEWAY_ADMIN_PORT)


class CannotInject(SemelError):
    """The pod cannot be given a gateway. The message says what to change."""


class Sidecar(BaseModel):
    """What an installation may choose about its gateways."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    resources: Json = Field(default_factory=DEFAULT_RESOURCES.copy)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[dict[Literal["name"], str]] = []
    log_level: Literal["debug", "info", "warning", "error"] = "info"


@dataclass(frozen=True)
class _Port:
    """A declared TCP port, and its place in the pod."""

    group: str
    container_index: int
    container: Json
    index: int
    fields: Json

    @property
    def name(self) -> str | None:
        return self.fields.get("name")

    @property
    def number(self) -> int:
        return int(self.fields.get("containerPort", 0))

    def __str__(self) -> str:
        return f"{self.name or 'unnamed'} ({self.number} in container {self.container.get('name')})"


def inject(pod: Json, *, image: str, store_url: str, sidecar: Sidecar) -> list[Json]:
    """Return the patch, which is empty if the pod has no label or has its gateway already. Raises CannotInject."""
    metadata, spec = pod.get("metadata") or {}, pod.get("spec") or {}
    policy = (metadata.get("labels") or {}).get(names.POLICY_LABEL)
    # The API server itself refuses a pod that has no containers, with a clear error.
    if policy is None or not spec.get("containers"):
        return []
    if _is_injected(spec, policy):
        return []
    annotations = metadata.get("annotations") or {}
    ports = list(_tcp_ports(spec))
    _check(spec, policy, ports)
    app = _app_port(ports, annotations.get(names.PORT_ANNOTATION))

    added = {DEFAULT_CONTAINER_ANNOTATION: spec["containers"][0].get("name", ""), **annotations}
    patch: list[Json] = []
    if app:
        added[names.APP_PORT_ANNOTATION] = str(app.number)
        patch += _hand_over(app, spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE_SECONDS))
    patch.append(_add("/metadata/annotations", added))
    # The gateway is normally the last init container, so that it does not idle through a migration. If the app is
    # itself a sidecar, the gateway goes before it: sidecars stop in reverse order, and the gateway must outlive the
    # app.
    position = app.container_index if app and app.group == "initContainers" else "-"
    patch += _insert(spec, "initContainers", [_gateway(app, image, store_url, sidecar)], position)
    patch += _insert(spec, "volumes", _volumes(policy))
    pull_secrets = [each for each in sidecar.image_pull_secrets if each not in (spec.get("imagePullSecrets") or [])]
    return patch + _insert(spec, "imagePullSecrets", pull_secrets)


def _is_injected(spec: Json, policy: str) -> bool:
    config = _named(spec, "volumes", CONFIG_VOLUME).get("configMap") or {}
    has_gateway = bool(_named(spec, "initContainers", names.GATEWAY_CONTAINER))
    return has_gateway and config.get("name") == names.policy_objects(policy)


def _named(spec: Json, group: str, name: str) -> Json:
    return next((each for each in spec.get(group) or [] if each.get("name") == name), {})


def _tcp_ports(spec: Json) -> Iterator[_Port]:
    """Yield the TCP ports of the containers that run at the same time as the gateway."""
    for group in ("containers", "initContainers"):
        for container_index, container in enumerate(spec.get(group) or []):
            if group == "containers" or container.get("restartPolicy") == "Always":
                for index, fields in enumerate(container.get("ports") or []):
                    if fields.get("protocol", "TCP") == "TCP":
                        yield _Port(group, container_index, container, index, fields)


def _check(spec: Json, policy: str, ports: list[_Port]) -> None:
    if not OBJECT_NAME.accepts(policy):
        raise CannotInject(f'The label {names.POLICY_LABEL} is "{policy}". Set it to the name of an IdempotencyPolicy.')
    opt_out = f"or remove the label {names.POLICY_LABEL}"
    if spec.get("hostNetwork"):
        raise CannotInject(f"The gateway would open its ports on the node. Turn hostNetwork off, {opt_out}.")
    if (spec.get("os") or {}).get("name") == "windows":
        raise CannotInject(f"The gateway runs on Linux only. Run the pod on Linux, {opt_out}.")
    for group, name in (
        ("containers", names.GATEWAY_CONTAINER),
        ("initContainers", names.GATEWAY_CONTAINER),
        ("volumes", CONFIG_VOLUME),
        ("volumes", TOKEN_VOLUME),
    ):
        if _named(spec, group, name):
            raise CannotInject(f"The gateway needs the name {name} in spec.{group}. Rename or remove the pod's own.")
    for port in ports:
        if port.number in _GATEWAY_PORTS:
            raise CannotInject(f"The gateway needs the number of port {port}. Move that port to another number.")
        if port.name in (APP_PORT_NAME, ADMIN_PORT_NAME, names.GATEWAY_CONTAINER):
            raise CannotInject(f"The gateway needs the name of port {port}. Rename that port.")


def _app_port(ports: list[_Port], wanted: str | None) -> _Port | None:
    """Choose the port for the gateway to take, or None for a pod that serves nothing, such as most Jobs."""
    declared = ", ".join(map(str, ports)) or "none"
    if wanted is not None:
        found = [port for port in ports if wanted.strip() in (port.name, str(port.number))]
        if not found:
            raise CannotInject(
                f'The annotation {names.PORT_ANNOTATION} is "{wanted}", but the pod\'s TCP ports are: {declared}. '
                "Name one of them, or add the port to its container's ports."
            )
    else:
        own = [port for port in ports if port.group == "containers"]
        if not own:
            return None
        found = own if len(own) == 1 else [port for port in own if port.name == DEFAULT_PORT_NAME]
    if found and found[0].name and sum(port.name == found[0].name for port in ports) > 1:
        raise CannotInject(f"Several ports are named {found[0].name}: {declared}. Give each a name of its own.")
    if len(found) != 1:
        raise CannotInject(
            f"The gateway could stand in front of several ports: {declared}. "
            f"Set the pod annotation {names.PORT_ANNOTATION} to the name of one."
        )
    return found[0]


def _hand_over(app: _Port, grace_seconds: int) -> Iterator[Json]:
    """Patch the app's container to give its port's name to the gateway, and to keep serving as its pod ends."""
    path = f"/spec/{app.group}/{app.container_index}"
    yield _add(f"{path}/ports/{app.index}/name", APP_PORT_NAME)
    for field in _host_binding(app):
        yield {"op": "remove", "path": f"{path}/ports/{app.index}/{field}"}

    lifecycle = app.container.get("lifecycle") or {}
    handlers = {probe: app.container.get(probe) for probe in ("startupProbe", "readinessProbe", "livenessProbe")}
    handlers |= {f"lifecycle/{hook}": lifecycle.get(hook) for hook in ("postStart", "preStop")}
    for place, handler in handlers.items():
        for action in ("httpGet", "tcpSocket"):
            if app.name and ((handler or {}).get(action) or {}).get("port") == app.name:
                yield _add(f"{path}/{place}/{action}/port", app.number)

    if not lifecycle.get("preStop") and grace_seconds >= MIN_GRACE_SECONDS:
        sleep = {"sleep": {"seconds": PRE_STOP_SECONDS}}
        yield _add(f"{path}/lifecycle/preStop", sleep) if lifecycle else _add(f"{path}/lifecycle", {"preStop": sleep})


def _host_binding(app: _Port) -> Json:
    """Return the fields that bind the port on the node. They move to the gateway, or that traffic would bypass it."""
    return {field: app.fields[field] for field in ("hostPort", "hostIP") if field in app.fields}


def _gateway(app: _Port | None, image: str, store_url: str, sidecar: Sidecar) -> Json:
    port = {"name": names.GATEWAY_CONTAINER, "containerPort": names.GATEWAY_PORT}
    if app:
        port |= {"name": app.name or names.GATEWAY_CONTAINER, **_host_binding(app)}
    health = {"httpGet": {"path": "/healthz", "port": names.GATEWAY_ADMIN_PORT}}
    return {
        "name": names.GATEWAY_CONTAINER,
        "image": image,
        "imagePullPolicy": sidecar.image_pull_policy,
        "restartPolicy": "Always",
        "command": ["semel", "serve", "gateway"],
        # These are flags because flags override variables, and a Service named "semel" gives every container a
        # SEMEL_PORT.
        "args": [
            f"--config={CONFIG_PATH}",
            f"--store={store_url}",
            f"--store-token-file={TOKEN_PATH}/{TOKEN_FIELD}",
            f"--upstream=http://pod:{app.number}" if app else "--upstream=http://pod",
            "--upstream-host=$(POD_IP)",  # The app is not called on loopback, which apps tend to trust.
            "--host=",  # An empty host listens on every IPv4 and IPv6 address.
            f"--port={names.GATEWAY_PORT}",
            f"--admin-port={names.GATEWAY_ADMIN_PORT}",
            f"--log-level={sidecar.log_level}",
        ],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [port, {"name": ADMIN_PORT_NAME, "containerPort": names.GATEWAY_ADMIN_PORT}],
        "startupProbe": health | STARTUP_PROBE,
        "livenessProbe": health | LIVENESS_PROBE,
        "resources": sidecar.resources,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": CONFIG_VOLUME, "mountPath": CONFIG_PATH, "readOnly": True},
            {"name": TOKEN_VOLUME, "mountPath": TOKEN_PATH, "readOnly": True},
        ],
    }


def _volumes(policy: str) -> list[Json]:
    """Return the gateway's volumes. Neither is optional, so a pod whose policy does not exist yet waits for it."""
    source = names.policy_objects(policy)
    return [
        {"name": CONFIG_VOLUME, "configMap": {"name": source, "defaultMode": READABLE_BY_ALL}},
        {"name": TOKEN_VOLUME, "secret": {"secretName": source, "defaultMode": READABLE_BY_ALL}},
    ]


def _insert(spec: Json, group: str, items: list[Any], position: int | str = "-") -> list[Json]:
    if items and not spec.get(group):
        return [_add(f"/spec/{group}", items)]
    return [_add(f"/spec/{group}/{position}", item) for item in items]


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
