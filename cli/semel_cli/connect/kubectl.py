"""Runs the user's kubectl against one cluster and namespace, to find the Semel that is installed there."""

import base64
import json
import shutil
import subprocess
from typing import Any

from semel_cli.terminal import CommandError, Status
from semel_core.api.tokens import ADMIN, mint, parse_root_keys
from semel_core.formatting import escape_unprintable
from semel_operator.names import COMPONENT_LABEL, ROOT_KEY_FIELD

REQUEST_SECONDS = 30  # by default kubectl waits for ever
SINK_PODS = f"{COMPONENT_LABEL}=sink"
ROOT_KEY_VOLUME = "root-key"  # as the chart names it


class Kubectl:
    def __init__(self, namespace: str, context: str | None) -> None:
        if not shutil.which("kubectl"):
            raise CommandError("kubectl is not on PATH, and `semel connect` reaches the cluster through it")
        # Every call names the context, so that `kubectl config use-context` cannot move a forward to another cluster.
        context = context or _run(["kubectl", "config", "current-context"]).stdout.strip()
        self.command = ["kubectl", f"--context={context}", f"--namespace={namespace}"]
        self.place = escape_unprintable(f"namespace {namespace}" + (f" of context {context}" if context else ""))

    def admin_token(self) -> str:
        name = self._root_key_secret()
        encoded = self._get("secret", name).get("data", {}).get(ROOT_KEY_FIELD, "")
        text = base64.b64decode(encoded).decode("utf-8-sig", errors="replace")
        return mint(parse_root_keys(text, f"the field {ROOT_KEY_FIELD} of the Secret {name}")[0], ADMIN)

    def failure(self, doing: str, said: str) -> CommandError:
        """`said` is kubectl's output, whose last line has the cause."""
        cause = escape_unprintable(said.strip().rpartition("\n")[2].removeprefix("error: "))
        message = f"cannot {doing} in {self.place}: {cause}"
        if "forbidden" in cause.lower():
            rights = "get and list pods, get services, create pods/portforward, and get the root key's Secret"
            return CommandError(f"{message}\nIn that namespace, you must be allowed to {rights}.")
        return CommandError(message, Status.NOT_FOUND if "(NotFound)" in cause else Status.UNAVAILABLE)

    def _root_key_secret(self) -> str:
        """Use the root key that the sink service mounts, since the chart may have given its Secret any name."""
        pods = self._get("pods", f"--selector={SINK_PODS}")["items"]
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True):
            for volume in pod["spec"].get("volumes", []):
                if volume["name"] == ROOT_KEY_VOLUME:
                    return str(volume["secret"]["secretName"])
        raise CommandError(
            f"there is no pod of Semel's sink service in {self.place}\n"
            f"Give --namespace or --context. To find it: kubectl get pods --all-namespaces -l {SINK_PODS}",
            Status.NOT_FOUND,
        )

    def _get(self, kind: str, which: str) -> Any:
        result = _run([*self.command, "get", kind, which, "--output=json", f"--request-timeout={REQUEST_SECONDS}s"])
        if result.returncode:
            raise self.failure(f"read Semel's {kind}", result.stderr)
        return json.loads(result.stdout)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
