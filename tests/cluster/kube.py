"""The cluster that KUBECONFIG names. Users' steps go through kubectl and helm, the rest through the quicker API."""

import base64
import json
import subprocess
import time
from functools import cache
from urllib.parse import quote

import kubernetes
import urllib3

WAIT_SECONDS = 180
GROUPS = {"deployments": "apis/apps/v1", "statefulsets": "apis/apps/v1", "jobs": "apis/batch/v1"}
GROUPS |= dict.fromkeys(("httpsinks", "idempotencypolicies"), "apis/semel.dev/v1alpha1")
GROUPS["mutatingwebhookconfigurations"] = "apis/admissionregistration.k8s.io/v1"


def run(program, *args, input=None, check=True):
    result = subprocess.run([program, *map(str, args)], input=input, capture_output=True, text=True, timeout=600)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def kubectl(*args, input=None, check=True):
    return run("kubectl", *args, input=input, check=check)


def helm(*args, check=True):
    return run("helm", *args, check=check)


def apply(namespace, *objects):
    kubectl("apply", "-n", namespace, "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


@cache
def _connection():
    settings = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(client_configuration=settings)
    pool = urllib3.PoolManager(
        maxsize=8, ca_certs=settings.ssl_ca_cert, cert_file=settings.cert_file, key_file=settings.key_file
    )
    return settings, pool


def request(method, path, body=None):
    """Returns the answer's JSON, or None for a 404."""
    settings, pool = _connection()
    headers = {auth["key"]: auth["value"] for auth in settings.auth_settings().values()}
    headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
    body = None if body is None else json.dumps(body)
    answer = pool.request(method, f"{settings.host}/{path}", body=body, headers=headers, timeout=120)
    if answer.status == 404:
        return None
    assert answer.status < 300, answer.data.decode()
    return answer.json()


def path_of(kind, namespace, name=""):
    scope = f"namespaces/{namespace}/" if namespace else ""
    return f"{GROUPS.get(kind, 'api/v1')}/{scope}{kind}/{name}".rstrip("/")


def get(kind, namespace, name):
    return request("GET", path_of(kind, namespace, name))


def find(kind, namespace, labels=""):
    return request("GET", f"{path_of(kind, namespace)}?labelSelector={quote(labels)}")["items"]


def patch(kind, namespace, name, change):
    return request("PATCH", path_of(kind, namespace, name), change)


def until(check, describe=None, pause=0.5):
    """Return `check()` once it is true. Unlike a local server, an API server should not be asked in a tight loop."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := check()):
        assert time.monotonic() < deadline, describe() if describe else "timed out"
        time.sleep(pause)
    return result


def secret(namespace, name):
    data = until(lambda: get("secrets", namespace, name)).get("data", {})
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def await_condition(kind, namespace, name, condition="Ready", status="True", reason=None):
    def reached():
        found = get(kind, namespace, name)
        wanted = (condition, status, found["metadata"]["generation"])
        for one in found.get("status", {}).get("conditions", []):
            if (one["type"], one["status"], one["observedGeneration"]) == wanted and reason in (None, one["reason"]):
                return one
        return None

    return until(reached, lambda: get(kind, namespace, name).get("status"))


def await_rollout(namespace, name):
    """Until the old pods are gone altogether, and the new ones are ready."""

    def done():
        deployment = get("deployments", namespace, name)
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        labels = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
        return (
            status.get("observedGeneration") == deployment["metadata"]["generation"]
            and status.get("updatedReplicas", 0) == status.get("readyReplicas", 0) == wanted
            and len(find("pods", namespace, labels)) == wanted
        )

    until(done, lambda: kubectl("describe", "pods", "-n", namespace).stdout[-6000:])


def pod_lives(namespace, labels=""):
    """Changes when a pod is replaced or one of its containers restarts."""
    return {
        pod["metadata"]["uid"]: [
            container["restartCount"]
            for kind in ("initContainerStatuses", "containerStatuses")
            for container in pod["status"].get(kind, [])
        ]
        for pod in find("pods", namespace, labels)
    }
