"""Decides what a policy's status says of its room in Redis. No I/O."""

from datetime import datetime

from semel_core.api.answers.usage import PolicyUsage, Usage
from semel_operator.objects import Json, Resource
from semel_operator.reconcile.status import Condition, ResourceState, find_condition

ROOM = "Room"
REACH_FIELD = "bodyReachSeconds"
# The reach changes all the time, so the shown one stays until it is off by this fraction and by this many seconds.
REACH_TOLERANCE = 0.2
REACH_TOLERANCE_SECONDS = 60

ENOUGH = Condition(ROOM, "True", "Enough", "It takes new keys, and is giving up no stored responses.")
NOT_REPORTED = Condition(
    ROOM, "Unknown", "NotReported", "The store has not reported its usage. If that lasts, look at semel-store."
)
REDIS_FULL = Condition(
    ROOM,
    "False",
    "RefusesKeys",
    "Redis is full, so requests with new keys get 503. Give Redis more memory, or free what `semel usage` shows.",
)


class RoomReport:
    """One answer of the store, and when it came."""

    def __init__(self, usage: Usage, at: datetime) -> None:
        self._policies = {policy.name: policy for policy in usage.policies}
        self._is_redis_full = any(shard.refuses_keys for shard in usage.shards)
        self._at = at

    def judge(self, policy: Resource, previous: Json) -> ResourceState:
        usage, reach = self._policies.get(policy.key), None  # A policy that holds nothing is not listed.
        if usage and usage.bodies_from:
            reach = _steady(max(0, int((self._at - usage.bodies_from).total_seconds())), previous.get(REACH_FIELD))
        return ResourceState([REDIS_FULL if self._is_redis_full else _condition(usage)], {REACH_FIELD: reach})


def unreported() -> ResourceState:
    return ResourceState([NOT_REPORTED], {REACH_FIELD: None})


def unchanged(previous: Json) -> ResourceState:
    before = find_condition(previous, ROOM)
    conditions = [Condition(*(before.get(name, "") for name in Condition._fields))] if before else []
    return ResourceState(conditions, {REACH_FIELD: previous.get(REACH_FIELD)})


def _condition(usage: PolicyUsage | None) -> Condition:
    """The messages hold no figures, which would rewrite the status with every answer."""
    if usage is None or not (usage.refuses_keys or usage.short_of_room):
        return ENOUGH
    at_own_limit = usage.limit_bytes is not None and usage.limit_bytes == usage.share_bytes
    more_room = "Raise spec.maxStoredBytes" if at_own_limit else "Give Redis more memory"
    flood = f"After a flood, clear its keys with `semel keys forget {usage.name} --status CODE`."
    fix = f"{more_room}, or shorten spec.retention. {flood}"
    if usage.refuses_keys:
        return Condition(ROOM, "False", "RefusesKeys", f"Its share is full, so requests with new keys get 503. {fix}")
    effect = "It gives up stored responses, failures first and then the oldest. Their retries get 410, and do not run."
    return Condition(ROOM, "False", "ShortOfRoom", f"{effect} {fix}")


def _steady(reach: int, shown: int | None) -> int:
    if shown is None or abs(reach - shown) > max(REACH_TOLERANCE * reach, REACH_TOLERANCE_SECONDS):
        return reach
    return shown
