"""Keeps ConfigMaps and Secrets as they should be: it writes only what differs, and only to objects that are ours."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from semel.errors import SemelError
from semel_core.resources.objects import SINK_SECRET_LABEL
from semel_operator import objects
from semel_operator.job_loops import next_backoff, record_failure
from semel_operator.kube import Kube, KubeError
from semel_operator.objects import Json, Stored
from semel_operator.reconcile.cluster_cache import ClusterCache
from semel_operator.reconcile.desired import ConfigError, DesiredObject
from semel_operator.reconcile.status import PROPAGATING


class NameTaken(SemelError):
    def __init__(self, wanted: DesiredObject) -> None:
        super().__init__(
            f"Semel needs the name {wanted.name} for a {wanted.kind.name} in namespace {wanted.namespace}, and one "
            "that it did not make has it. Delete or rename that one."
        )


class FailedWrite(NamedTuple):
    wanted: DesiredObject
    problem: ConfigError
    pause: float
    retry_at: float


def changes(wanted: DesiredObject, current: Stored | None) -> Json:
    """The merge patch that makes `current` what is wanted; empty if it is so already."""
    labels = {objects.MANAGER_LABEL: objects.MANAGER}
    if wanted.kind == objects.SECRET:
        labels[SINK_SECRET_LABEL] = "false"
    if current is None:
        metadata = {"name": wanted.name, "labels": labels, "ownerReferences": [wanted.owner]}
        return {"metadata": metadata, "data": wanted.data}
    if not current.is_ours:
        raise NameTaken(wanted)
    missing = {label: value for label, value in labels.items() if label not in current.labels}
    if current.data == wanted.data and wanted.owner["uid"] in current.owner_uids and not missing:
        return {}
    data = {key: wanted.data.get(key) for key in current.data | wanted.data}
    return {
        # With the uid, the patch fails if another object has taken the name meanwhile.
        "metadata": {"uid": current.uid, "labels": missing, "ownerReferences": [wanted.owner]},
        "data": {key: value for key, value in data.items() if value != current.data.get(key)},
    }


async def write(kube: Kube, wanted: DesiredObject, current: Stored | None) -> Stored:
    if current is None:
        try:
            return objects.read_stored(await kube.create(wanted.kind, wanted.namespace, changes(wanted, None)))
        except KubeError as error:
            if error.status != 409 or not (body := await kube.get(wanted.kind, wanted.namespace, wanted.name)):
                raise
            current = objects.read_stored(body)
    if patch := changes(wanted, current):
        return objects.read_stored(await kube.patch(wanted.kind, wanted.namespace, wanted.name, patch))
    return current


class Writer:
    """Writes objects. One whose write fails is retried with a backoff of its own, and delays no other."""

    def __init__(self, kube: Kube, cache: ClusterCache) -> None:
        self._kube = kube
        self._tables = {table.kind: table for table in (cache.config_maps, cache.secrets)}
        self._failed_writes: dict[tuple[objects.Kind, str], FailedWrite] = {}

    def is_written(self, wanted: DesiredObject) -> bool:
        current = self._tables[wanted.kind].items.get(wanted.key)
        return current is not None and current.is_ours and not changes(wanted, current)

    def is_due(self, wanted: DesiredObject) -> bool:
        failure = self._failed_writes.get((wanted.kind, wanted.key))
        waits = failure and failure.wanted == wanted and time.monotonic() < failure.retry_at
        return not waits and not self.is_written(wanted)

    def obstacle(self, wanted: DesiredObject) -> ConfigError | None:
        if self.is_written(wanted):
            return None
        if failure := self._failed_writes.get((wanted.kind, wanted.key)):
            return failure.problem
        return ConfigError(PROPAGATING, f"The {wanted.kind.name} {wanted.name} is being written.")

    async def ensure(self, wanted: DesiredObject) -> bool:
        """Write the object if it differs and is not in backoff. Returns whether it was written."""
        if not self.is_due(wanted):
            return False
        table, place = self._tables[wanted.kind], (wanted.kind, wanted.key)
        try:
            with table.writing(wanted.key):
                table.items[wanted.key] = await write(self._kube, wanted, table.items.get(wanted.key))
        except (KubeError, NameTaken) as error:
            record_failure("write", error)
            problem = ConfigError("NameTaken", str(error))
            if isinstance(error, KubeError):
                problem = ConfigError(PROPAGATING, f"The {wanted.kind.name} {wanted.name} cannot be written: {error}")
            pause = next_backoff(self._failed_writes[place].pause if place in self._failed_writes else 0)
            self._failed_writes[place] = FailedWrite(wanted, problem, pause, time.monotonic() + pause)
            return False
        self._failed_writes.pop(place, None)
        return True

    def next_retry(self, all_wanted: Iterable[DesiredObject]) -> float | None:
        """Return the seconds until one of these is due for a retry, and forget the failures of all other objects."""
        if self._failed_writes:
            unwritten = {(wanted.kind, wanted.key) for wanted in all_wanted if not self.is_written(wanted)}
            self._failed_writes = {
                place: failure for place, failure in self._failed_writes.items() if place in unwritten
            }
        return min((failure.retry_at - time.monotonic() for failure in self._failed_writes.values()), default=None)
