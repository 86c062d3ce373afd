"""Decides what a resource's status says, and which changes deserve an Event. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from semel_core.api.answers.sinks import SinkStatus
from semel_operator import names
from semel_operator.objects import Json, Pod, Service
from semel_operator.reconcile.desired import ConfigError, Plan, Version

PROPAGATING = "Propagating"
MAX_NAMED = 5  # One message names no more pods or Services than this.
MAX_MESSAGE_CHARACTERS = 1024  # An Event takes no longer message.


@dataclass(frozen=True)
class ObservedConfig:
    """What a running pod's /configz reported for each resource."""

    pod: Pod
    versions: Mapping[str, Version] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)
    unreachable_port: int | None = None

    def has_version(self, key: str, version: Version) -> bool:
        return key in self.versions and self.versions[key].is_same_edit(version)


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


class ResourceState(NamedTuple):
    conditions: list[Condition]  # Ready comes first.
    fields: Json

    def joined(self, other: "ResourceState") -> "ResourceState":
        return ResourceState(self.conditions + other.conditions, self.fields | other.fields)


def judge_policy(
    plan: Plan,
    obstacles: Iterable[ConfigError | None],
    pods: Sequence[Pod],
    services: Iterable[Service],
    observed: Sequence[ObservedConfig],
) -> ResourceState:
    key = plan.resource.key
    current = sum(seen.versions.get(key) == plan.version for seen in observed) if plan.version else 0
    problems = [
        plan.problem,
        *obstacles,
        _gateway_missing(pods),
        _bypass(pods, services),
        _behind(plan, observed),
        _restart_needed(plan, observed),
    ]
    fine = "Every running gateway has this generation."
    if not pods:
        fine = f"No pod uses it yet. Label a pod template {names.POLICY_LABEL}: {plan.resource.name}."
    return ResourceState([_ready(problems, fine)], {"gateways": f"{current}/{sum(bool(pod.address) for pod in pods)}"})


def judge_sink(
    plan: Plan, obstacles: Iterable[ConfigError | None], observed: Sequence[ObservedConfig], queue: SinkStatus | None
) -> ResourceState:
    """Decide a sink's conditions. `queue` is the sink service's status of this sink, if it has given one."""
    no_pods = ConfigError(PROPAGATING, "No pod of the sink service is ready. Look at the Deployment semel-sink.")
    problems = [plan.problem, *obstacles, _behind(plan, observed) if observed else no_pods]
    ready = _ready(problems, "Every pod of the sink service has this generation.")
    fields: Json = dict.fromkeys(("state", "backlogMessages", "deadLetters", "lagSeconds"))
    if queue:
        fields = {
            "state": queue.state,
            "backlogMessages": queue.backlog_messages,
            "deadLetters": queue.dead_letters,
            "lagSeconds": int(queue.lag_seconds),
        }
    return ResourceState([ready, _delivering(plan, queue)], fields)


def next_status(previous: Json, state: ResourceState, generation: int, now: str) -> Json:
    """Return the status to write, which equals `previous` if nothing changed. A None removes its field."""
    conditions = []
    for condition in state.conditions:
        before = find_condition(previous, condition.type)
        since = before.get("lastTransitionTime", now) if before.get("status") == condition.status else now
        shown = condition._replace(message=condition.message[:MAX_MESSAGE_CHARACTERS])
        conditions.append(shown._asdict() | {"observedGeneration": generation, "lastTransitionTime": since})
    fields = {name: value for name, value in state.fields.items() if value is not None or name in previous}
    return {"observedGeneration": generation, "conditions": conditions, **fields}


def transitions(previous: Json, status: Json) -> Iterator[tuple[str, Json]]:
    """Yield an Event's type and condition for each problem that has begun or ended. Transient states get none."""
    for condition in status["conditions"]:
        before = find_condition(previous, condition["type"])
        if before.get("reason") == condition["reason"]:
            continue
        if _is_trouble(condition):
            yield "Normal" if condition["reason"] == "Suspended" else "Warning", condition
        elif _is_trouble(before) and condition["status"] == "True":
            yield "Normal", condition


def _is_trouble(condition: Json) -> bool:
    return condition.get("status") == "False" and condition["reason"] != PROPAGATING


def find_condition(status: Json, kind: str) -> Json:
    return next((condition for condition in status.get("conditions", ()) if condition["type"] == kind), {})


