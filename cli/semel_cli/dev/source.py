"""The user's resource files, as a local stack follows them."""

import asyncio
from pathlib import Path

from semel.errors import SemelError
from semel_cli.manifests.loading import Manifests, load_manifests, manifest_files
from semel_core.config.files import stamp
from semel_core.resources.objects import API_VERSION, IdempotencyPolicy

# Files are read only after they have not changed for one poll, so that a half-written file is never read.
POLL_SECONDS = 0.1
EMPTY_POLICY = {"apiVersion": API_VERSION, "kind": "IdempotencyPolicy", "metadata": {"name": "default"}}


class Source:
    def __init__(self, paths: list[Path], policy_name: str | None, *, needs_policy: bool) -> None:
        self._paths = paths
        self._policy_name = policy_name
        self._needs_policy = needs_policy
        self._loaded_stamps: object = None

    def load(self) -> Manifests:
        """The sinks, with the one policy that the gateway is to serve, or with none if there is no gateway."""
        self._loaded_stamps = self._stamps()
        manifests = load_manifests(self._paths)
        chosen = [choose_policy(manifests.policies, self._policy_name)] if self._needs_policy else []
        manifests.policies = {policy.metadata.resource: policy for policy in chosen}
        return manifests

    async def saved(self) -> None:
        """Returns when the files are no longer those last loaded."""
        latest = self._loaded_stamps
        while True:
            await asyncio.sleep(POLL_SECONDS)
            previous, latest = latest, self._stamps()
            if previous == latest != self._loaded_stamps:
                return

    def _stamps(self) -> object:
        try:
            return {file: stamp(file) for file in manifest_files(self._paths)}
        except OSError as error:
            return str(error)


def choose_policy(policies: dict[str, IdempotencyPolicy], name: str | None) -> IdempotencyPolicy:
    if not policies and name is None:
        return IdempotencyPolicy.model_validate(EMPTY_POLICY)
    matches = [resource for resource, policy in policies.items() if name in (None, resource, policy.metadata.name)]
    if not matches:
        raise SemelError(f"--policy {name} is not in the files, which have: {', '.join(policies) or 'no policy'}")
    if len(matches) > 1:
        raise SemelError(f"a gateway serves one policy; choose it with --policy, from: {', '.join(matches)}")
    return policies[matches[0]]