def _ready(problems: Iterable[ConfigError | None], fine: str) -> Condition:
    """Make the Ready condition. A problem that needs a person is reported before one that only needs time."""
    found = sorted(filter(None, problems), key=lambda problem: problem.reason == PROPAGATING)
    return Condition("Ready", "False", *found[0]) if found else Condition("Ready", "True", "Applied", fine)


def _delivering(plan: Plan, queue: SinkStatus | None) -> Condition:
    if not plan.version:
        return Condition("Delivering", "False", "NotConfigured", "The sink has no config. See the Ready condition.")
    if plan.problem and plan.version.suspended:
        return Condition("Delivering", "False", "Held", "Messages are kept, and not sent. See the Ready condition.")
    if queue is None:
        message = "The sink service has not reported on this sink. If that lasts, look at semel-sink and semel-store."
        return Condition("Delivering", "Unknown", "NotReported", message)
    if queue.state == "Suspended":
        return Condition("Delivering", "False", "Suspended", "Messages are kept. Set spec.suspend to false to send.")
    # The advice comes first, because a long error is cut short.
    if queue.state == "Stopped":
        advice = "A message ran out of attempts. Fix the receiver, then edit the spec or run `semel sinks resume`."
        return Condition("Delivering", "False", "Stopped", f"{advice} The error: {queue.error}")
    if queue.error:
        advice = "Deliveries fail, and their messages are kept. Fix the receiver, or spec.url and the credentials."
        return Condition("Delivering", "False", "ReceiverFailing", f"{advice} The error: {queue.error}")
    return Condition("Delivering", "True", "Delivering", "No delivery is failing.")


def _gateway_missing(pods: Iterable[Pod]) -> ConfigError | None:
    if not (bare := [pod.name for pod in pods if not pod.has_gateway]):
        return None
    return ConfigError(
        "GatewayMissing",
        f"These pods have the label and no gateway, so nothing protects them: {_some(bare)}. A gateway is added only "
        "when a pod is created: put the label in the pod template, and run `kubectl rollout restart` on the workload.",
    )


def _bypass(pods: Sequence[Pod], services: Iterable[Service]) -> ConfigError | None:
    fixes = {
        f"in the Service {service.name}, change targetPort of port {port} from {target} "
        f"to {pod.gateway_port_name or names.GATEWAY_PORT}"
        if pod.app_ports
        else f"declare port {target} with a name in the app's container, and use the name in the Service {service.name}"
        for service in services
        for pod in pods
        if pod.has_gateway and service.selector.items() <= pod.labels.items()
        for port, target in service.target_ports.items()
        if target in pod.app_ports or (not pod.app_ports and target not in (pod.gateway_port_name, names.GATEWAY_PORT))
    }
    if not fixes:
        return None
    return ConfigError("ServiceBypassesGateway", f"Requests reach the app without passing the gateway: {_some(fixes)}.")


def _behind(plan: Plan, observed: Iterable[ObservedConfig]) -> ConfigError | None:
    key = plan.resource.key
    if not (behind := [seen for seen in observed if plan.version and not seen.has_version(key, plan.version)]):
        return None
    message = f"Waiting for these pods to load this generation: {_some(seen.pod.name for seen in behind)}."
    if port := next((seen.unreachable_port for seen in behind if seen.unreachable_port), None):
        message += f" Port {port} does not answer: if there is a NetworkPolicy, let Semel's operator reach that port."
    if error := next((seen.errors[key] for seen in behind if key in seen.errors), None):
        message += f" One says: {error}"
    return ConfigError(PROPAGATING, message)


def _restart_needed(plan: Plan, observed: Iterable[ObservedConfig]) -> ConfigError | None:
    key, digest = plan.resource.key, plan.version and plan.version.static_digest
    older = [seen.pod.name for seen in observed if key in seen.versions and seen.versions[key].static_digest != digest]
    if not older:
        return None
    return ConfigError(
        "RestartNeeded",
        f"A static field has changed, and these pods still run with its old value: {_some(older)}. "
        "Run `kubectl rollout restart` on their workload.",
    )


def _some(things: Iterable[str]) -> str:
    ordered = sorted(things)
    more = f" and {len(ordered) - MAX_NAMED} more" if len(ordered) > MAX_NAMED else ""
    return ", ".join(ordered[:MAX_NAMED]) + more
